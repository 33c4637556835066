"""The paper's update (its eq. 2) on problems whose solutions are known, as tidy tables."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice, product

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nhtlib.core.errors import NhtError, unknown
from nhtlib.datasets.arrays import stream
from nhtlib.theory._arguments import checked

Array = NDArray[np.float64]

OPTIMISERS = ("sgd", "momentum", "adam", "adamw")
_BETA1, _BETA2, _EPS = 0.9, 0.999, 1e-8  # PyTorch's defaults; momentum uses the first too
CURVATURE = 200.0  # the loss's smoothness, L. Assumption A3 then asks for lr <= weight_decay / 200
TARGET = 0.1
TOLERANCE = 0.05  # a run fits while its prediction is within this share of the target
# V only approaches V_st, so a run has left the shortcut once V is within this factor of it.
_NEAR = 2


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


@checked
def contraction(lr: float, weight_decay: float, noise: float, steps: int) -> pd.DataFrame:
    """V from 1, where the loss is flat and the gradient is noise of squared size `noise`.

    One row per step: the `mean` of 400 runs in 20 dimensions, its standard `error`, and the
    paper's `bound` (its eq. 3, unrolled) and `floor`.
    """
    random, start = stream("theory"), np.full((400, 20), 20**-0.5)

    def noisy_gradient(theta: Array) -> Array:
        return random.normal(scale=math.sqrt(noise / theta.shape[1]), size=theta.shape)

    path = islice(descend(noisy_gradient, start, lr, weight_decay), steps)
    norms = np.array([np.square(start).sum(1), *(np.square(theta).sum(1) for theta in path)])
    floor, left = lr * noise / weight_decay, (1 - lr * weight_decay) ** np.arange(steps + 1)
    return pd.DataFrame(
        {"step": range(steps + 1), "lr": lr, "weight_decay": weight_decay, "floor": floor}
        | {"mean": norms.mean(1), "error": norms.std(1, ddof=1) / math.sqrt(len(start))}
        | {"bound": left + (1 - left) * floor}
    )


@checked
def escapes(
    lr: Sequence[float],
    weight_decay: Sequence[float],
    log_ratio: Sequence[float],
    steps: int,
    optimiser: Sequence[str] = ("sgd",),
    start: float = 1.0,
) -> pd.DataFrame:
    """The linear model from `start` times its shortcut, for every combination of the lists.

    One row per run, with `t_fit`, `t_transition` and `delay`; NaN if not within `steps`.
    """
    names = ["lr", "weight_decay", "log_ratio"]
    runs = pd.DataFrame(product(lr, weight_decay, log_ratio), columns=names, dtype=float)
    model = Linear(runs["log_ratio"].to_numpy())
    rates, decays = (runs[[name]].to_numpy() for name in names[:2])
    near, tables = _NEAR * np.square(model.structured).sum(1), []
    for name in optimiser:
        path = descend(model.gradient, start * model.shortcut, rates, decays, name)
        fit, transition = np.full((2, len(runs)), math.nan)
        for done in range(0, steps, 500):  # looking at many steps at once is much quicker
            thetas = np.array(list(islice(path, min(500, steps - done))))
            fits = model.fits(thetas)
            left = fits & (np.square(thetas).sum(-1) <= near)
            fit, transition = (
                np.fmin(fit, done + _first(fits)),
                np.fmin(transition, done + _first(left)),
            )
            if not np.isnan(transition).any():
                break
        tables.append(runs.assign(optimiser=name, t_fit=fit, t_transition=transition))
    table = pd.concat(tables, ignore_index=True)
    return table.assign(
        delay=table["t_transition"] - table["t_fit"],
        meets_a3=table["lr"] <= table["weight_decay"] / CURVATURE * (1 + 1e-9),
    )


@checked
def layers(
    shares: Sequence[float], lr: float, weight_decay: float, log_ratio: float, steps: int
) -> pd.DataFrame:
    """The linear model in layers. A layer's share is both of the paper's meanings of alpha.

    One row per layer and step: `share`, `step`, `sq_norm`, and whether it has `escaped`.
    """
    model = Linear(np.array([log_ratio]), tuple(shares))
    path = islice(descend(model.gradient, model.shortcut, lr, weight_decay), steps)
    thetas = np.array([model.structured, model.shortcut, *path]).reshape(-1, len(shares), 2)
    structured, norms = np.split(np.square(thetas).sum(-1), [1])
    return pd.DataFrame(
        {"share": np.tile(shares, steps + 1), "step": np.repeat(range(steps + 1), len(shares))}
        | {"sq_norm": norms.flatten(), "escaped": (norms <= _NEAR * structured).flatten()}
    )


@checked
def counterexample(lr: float, weight_decay: float, patience: float) -> pd.DataFrame:
    """Descent on (1 + cos(pi theta)) / pi^2 from its zero at 3, with a smaller zero at 1.

    One row per step, with `theta` and the time in units of the paper's `predicted` delay. It
    waits `patience` such units. Once theta stops changing at all, the rest is one last row.
    """
    predicted = math.log(3**2 / 1**2) / (lr * weight_decay)
    steps, thetas = math.ceil(patience * predicted), [3.0]
    path = descend(lambda theta: -np.sin(np.pi * theta) / np.pi, np.array([3.0]), lr, weight_decay)
    for (theta,) in islice(path, steps):
        thetas.append(theta)
        if thetas[-1] == thetas[-2]:
            break
    step = np.array([*range(len(thetas) - 1), steps])
    return pd.DataFrame(
        {"step": step, "predicted": step / predicted, "theta": thetas}
        | {"escaped": np.square(thetas) <= _NEAR, "meets_a3": lr <= weight_decay}  # L is 1
    )


def _first(events: NDArray[np.bool_]) -> Array:
    """For each column, the first row that is true, counted from 1; NaN if none is."""
    return np.where(events.any(0), events.argmax(0) + 1, math.nan)
