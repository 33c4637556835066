"""What one log shows of its run."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from nhtlib._diagnostics.log import FEWEST_ROWS
from nhtlib.analysis._events import first_reaching
from nhtlib.analysis._fits import fit_contraction
from nhtlib.analysis._null import null_curve
from nhtlib.analysis._shape import decay_percent, norm_shape

_FITTED_ROWS = 2000  # a fit gains nothing from more


class Events(NamedTuple):
    """NaN means never, or not logged."""

    t_fit: float
    t_transition: float
    last_step: float  # with a validation accuracy
    val_at_fit: float
    decay_rate: float  # the mean of lr x weight decay up to the fit
    fall_rate: float  # the mean fall of log V in a step, up to the fit


class Shape(NamedTuple):
    name: str
    decay_percent: float
    t_peak: float
    null: pd.Series | None  # by step; None without the rate and the decay
    null_shape: str | None


def events(curve: pd.DataFrame, fit_accuracy: float, transition_accuracy: float) -> Events:
    t_fit = first_reaching(curve["step"], curve["train_acc"], fit_accuracy)
    norm = curve.dropna(subset="sq_norm")
    early = norm[(norm["step"] <= t_fit) & (norm["sq_norm"] > 0)]
    fall_rate = math.nan
    if len(early) > 1:
        (start, first), (end, last) = early[["step", "sq_norm"]].to_numpy()[[0, -1]]
        fall_rate = math.log(first / last) / (end - start)

    def at_fit(column: str) -> float:
        known = curve.loc[curve["step"] <= t_fit, column].dropna() if column in curve else []
        return float(np.asarray(known)[-1]) if len(known) else math.nan

    return Events(
        t_fit=t_fit,
        t_transition=first_reaching(curve["step"], curve["val_acc"], transition_accuracy),
        last_step=float(curve.loc[curve["val_acc"].notna(), "step"].max()),
        val_at_fit=at_fit("val_acc"),
        decay_rate=at_fit("summed_decay") / t_fit,
        fall_rate=fall_rate,
    )


def shape(curve: pd.DataFrame) -> Shape | None:
    """None unless V is logged often enough after initialisation to have a shape."""
    norm = curve.dropna(subset="sq_norm")
    trained = norm[norm["step"] > 0].set_index("step")["sq_norm"]
    if len(trained) < FEWEST_ROWS:
        return None
    null = None
    if "summed_decay" in norm:
        few = thinned(norm)
        null = pd.Series(null_curve(few, few["summed_decay"]).sq_norm, few["step"])
    null_shape = None if null is None else norm_shape(null[null.index > 0])
    return Shape(norm_shape(trained), decay_percent(trained), trained.idxmax(), null, null_shape)


def contraction_rate(curve: pd.DataFrame, t_fit: float) -> float:
    """Per step. The clock is the summed rate, where the log has one."""
    after = thinned(curve[curve["step"] >= t_fit].dropna(subset="sq_norm"))
    clock = "summed_lr" if "summed_lr" in curve else "step"
    rate = fit_contraction(after[clock], after["sq_norm"]).rate
    return float(rate * curve[clock].iloc[-1] / curve["step"].iloc[-1])


def thinned(curve: pd.DataFrame) -> pd.DataFrame:
    count = min(len(curve), _FITTED_ROWS)
    return curve.iloc[np.linspace(0, len(curve) - 1, count).round().astype(int)]
