"""Puts a log's rows in order: what its clock counts, and where a run was resumed or began again."""

import re
from collections.abc import Collection
from itertools import pairwise

import numpy as np
import pandas as pd

from nhtlib.core.errors import NhtError
from nhtlib.diagnosis.log_cells import CAUTION
from nhtlib.diagnosis.log_columns import MEASURED, is_epoch

_FEWEST_BETWEEN_CALLS = 10


def unit_of(name: str, steps: pd.Series, names: Collection[str]) -> str:
    """What the column `name` counts: "step", "epoch", or "logging call"."""
    if is_epoch(name):
        return "epoch"
    # Weights & Biases counts calls, and a chart's export names that "Step". If they are far apart
    # between evaluations, something is logged at every step or the steps were given.
    exported = name == "Step" and any(" - " in each for each in names)
    close = np.median(np.diff(np.r_[0, np.unique(steps.dropna())])) < _FEWEST_BETWEEN_CALLS
    return "logging call" if re.search(r"(^| - )_step$", name) or (exported and close) else "step"


def across_epochs(
    steps: pd.Series, epochs: pd.Series, per_epoch: float | None, notes: list[str]
) -> pd.Series:
    """`steps`, counted on from epoch to epoch if they start again in each."""
    epochs = np.floor(epochs.ffill().bfill())
    spans = steps.groupby(epochs).agg(["min", "max"]).dropna()
    starts, ends = spans["min"].to_numpy()[1:], spans["max"].to_numpy()[:-1]
    # Evaluations at an epoch's end may share a step with the next epoch's first row.
    again = (starts < ends) | (starts == spans["min"].min())
    if len(spans) < 2 or not again.all() or not epochs.is_monotonic_increasing:
        return steps
    length = per_epoch or steps.max() + (starts[0] == 0)
    advice = "" if per_epoch else " If an epoch has more, say so with --steps-per-epoch."
    notes.append(f"Its steps start again in each epoch, so each counts as {length:,g}.{advice}")
    return steps + length * (epochs - (epochs.min() > 0))


def one_of_joined(table: pd.DataFrame, run: str | None, notes: list[str]) -> pd.DataFrame | None:
    """Where the steps go back to the start, the rows of `run`, from 1, or of the last; or None."""
    measured = table.filter(MEASURED)
    steps = table.loc[measured[measured.count().idxmax()].notna(), "step"].dropna()
    values = steps.to_numpy()
    first = values[values > 0][:1].sum()
    starts = [place for place in _steps_back(values) if values[place] <= first]
    if not starts:
        return None
    # The other rows of a run's first step may come just before that evaluation.
    lines = [table.loc[steps.index[n - 1] :, "step"].le(values[n]).idxmax() for n in starts]
    part = np.searchsorted(lines, table.index, "right") + 1
    if run is not None and run not in map(str, range(1, part[-1] + 1)):
        raise NhtError(f"--run: it holds {part[-1]} runs, one after another. Give a number from 1.")
    if run is None:
        notes.append(
            f"{CAUTION}its steps start again at line {lines[-1]:,}, so it seems to hold "
            f"{part[-1]} runs. Only the last is read; pick another with --run 1."
        )
    return table[part == int(run or part[-1])]


def by_step(table: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Merge the rows of each step. After a resume, later rows replace all from their step on."""
    found, replaced = {}, 0
    for role, series in table.set_index("step").items():
        series = series.dropna()
        if series.index.is_monotonic_decreasing and series.index.nunique() > 1:
            series = series[::-1]
        if not (series.index.is_monotonic_increasing and series.index.is_unique):
            steps = series.index.to_numpy()
            resumed = len(_steps_back(steps))
            kept = steps < least_later(steps) if resumed else ~series.index.duplicated(keep="last")
            series, dropped = series[kept].sort_index(), series[~kept]
            if role in MEASURED:
                replaced = max(replaced, int((series.reindex(dropped.index) != dropped).sum()))
        found[role] = series
    if replaced:
        notes.append(
            f"Steps repeat, as after a resume: later rows replaced {replaced:,} earlier ones."
        )
    return pd.DataFrame(found).sort_index().rename_axis("step").reset_index()


def least_later(steps: np.ndarray) -> np.ndarray:
    return np.minimum.accumulate(np.r_[steps, np.inf][:0:-1])[::-1]


def _steps_back(steps: np.ndarray) -> list[int]:
    """The places at which a run went back over its steps. None if rows are merely out of order."""
    back = np.flatnonzero(np.diff(steps) < 0) + 1
    if not len(back) or len(back) > 1 + len(steps) / 5:
        return []
    if len(np.unique(steps)) == len(steps):
        pieces = sorted((piece[0], piece[-1]) for piece in np.split(steps, back))
        overlap = any(later[0] < earlier[1] for earlier, later in pairwise(pieces))
        as_text = [f"{step:.15g}" for step in steps]
        # One stray row, or a spreadsheet's sorting as text, is no resume.
        redone = min(
            (steps > least_later(steps)).sum(), (steps < np.maximum.accumulate(steps)).sum()
        )
        if not overlap or redone < 2 or as_text == sorted(as_text):
            return []
    return list(back)
