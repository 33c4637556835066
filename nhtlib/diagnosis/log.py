"""From a log's own columns, whatever their names, to one tidy row for each step."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from nhtlib.core.errors import NhtError, unknown
from nhtlib.core.settings import Settings
from nhtlib.diagnosis.log_cells import Raw
from nhtlib.diagnosis.log_columns import MEASURED, PARTS, assign, is_epoch, listing
from nhtlib.diagnosis.log_steps import across_epochs, by_step, least_later, one_of_joined, unit_of

FEWEST_ROWS = 3
_LARGEST = 1e40  # a value past it counts as infinite, so that no product overflows
_MOST_STEPS = 1e15
_MONITORS_OWN = "nhtlib_.*|head|optimizer|momentum|head_sq_norm|summed_lr/.*"


class Options(Settings):
    columns: dict[str, str] = Field(default_factory=dict)
    run: str | None = None
    percent: Literal["both", "train", "val", "none"] | None = None
    decimal: Literal[".", ","] | None = None
    lr: float | None = Field(None, gt=0, lt=_LARGEST)
    weight_decay: float | None = Field(None, ge=0, lt=_LARGEST)
    optimizer: str | None = None
    momentum: float | None = Field(None, ge=0, lt=1)
    steps_per_epoch: float | None = Field(None, gt=0, lt=_MOST_STEPS)
    weights: str | None = None


@dataclass
class Log:
    """What is known of a run.

    Attributes:
        curve: A row for each `step`, with a column for each role and part that is logged. Once it
            is `finished`, it has all the `MEASURED`, and `summed_lr` and `summed_decay` if it can.
        columns: Which column was taken for what.
        unit: What `step` counts. Only if that is "step" do the sums say how far decay can go.
        settings: Any of `lr`, `weight_decay`, `optimizer` and `momentum`, as constants.
        unused: The names of the columns that were not taken.
        offset: 1 if `step` is one more than the log says, since its 0 is a finished epoch.
        checkpoints: The `step`, `sq_norm` and `sq_distance` of each that was read.
    """

    curve: pd.DataFrame
    columns: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unit: str = "step"
    settings: dict[str, Any] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    offset: int = 0
    checkpoints: list[dict[str, Any]] = field(default_factory=list)

    def at(self, step: float) -> str:
        """A step of the curve, in the log's own words."""
        return f"{self.unit} {step - self.offset:,.10g}"


