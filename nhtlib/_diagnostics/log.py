"""From a log's own columns to one tidy row for each step."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from nhtlib._diagnostics import columns, files
from nhtlib._diagnostics.raw import Raw
from nhtlib._errors import NhtError, unknown
from nhtlib._settings import Settings

FEWEST_ROWS = 3
MEASURED = ("sq_norm", "train_acc", "val_acc")


class Options(Settings):
    columns: dict[str, str] = Field(default_factory=dict)
    run: str | None = None
    percent: Literal["both", "train", "val", "none"] | None = None
    decimal: Literal[".", ","] | None = None
    lr: float | None = Field(None, gt=0)
    weight_decay: float | None = Field(None, ge=0)


class Log(NamedTuple):
    """`curve` has `step`, the `MEASURED` (NaN where not logged), and `summed_lr` and
    `summed_decay` if the log allows. `columns` says which column was taken for what."""

    curve: pd.DataFrame
    columns: dict[str, str]
    notes: list[str]


def read_log(source: Any, options: Options) -> Log:
    """`source` is a path, a DataFrame, or a monitor."""
    is_path = isinstance(source, str | os.PathLike)
    frame = None if is_path else getattr(source, "history", source)
    frame = source if isinstance(source, pd.DataFrame) else frame
    if not is_path and not isinstance(frame, pd.DataFrame):
        raise NhtError(f"a log is a path, a DataFrame or a NormMonitor, not {source!r:.60}.")
    given = options.columns

    def wanted(name: str) -> bool:
        return name in given.values() or columns.is_candidate(name)

    def is_label(name: str) -> bool:
        return name == given["run"] if "run" in given else columns.names_a_run(name)

    raw = Raw(wanted, is_label, options.decimal)
    try:
        if frame is None:
            files.read_file(Path(source), raw)
        else:
            files.read_frame(frame, raw)
        return _tidy(raw, options)
    except NhtError as error:
        raise NhtError(f"{source if is_path else 'the log'}: {error}") from None


def _tidy(raw: Raw, options: Options) -> Log:
    if len(raw.numbers) < FEWEST_ROWS:
        raise NhtError(
            f"it has {len(raw.numbers)} rows of values; at least {FEWEST_ROWS} are needed."
        )
    blank = {name for name in raw.numbers if raw.numbers[name].isna().all()}
    filled = [name for name in raw.names if name not in blank - set(options.columns.values())]
    taken = columns.assign(filled, options.columns, options.run)
    if "step" not in taken or not taken.keys() & {*MEASURED, "weight_norm"}:
        lacking = "step" if "step" not in taken else "norm or accuracy"
        empty = f", and {columns.listing(blank)} hold no number" if blank else ""
        raise NhtError(
            f"it has no {lacking} column: its columns are {columns.listing(raw.names)}{empty}. "
            "Name one, as in --column step=NAME or --column sq_norm=NAME."
        )
    for name in taken.values():
        if name in raw.faults:
            raise NhtError(raw.faults[name])

    table = pd.DataFrame({role: raw.numbers[name] for role, name in taken.items() if role != "run"})
    table = _one_run(table, raw, taken, options.run).dropna(how="all")
    _check_range(table, taken)
    notes = list(raw.notes)
    if stepless := int(table["step"].isna().sum()):
        notes.append(f"{stepless:,} rows have no step, and were left out.")
    if infinite := int(np.isinf(table).any(axis=1).sum()):
        notes.append(f"{infinite:,} rows hold an infinite value: the run may have diverged.")
    table = table.where(np.isfinite(table)).dropna(subset="step")
    if raw.rewinds:
        table = table[table["step"] <= _least_later(table["step"].to_numpy())]
    if "weight_norm" in table:
        table["sq_norm"] = table.pop("weight_norm") ** 2
    notes += _to_fractions(table, taken, raw.shares, options.percent)

    curve = _by_step(table, notes)
    if (rows := len(curve.filter(MEASURED).dropna(how="all"))) < FEWEST_ROWS:
        raise NhtError(f"it has values at {rows} steps; at least {FEWEST_ROWS} are needed.")
    return Log(_with_sums(curve, options), taken, notes)


def _one_run(
    table: pd.DataFrame, raw: Raw, taken: Mapping[str, str], run: str | None
) -> pd.DataFrame:
    for name in raw.labels:
        labels = raw.labels[name].where(raw.labels[name] != "").ffill().bfill().astype(str)
        found = {str(label).strip() for label in labels.unique()}
        if run in found:
            return table[labels.str.strip() == run]
        if len(found) > 1 and name == taken.get("run") and run is not None:
            raise NhtError(f"--run: it has no run '{run}' among {columns.listing(found)}.")
        if len(found) > 1 and run is None:
            raise NhtError(
                f"column '{name}' shows several runs: {columns.listing(found)}. "
                "Pick one with --run."
            )
    if run is not None and not any(name.startswith(f"{run} - ") for name in taken.values()):
        raise NhtError(f"--run: {unknown('run', run, [])} Name its column with --column run=NAME.")
    return table


def _check_range(table: pd.DataFrame, taken: Mapping[str, str]) -> None:
    for role, values in table.items():
        wrong = (values < 0) | (values > (100 if role.endswith("_acc") else np.inf))
        if role == "step" and "epoch" not in taken[role].lower():
            wrong |= values % 1 > 0
        if wrong.any():
            raise NhtError(
                f"line {wrong.idxmax():,}: {values[wrong].iloc[0]:g} under '{taken[role]}' cannot "
                f"be a {role}. Correct it, or see --decimal and --column."
            )


def _to_fractions(
    table: pd.DataFrame, taken: Mapping[str, str], shares: set[str], percent: str | None
) -> list[str]:
    roles = [r for r in ("train_acc", "val_acc") if r in table and taken[r] not in shares]
    large = [role for role in roles if table[role].max() > 1 + 1e-6]
    if percent is None:
        said = [r for r in roles if any(w in taken[r].lower() for w in ("%", "pct", "percent"))]
        chosen = [role for role in roles if role in large or (large and role in said)]
        if chosen and (small := [role for role in roles if role not in chosen]):
            raise NhtError(
                f"'{taken[chosen[0]]}' is in percent, but '{taken[small[0]]}' never passes 1. Say "
                f"which are in percent: --percent both, or --percent {chosen[0][:-4]}."
            )
    else:
        chosen = [role for role in roles if percent in ("both", role[:-4])]
        for role in set(large) - set(chosen):
            raise NhtError(f"'{taken[role]}' passes 1, so it is no fraction. Correct --percent.")
    table[chosen] = (table[chosen] / 100).round(14)
    return [f"'{taken[role]}' was read as a percentage." for role in chosen]


def _by_step(table: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Merge the rows of each step. After a resume, later rows replace all from their step on."""
    found, replaced = {}, 0
    for role in table.columns.drop("step"):
        series = table.set_index("step")[role].dropna()
        series = (
            series[::-1]
            if series.index.is_monotonic_decreasing and series.index.nunique() > 1
            else series
        )
        steps = series.index.to_numpy()
        # Many steps back mean that the rows are in no order, not that the run was resumed.
        if series.index.has_duplicates and (np.diff(steps) < 0).sum() <= 1 + len(steps) / 5:
            kept = steps < _least_later(steps)
        else:
            kept = ~series.index.duplicated(keep="last")
        found[role], dropped = series[kept].sort_index(), series[~kept]
        if role in MEASURED:
            replaced = max(replaced, int((found[role].reindex(dropped.index) != dropped).sum()))
    if replaced:
        notes.append(
            f"Steps repeat, as after a resume: later rows replaced {replaced:,} earlier ones."
        )
    return pd.DataFrame(found).sort_index().rename_axis("step").reset_index()


def _least_later(steps: np.ndarray) -> np.ndarray:
    return np.minimum.accumulate(np.r_[steps, np.inf][:0:-1])[::-1]


def _with_sums(curve: pd.DataFrame, options: Options) -> pd.DataFrame:
    step = curve["step"].to_numpy()
    tidy = curve.reindex(columns=["step", *MEASURED])

    def filled(role: str, constant: float | None) -> Any:
        if role in curve and len(known := curve[role].dropna()):
            return np.interp(step, step[known.index], known)
        return None if constant is None else np.full(len(step), constant)

    rate, decay = filled("lr", options.lr), filled("weight_decay", options.weight_decay)
    summed = filled("summed_lr", None)
    if summed is None and rate is not None:
        summed = np.cumsum(np.diff(step, prepend=0) * (rate + np.r_[rate[0], rate[:-1]]) / 2)
    if summed is not None:
        tidy["summed_lr"] = summed
        if decay is not None:
            tidy["summed_decay"] = np.cumsum(np.diff(summed, prepend=0) * decay)
    return tidy
