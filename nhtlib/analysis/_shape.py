"""The shape of a norm curve, over the evaluations after initialisation."""

import numpy as np
from numpy.typing import ArrayLike

from nhtlib.analysis._events import first_reaching

SHAPES = ("growing", "peak-then-decay", "decaying")  # the paper's weak, intermediate and strong
SMALLEST_DECAY_PERCENT = 4.5


def decay_percent(sq_norm: ArrayLike) -> float:
    values = np.asarray(sq_norm, float)
    return float(100 * (values.max() - values[-1]) / values.max()) if values.any() else 0.0


def norm_shape(sq_norm: ArrayLike) -> str:
    if decay_percent(sq_norm) < SMALLEST_DECAY_PERCENT:
        return "growing"
    return "decaying" if np.argmax(sq_norm) == 0 else "peak-then-decay"


def turning_step(steps: ArrayLike, sq_norm: ArrayLike) -> float:
    """The first step at which V has fallen by the smallest decay from its peak so far, or NaN."""
    values = np.asarray(sq_norm, float)
    kept = 1 - SMALLEST_DECAY_PERCENT / 100
    return first_reaching(steps, kept * np.maximum.accumulate(values), values)
