"""Curve fits. Each returns NaN where the data cannot settle it.

None uses `scipy.stats`, whose import would cost every notebook a second.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy  # which loads each submodule at its first use
from numpy.typing import ArrayLike


class Contraction(NamedTuple):
    rate: float
    r2: float


class Line(NamedTuple):
    slope: float
    intercept: float
    r2: float


class Exponent(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"exponent {self.value:z.2f} (95% interval {self.low:z.2f} to {self.high:z.2f})"


def spearman(x: ArrayLike, y: ArrayLike) -> float:
    """The rank correlation; 0 if either side is constant."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    if len(x) < 3 or np.isnan([x, y]).any():
        return math.nan
    # Twice the mean rank, so that ties share one.
    ranks = [np.sort(v).searchsorted(v) + np.sort(v).searchsorted(v, "right") for v in (x, y)]
    return round(float(np.corrcoef(ranks)[0, 1]), 12) if np.ptp(x) and np.ptp(y) else 0.0


def rank_interval(x: ArrayLike, y: ArrayLike) -> tuple[float, float, float]:
    """The rank correlation of independent pairs, and the ends of its 95% interval."""
    rank, count = spearman(x, y), np.size(x)
    if count < 5:
        return rank, math.nan, math.nan
    # Fisher's transform, with the variance that Bonett and Wright (2000) give for ranks.
    margin = 1.96 * math.sqrt((1 + rank**2 / 2) / (count - 3))
    low, high = np.tanh(np.arctanh(np.clip(rank, -0.9999, 0.9999)) + np.array([-margin, margin]))
    return rank, float(low), float(high)


def fit_line(x: ArrayLike, y: ArrayLike) -> Line:
    x, y = np.asarray(x, float), np.asarray(y, float)
    if len(x) < 3 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return Line(math.nan, math.nan, math.nan)
    (variance, covariance), _ = np.cov(x, y)
    slope, r = float(covariance / variance), float(np.corrcoef(x, y)[0, 1])
    return Line(slope, float(y.mean() - slope * x.mean()), r**2)


def fit_contraction(clock: ArrayLike, sq_norm: ArrayLike) -> Contraction:
    """Least squares for g in A exp(-g t) + C, with A and C at least 0.

    A norm that does not fall has rate 0 and R² 0: the best such curve is then its mean.
    """
    t, v = np.asarray(clock, float), np.asarray(sq_norm, float)
    if len(t) < 4 or not np.isfinite(v).all() or np.ptp(t) == 0:
        return Contraction(math.nan, math.nan)
    if np.ptp(v) == 0:
        return Contraction(0.0, 0.0)
    span = float(np.ptp(t))
    t, v = (t - t[0]) / span, v / v.max()

    # For a given g the rest is linear, which leaves a search in one variable and no first guess.
    grid = np.linspace(math.log(1e-4), math.log(1e3), 71)
    for _ in range(8):  # each round is ten times as fine
        errors = _squared_errors(np.exp(-np.exp(grid)[:, None] * t), v)
        best = float(grid[errors.argmin()])
        grid = best + (grid[1] - grid[0]) * np.linspace(-1, 1, 21)
    r2 = 1 - float(errors.min()) / float(np.var(v) * len(v))
    return Contraction(math.exp(best) / span, r2) if r2 > 1e-9 else Contraction(0.0, 0.0)


def _squared_errors(shapes: np.ndarray, v: np.ndarray) -> np.ndarray:
    """For each row of `shapes`, the least squared error of A shape + C with A and C at least 0."""
    means = shapes.mean(1)
    centred = shapes - means[:, None]
    height = np.maximum((centred * (v - v.mean())).sum(1) / np.square(centred).sum(1), 0)
    floor = v.mean() - height * means
    height = np.where(floor < 0, (shapes * v).sum(1) / np.square(shapes).sum(1), height)
    fitted = height[:, None] * shapes + np.maximum(floor, 0)[:, None]
    return np.asarray(np.square(fitted - v).sum(1))


def fit_exponent(x: ArrayLike, y: ArrayLike, censored: ArrayLike) -> Exponent:
    """b in y = a x^b, with its 95% interval. A `censored` y is only a lower bound.

    Maximum likelihood with normal errors in log y (a Tobit fit). The interval has the usual
    small-sample correction, so with nothing censored it is the least-squares one.
    """
    x, y, bound = np.asarray(x, float), np.asarray(y, float), np.asarray(censored, bool)
    usable = (x > 0) & (y > 0)
    u, v, bound = np.log(x[usable]), np.log(y[usable]), bound[usable]
    events = int((~bound).sum())
    if events < 3 or np.ptp(u[~bound]) == 0:
        return Exponent(math.nan, math.nan, math.nan)
    slope, intercept = np.polyfit(u[~bound], v[~bound], 1)
    residuals = v - intercept - slope * u
    spread = math.sqrt(np.mean(np.where(bound, np.maximum(residuals, 0), residuals) ** 2))
    if spread < 1e-6:
        return Exponent(float(slope), float(slope), float(slope))

    # Olsen's parameters, (intercept, slope, 1) / sigma, make the likelihood concave. They are
    # taken from the first line and in units of its spread, which keeps them near (0, 0, 1).
    design = np.stack([-np.ones_like(u), u.mean() - u, residuals / spread], axis=1)

    def cost(theta: np.ndarray) -> tuple[float, np.ndarray]:
        z = design @ theta
        terms = np.where(bound, scipy.special.log_ndtr(-z), _log_density(z) + math.log(theta[2]))
        gradient = design.T @ np.where(bound, _hazard(z), z) - [0, 0, events / theta[2]]
        return -float(terms.sum()), gradient

    limits = [(None, None), (None, None), (1e-9, None)]
    theta = scipy.optimize.minimize(cost, [0.0, 0.0, 1.0], jac=True, bounds=limits, tol=1e-14).x
    z = design @ theta
    curvature = np.where(bound, _hazard(z) * (_hazard(z) - z), 1.0)
    information = (design.T * curvature) @ design + np.diag([0, 0, events / theta[2] ** 2])
    slope_gradient = spread * np.array([0, 1 / theta[2], -theta[1] / theta[2] ** 2])
    variance = slope_gradient @ np.linalg.solve(information, slope_gradient) * events / (events - 2)
    value = float(slope + spread * theta[1] / theta[2])
    margin = float(scipy.special.stdtrit(events - 2, 0.975) * math.sqrt(variance))
    return Exponent(value, value - margin, value + margin)


def _hazard(z: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(_log_density(z) - scipy.special.log_ndtr(-z)))


def _log_density(z: np.ndarray) -> np.ndarray:
    return np.asarray(-(z**2 + math.log(2 * math.pi)) / 2)
