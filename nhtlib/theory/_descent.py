"""Equation 2, and three other first-order methods with the same penalty."""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np
from numpy.typing import NDArray

from nhtlib._errors import NhtError, unknown

Array = NDArray[np.float64]

OPTIMISERS = ("sgd", "momentum", "adam", "adamw")
_BETA1, _BETA2, _EPS = 0.9, 0.999, 1e-8  # PyTorch's defaults; momentum uses the first too


def descend(
    gradient: Callable[[Array], Array],
    theta: Array,
    lr: Array | float,
    weight_decay: Array | float,
    optimiser: str = "sgd",
) -> Iterator[Array]:
    """The weights after each step, without end. Rows of `theta` are separate runs.

    The penalty is `weight_decay` times V, so its gradient is twice PyTorch's. `adam` adds that
    to the loss's gradient, and `adamw` applies it apart.
    """
    if optimiser not in OPTIMISERS:
        raise NhtError(unknown("optimiser", optimiser, OPTIMISERS))
    mean, square, pull = np.zeros_like(theta), np.zeros_like(theta), 2 * weight_decay
    for step in count(1):
        move = gradient(theta) if optimiser == "adamw" else gradient(theta) + pull * theta
        if optimiser == "momentum":
            move = mean = _BETA1 * mean + move
        elif optimiser != "sgd":
            mean = _BETA1 * mean + (1 - _BETA1) * move
            square = _BETA2 * square + (1 - _BETA2) * move**2
            move = mean / (1 - _BETA1**step) / (np.sqrt(square / (1 - _BETA2**step)) + _EPS)
        theta = theta - lr * (move + pull * theta if optimiser == "adamw" else move)
        yield theta