def tidy(raw: Raw, options: Options, alone: bool = True) -> Log:
    """A log that is not `alone` is to be joined with others, and needs only a step column."""
    if alone and len(raw.numbers) < FEWEST_ROWS:
        raise NhtError(
            f"it has {len(raw.numbers)} rows of values; at least {FEWEST_ROWS} are needed."
        )
    given = {role: name for role, name in raw.columns.items() if alone or name in raw.names}
    blank = set(raw.numbers.columns[raw.numbers.isna().all()]) - {*given.values()}
    taken = assign([name for name in raw.names if name not in blank], given, options.run)
    if "step" not in taken and not alone:
        return Log(pd.DataFrame({"step": []}), unused=raw.names)
    if "step" not in taken or (alone and not taken.keys() & {*MEASURED, "weight_norm"}):
        lacking = "step" if "step" not in taken else "norm or accuracy"
        empty = f", and {listing(blank)} hold no number" if blank else ""
        raise NhtError(
            f"it has no {lacking} column: its columns are {listing(raw.names)}{empty}. "
            "Name one, as in --column step=NAME or --column sq_norm=NAME."
        )
    for name in taken.values():
        if name in raw.faults:
            raise NhtError(raw.faults[name])

    notes, parts = list(raw.notes), [n for n in raw.numbers if n.startswith(PARTS)]
    names = {name: name for name in parts if name not in (*raw.faults, *blank)} | taken
    names.pop("run", None)
    table = raw.numbers.reindex(columns=list(names.values())).set_axis(list(names), axis=1)
    table, unsettled = _one_run(table, raw, taken, options.run)
    table = table.dropna(how="all")
    _check_range(table, names)
    if stepless := int(table["step"].isna().sum()):
        notes.append(f"{stepless:,} rows have no step, and were left out.")
    if "weight_norm" in table:
        table["sq_norm"] = table.pop("weight_norm").clip(upper=_LARGEST) ** 2
    table = table.dropna(subset="step")
    if raw.monitored and "sq_norm" in table:  # every row has V, so NaN there is no blank
        known = table["sq_norm"].notna()
        table.loc[known.cummax() & ~known, "sq_norm"] = np.inf
    if infinite := int((large := table > _LARGEST).any(axis=1).sum()):
        notes.append(f"{infinite:,} rows hold an infinite value.")
        table = table.mask(large)
        if "sq_norm" in table:  # this one is kept, since it shows where the run diverged
            table["sq_norm"] = table["sq_norm"].mask(large["sq_norm"], np.inf)
    notes += _to_fractions(table, taken, raw.shares, options.percent)

    unit = unit_of(taken["step"], table["step"], raw.names)
    unit = "step" if unit == "logging call" and "step" in given else unit
    epoch = next((n for n in raw.numbers if is_epoch(n) and n not in (*raw.faults, *blank)), None)
    if epoch and unit == "step":
        epochs = raw.numbers.loc[table.index, epoch]
        table["step"] = across_epochs(table["step"], epochs, options.steps_per_epoch, notes)
    joined = None
    if raw.monitored:
        table = table[table["step"] <= least_later(table["step"].to_numpy())]
    elif table.filter(MEASURED).count().any():
        joined = one_of_joined(table, options.run if unsettled else None, notes)
    if unsettled and joined is None:
        problem = unknown("run", options.run, [])
        raise NhtError(f"--run: {problem} Name its column with --column run=NAME.")
    curve = by_step(table if joined is None else joined, notes)
    if alone and (rows := len(curve.filter(MEASURED).dropna(how="all"))) < FEWEST_ROWS:
        raise NhtError(
            f"it has values at {rows} steps; at least {FEWEST_ROWS} are needed. Its columns are "
            f"{listing(raw.names)}; name another with --column ROLE=NAME."
        )
    if raw.monitored and "sq_norm" in curve:
        _count_unfrozen_layers(curve, notes)
    if named := re.fullmatch(r"lr-([A-Za-z]+)(/.*)?", taken.get("lr", "")):  # as Lightning has it
        raw.settings.setdefault("optimizer", named[1])
    unused = [n for n in raw.names if n and n not in names.values() and not is_epoch(n)]
    unused = [name for name in unused if not (raw.monitored and re.fullmatch(_MONITORS_OWN, name))]
    return Log(curve, taken, notes, unit, raw.settings, unused)


def finished(log: Log, options: Options) -> Log:
    """Apply the user's constants, and add the sums of the rate and the decay."""
    if log.unit != "step" and log.curve["step"].min() == 0 and not (log.curve["step"] % 1).any():
        log.curve["step"], log.offset = log.curve["step"] + 1, 1
    stated = {n: v for n, v in log.settings.items() if _is_usable(n, v)}
    own = options.model_dump(include={"lr", "weight_decay", "optimizer", "momentum"})
    log.settings = stated | {name: value for name, value in own.items() if value is not None}
    curve, step = log.curve, log.curve["step"].to_numpy()
    logged = {role for role in curve if curve[role].count()}
    for role in ("lr", "weight_decay"):
        if role in logged and own[role] is not None:
            log.notes.append(f"The run records its own {role}, so the one given is not used.")
        elif role not in logged and role in stated and own[role] is None:
            log.notes.append(f"Took {role} = {stated[role]:g} from its settings, as a constant.")

    def filled(role: str) -> Any:
        if role in logged:
            return np.interp(step, step[(known := curve[role].dropna()).index], known)
        return np.full(len(step), log.settings[role]) if role in log.settings else None

    rate, decay, summed = map(filled, ("lr", "weight_decay", "summed_lr"))
    if summed is None and rate is not None:
        summed = np.cumsum(np.diff(step, prepend=0) * (rate + np.r_[rate[0], rate[:-1]]) / 2)
    parts = [name for name in curve if name.startswith(PARTS)]
    log.curve = curve.reindex(columns=["step", *MEASURED, *parts]).copy()
    if summed is not None:
        log.curve["summed_lr"] = summed = np.maximum.accumulate(summed)
        if decay is not None:
            log.curve["summed_decay"] = np.cumsum(np.diff(summed, prepend=0) * decay)
    return log


