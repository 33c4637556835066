"""How well the norms warn of a transition, beside clocks that know nothing of the network."""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from nhtlib.analysis.events import Curve, arrays_by_run, first_layer, whole_columns
from nhtlib.analysis.margins import jackknife_error

NORMS = ("head norm", "total norm", "head ÷ first layer")
CLOCKS = ("step count", "summed rate", "summed rate × λ")
HORIZON = 0.1  # a warning is of a transition within this share of the run's budget of steps
_FEWEST = 3  # settings with a transition, and without
_COLUMNS = ["task", "signal", "runs", "transitions", "auroc", "caught", "false_alarms", "lead"]
_COLUMNS += ["auroc_error"]

Waits = dict[str, NDArray[Any]]  # columns, with an entry for each evaluation of a waiting run


def scorecard(runs: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    """Each signal's record in each task that has enough events, with each setting held out in turn.

    `runs` is as `summarise` returns it. docs/definitions.md defines the columns.
    """
    rows = []
    by_run = arrays_by_run(curves.filter(regex="^(run|step|summed_lr|sq_norm(/.*)?)$"))
    waited = runs[runs["delay_bound"] > 0]
    for task, own in waited.groupby("task", sort=False):
        moved = own["t_transition"].notna()
        if min(own.loc[side, "setting"].nunique() for side in (moved, ~moved)) < _FEWEST:
            continue
        each = [signals(run, by_run[run["run"]]) for run in own.to_dict("records")]
        waits = {name: np.concatenate([one[name] for one in each]) for name in each[0]}
        lengths = [len(one["left"]) for one in each]
        waits["run"] = np.repeat(range(len(own)), lengths)
        waits["setting"] = np.repeat(pd.factorize(own["setting"], sort=True)[0], lengths)
        for signal in (*NORMS, *CLOCKS):
            rows.append([task, signal, len(own), moved.sum(), *_held_out(waits, signal)])
    return pd.DataFrame(rows, columns=_COLUMNS)


def signals(run: dict[Any, Any], curve: Curve) -> Waits:
    """Every signal at each evaluation from the fit until the transition. None looks ahead.

    A norm's signal is its fall from its peak so far, which the paper takes for the warning.
    """
    curve = {name: values[curve["step"] > 0] for name, values in curve.items()}
    layers, steps, summed = whole_columns(curve, "sq_norm/"), curve["step"], curve["summed_lr"]
    head = layers.pop("sq_norm/head" if "sq_norm/head" in layers else list(layers)[-1])
    first = layers.get(f"sq_norm/{first_layer(run['task'])}", next(iter(layers.values()), head))
    with np.errstate(divide="ignore", invalid="ignore"):
        norms = (head, curve["sq_norm"], head / first)
        falls = [np.nan_to_num(1 - norm / np.fmax.accumulate(norm)) for norm in norms]
    clocks = [steps, summed, summed * run["weight_decay"]]
    left = run["t_transition"] - steps
    waiting = (steps >= run["t_fit"]) & ~(left <= 0)
    table = dict(zip((*NORMS, *CLOCKS), (*falls, *clocks), strict=True))
    table |= {"left": left, "soon": left <= HORIZON * run["steps"]}
    # So that a long wait counts for no more than a short one.
    table["weight"] = np.full(len(steps), 1 / waiting.sum())
    return {name: values[waiting] for name, values in table.items()}


def auroc(score: ArrayLike, positive: ArrayLike, weight: ArrayLike) -> float:
    """The weighted chance that a positive outscores a negative. A tie counts half."""
    rank = np.unique(np.asarray(score, float), return_inverse=True)[1]
    positive, weight = np.asarray(positive, bool), np.asarray(weight, float)
    yes, no = (np.bincount(rank, weight * side) for side in (positive, ~positive))
    pairs = yes.sum() * no.sum()
    return float(yes @ (no.cumsum() - no / 2) / pairs) if pairs else math.nan


def _held_out(waits: Waits, signal: str) -> tuple[float, ...]:
    """The scorecard's columns from `auroc` on."""
    soon, weight, run, left = (waits[name] for name in ("soon", "weight", "run", "left"))
    starts = np.flatnonzero(np.diff(run, prepend=-1))
    moved = ~np.isnan(left[starts])
    rests = [waits["setting"] != setting for setting in np.unique(waits["setting"])]
    score, alarm = np.zeros(len(run)), np.zeros(len(run), bool)
    for rest in rests:
        value = waits[signal]
        # The paper fixes the norms' direction. A clock may run whichever way suits the rest.
        if signal in CLOCKS and auroc(value[rest], soon[rest], weight[rest]) < 0.5:
            value = -value
        peaks, known = np.maximum.reduceat(value, starts), rest[starts]
        alarm[~rest] = value[~rest] >= _threshold(peaks[known], moved[known])
        # As a rank among the rest, so that settings with different directions can be pooled.
        ordered, new = np.sort(value[rest]), value[~rest]
        rank = np.searchsorted(ordered, new, "left") + np.searchsorted(ordered, new, "right")
        score[~rest] = rank / len(ordered)
    alarmed = np.logical_or.reduceat(alarm, starts)
    return (
        auroc(score, soon, weight),
        alarmed[moved].mean(),
        alarmed[~moved].mean(),
        pd.Series(left[alarm]).groupby(run[alarm]).first().median(),
        jackknife_error([auroc(score[rest], soon[rest], weight[rest]) for rest in rests]),
    )


def _threshold(peaks: NDArray[np.float64], moved: NDArray[np.bool_]) -> float:
    """The level that best tells runs with a transition from those without, by Youden's index."""
    levels = np.array([math.inf, *np.unique(peaks)[::-1]])  # a tie goes to fewer alarms
    alarms = peaks >= levels[:, None]
    return float(levels[np.argmax(alarms[:, moved].mean(1) - alarms[:, ~moved].mean(1))])
