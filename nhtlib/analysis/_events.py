"""When a run fits its training set, and when it leaves its shortcut. NaN means never."""

import math

import numpy as np
from numpy.typing import ArrayLike

SMALLEST_RISE = 0.05
REGIMES = ("weak", "intermediate", "strong")


def first_reaching(steps: ArrayLike, values: ArrayLike, threshold: ArrayLike) -> float:
    """The first step after initialisation at which `values` is at least `threshold`."""
    steps = np.asarray(steps, float)
    reached = steps[(steps > 0) & (np.asarray(values, float) >= np.asarray(threshold))]
    return float(reached[0]) if len(reached) else math.nan


def midpoint_transition(steps: ArrayLike, accuracy: ArrayLike, t_fit: float) -> float:
    """The step from which `accuracy` stays above the midpoint of its values at the fit and the end.

    There is none unless it rose by five points.
    """
    steps, accuracy = np.asarray(steps, float), np.asarray(accuracy, float)
    steps, accuracy = steps[steps >= t_fit], accuracy[steps >= t_fit]
    if not len(steps) or not round(accuracy[-1] - accuracy[0], 9) >= SMALLEST_RISE:
        return math.nan
    last_below = np.flatnonzero(accuracy <= (accuracy[0] + accuracy[-1]) / 2)[-1]
    return float(steps[last_below + 1])


def regime(t_fit: float, t_transition: float) -> str:
    if math.isnan(t_fit):
        return "strong"
    return "weak" if math.isnan(t_transition) else "intermediate"