def in_steps(log: Log, options: Options) -> Log:
    """Count in steps, if the log counts something else and the user has said how many that is."""
    if options.steps_per_epoch and log.unit != "step":
        counted = log.curve["step"]
        from_zero = counted.min() == 0 and not (counted % 1).any()
        log.curve["step"], log.unit = (counted + from_zero) * options.steps_per_epoch, "step"
    return log


def _is_usable(name: str, value: Any) -> bool:
    return name == "optimizer" or 0 <= value < (1 if name == "momentum" else _LARGEST)


def _count_unfrozen_layers(curve: pd.DataFrame, notes: list[str]) -> None:
    """A monitor counts a layer from when it is unfrozen. That is no growth, so add it before."""
    layers = curve.filter(regex="^sq_norm/").dropna(how="all")
    if len(layers) and len(late := layers.columns[layers.iloc[0].isna()]):
        before = curve[late].bfill().where(curve[late].ffill().isna())
        curve["sq_norm"] += before.sum(axis=1)
        curve[late] = curve[late].fillna(before)
        notes.append(f"{len(late):,} layers began to train late; V counts them from the start.")


def _one_run(
    table: pd.DataFrame, raw: Raw, taken: Mapping[str, str], run: str | None
) -> tuple[pd.DataFrame, bool]:
    """The rows of `run`, and whether that was given but is in no column."""
    for name in raw.labels:
        labels = raw.labels[name].where(raw.labels[name] != "").ffill().bfill().astype(str)
        found = {str(label).strip() for label in labels.unique()}
        if run in found:
            return table[labels.str.strip() == run], False
        if len(found) > 1 and name == taken.get("run") and run is not None:
            raise NhtError(f"--run: it has no run '{run}' among {listing(found)}.")
        if len(found) > 1 and run is None:
            raise NhtError(
                f"column '{name}' shows several runs: {listing(found)}. Pick one with --run."
            )
    return table, run is not None and not any(n.startswith(f"{run} - ") for n in taken.values())


def _check_range(table: pd.DataFrame, taken: Mapping[str, str]) -> None:
    for role, values in table.items():
        most = {"train_acc": 100, "val_acc": 100, "step": _MOST_STEPS}.get(role, np.inf)
        wrong = (values < 0) | (values > most)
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
        chosen = [role for role in roles if role in large or role in said]
        if chosen and (small := [role for role in roles if role not in chosen]):
            raise NhtError(
                f"'{taken[chosen[0]]}' is in percent, but '{taken[small[0]]}' never passes 1. Say "
                f"which are in percent: --percent both, or --percent {chosen[0][:-4]}."
            )
    else:
        chosen = [role for role in roles if percent in ("both", role[:-4])]
        for role in set(large) - set(chosen):
            raise NhtError(f"'{taken[role]}' passes 1, so it is no fraction. Correct --percent.")
    doubt = "" if large or percent else ", as its name says; if it is none, add --percent none"
    table[chosen] = (table[chosen] / 100).round(14)
    return [f"'{taken[role]}' was read as a percentage{doubt}." for role in chosen]
