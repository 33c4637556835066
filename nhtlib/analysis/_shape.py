"""The shape of a norm curve, over the evaluations after initialisation."""

import numpy as np
from numpy.typing import ArrayLike

SHAPES = ("growing", "peak-then-decay", "decaying")  # the paper's weak, intermediate and strong
SMALLEST_DECAY_PERCENT = 4.5


def decay_percent(sq_norm: ArrayLike) -> float:
    values = np.asarray(sq_norm, float)
    return float(100 * (values.max() - values[-1]) / values.max()) if values.any() else 0.0


def norm_shape(sq_norm: ArrayLike) -> str:
    if decay_percent(sq_norm) < SMALLEST_DECAY_PERCENT:
        return "growing"
    return "decaying" if np.argmax(sq_norm) == 0 else "peak-then-decay"
