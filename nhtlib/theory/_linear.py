"""A linear model with a shortcut, whose two solutions are known exactly."""

import numpy as np
from numpy.typing import NDArray

from nhtlib.theory._descent import Array

CURVATURE = 200.0  # the loss's smoothness, L. Assumption A3 then asks for lr <= weight_decay / 200
TARGET = 0.1
TOLERANCE = 0.05  # a run fits while its prediction is within this share of the target


class Linear:
    """Predicts TARGET from a real feature of size 1 and a faint spurious one, by least squares.

    Each layer has a weight for both, and adds to the prediction in proportion to its share. The
    shortcut uses the spurious feature alone, and so needs large weights. The structured solution
    is the smallest that fits. In one layer, V_sc / V_st is exp(`log_ratio`); each is a run.
    """

    def __init__(self, log_ratio: Array, shares: tuple[float, ...] = (1.0,)) -> None:
        faint = np.expm1(log_ratio)[:, None] ** -0.5
        features = np.hstack([np.ones_like(faint), faint])
        # Weights are (runs, 2 * layers): the real and then the spurious weight of each layer.
        self.inputs: Array = np.hstack([share * features for share in shares])
        power = np.square(self.inputs).sum(1, keepdims=True)
        self._steepest = CURVATURE * self.inputs / power
        self.structured: Array = TARGET * self.inputs / power
        self.shortcut: Array = np.tile([0, TARGET] / faint / sum(shares), len(shares))

    def error(self, theta: Array) -> Array:
        return np.asarray((theta * self.inputs).sum(-1) - TARGET)

    def gradient(self, theta: Array) -> Array:
        return np.asarray(self.error(theta)[:, None] * self._steepest)

    def fits(self, theta: Array) -> NDArray[np.bool_]:
        return np.asarray(np.abs(self.error(theta)) <= TOLERANCE * TARGET)
