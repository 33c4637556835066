"""From curves to one row per run, and from runs to one row per setting."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from nhtlib.analysis._events import ACCURACY, first_reaching, midpoint_transition, regime
from nhtlib.analysis._fits import fit_contraction
from nhtlib.analysis._shape import decay_percent, norm_shape

_CHANCE = 0.1  # a border that is right this often says nothing of the class
_NUMBERS = (
    *("t_fit", "t_transition", "delay", "delay_bound", "last_step", "t_peak"),
    *("v_init", "v_fit", "v_transition", "v_peak", "v_final", "decay_percent"),
    *("contraction_rate", "contraction_multiple", "contraction_r2"),
    *("accuracy_rise", "frequencies_fit", "frequencies_final"),
)


def summarise(runs: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    """`runs` with each run's events, norms and fits added; NaN where there is none.

    A run that diverged has only NaN, and "diverged" as its `regime` and `norm_shape`.
    """
    by_run = dict(iter(curves.groupby("run")))
    blank = dict.fromkeys(_NUMBERS, math.nan) | dict.fromkeys(("regime", "norm_shape"), "diverged")
    rows = [
        blank if run["status"] == "diverged" else blank | _one(run, by_run[run["run"]])
        for _, run in runs.iterrows()
    ]
    return pd.concat([runs, pd.DataFrame(rows, index=runs.index)], axis=1)


def over_seeds(runs: pd.DataFrame, by: Sequence[str], formats: dict[str, str]) -> pd.DataFrame:
    """A table of text, one row per setting: the mean ± standard deviation of each column.

    `formats` maps a column to a format such as ".1%", or to "" for words, which are counted.
    Where some seeds lack a value, the cell says how many have one.
    """

    def cell(values: pd.Series, form: str) -> str:
        if not form:
            counts = sorted(values.value_counts().items())
            return ", ".join(f"{word} ({n})" if len(counts) > 1 else word for word, n in counts)
        known = values.dropna()
        if known.empty:
            return "none"
        spread = f" ± {known.std():{form}}".removesuffix("%") if len(known) > 1 else ""
        share = f" ({len(known)} of {len(values)})" if len(known) < len(values) else ""
        return f"{known.mean():{form}}{spread}{share}"

    by = list(dict.fromkeys(by))
    rows = [
        dict(zip(by, setting, strict=True))
        | {"seeds": len(group)}
        | {name: cell(group[name], form) for name, form in formats.items()}
        for setting, group in runs.groupby(by)
    ]
    return pd.DataFrame(rows)


def frequencies_needed(power: Sequence[float], share: float = 0.9) -> int:
    """How many of the strongest frequencies hold `share` of the power."""
    running = np.cumsum(np.sort(power)[::-1])
    return int(np.searchsorted(running, share * running[-1] - 1e-12)) + 1


def _one(run: pd.Series, curve: pd.DataFrame) -> dict[str, Any]:
    steps, at = curve["step"], curve.set_index("step")
    if run["task"] == "modular":
        accuracy = "val_acc"
        t_fit = first_reaching(steps, curve["train_acc"], ACCURACY)
        t_transition = first_reaching(steps, curve[accuracy], ACCURACY)
    else:
        accuracy = "clean_acc"
        t_fit = first_reaching(steps, curve["train_acc"], ACCURACY * curve["train_spurious_acc"])
        informative = run["rho"] != _CHANCE and run["border"] > 0
        t_transition = (
            midpoint_transition(steps, curve[accuracy], t_fit) if informative else math.nan
        )

    norm = at["sq_norm"]
    trained = norm[norm.index > 0]
    found = {
        "t_fit": t_fit,
        "t_transition": t_transition,
        "delay": t_transition - t_fit,
        # The delay, or for a run with no transition, the least that it could be.
        "delay_bound": (steps.iloc[-1] if math.isnan(t_transition) else t_transition) - t_fit,
        "last_step": steps.iloc[-1],
        "regime": regime(t_fit, t_transition),
        "t_peak": trained.idxmax(),
        "v_init": norm.iloc[0],
        "v_fit": norm.get(t_fit, math.nan),
        "v_transition": norm.get(t_transition, math.nan),
        "v_peak": trained.max(),
        "v_final": norm.iloc[-1],
        "decay_percent": decay_percent(trained),
        "norm_shape": norm_shape(trained),
    }
    if math.isnan(t_fit):
        return found

    fitted = curve[steps >= t_fit]
    rate, r2 = fit_contraction(fitted["summed_lr"], fitted["sq_norm"])
    found |= {
        "contraction_rate": rate * curve["summed_lr"].iloc[-1] / steps.iloc[-1],  # per step
        "contraction_multiple": rate / run["weight_decay"] if run["weight_decay"] else math.nan,
        "contraction_r2": r2,
        "accuracy_rise": fitted[accuracy].iloc[-1] - fitted[accuracy].iloc[0],
    }
    power = fitted.filter(like="fourier_power/").dropna(axis=1)
    if not power.empty:
        found["frequencies_fit"] = frequencies_needed(power.iloc[0])
        found["frequencies_final"] = frequencies_needed(power.iloc[-1])
    return found
