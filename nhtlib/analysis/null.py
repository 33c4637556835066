"""The null curve: what V would do if every AdamW step went in a random direction."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


class Null(NamedTuple):
    sq_norm: np.ndarray
    size: float  # d, given or fitted
    r2: float  # against the measured V; negative where the mean would do better


def null_curve(curve: pd.DataFrame, summed_decay: ArrayLike, size: float | None = None) -> Null:
    """Compute V ← (1 − lr λ)² V + lr² d at each `step` of `curve`, from its first `sq_norm` on.

    `summed_decay` is the sum of lr λ up to each row. d is `size`: the parameter count, or if None
    the least-squares value, which leaves the null free in height but not in shape. Between two rows
    the rate is taken as constant.
    """
    measured = curve["sq_norm"].to_numpy(float)
    steps = np.diff(curve["step"].to_numpy(float))
    rates = np.diff(curve["summed_lr"].to_numpy(float)) / steps
    factors = (1 - np.diff(np.asarray(summed_decay, float)) / steps) ** 2
    kept = factors**steps
    # A geometric series, whose sum with no decay is its length.
    added = rates**2 * np.divide(1 - kept, 1 - factors, out=steps.copy(), where=factors != 1)
    per_parameter = [0.0]
    for keep, add in zip(kept.tolist(), added.tolist(), strict=True):
        per_parameter.append(per_parameter[-1] * keep + add)
    start, unit = measured[0] * np.cumprod([1, *kept]), np.array(per_parameter)
    if size is None:
        size = max(0.0, float(unit @ (measured - start) / (unit @ unit))) if unit.any() else 0.0
    null = start + size * unit
    r2 = 1 - np.mean((measured - null) ** 2) / measured.var() if np.ptp(measured) else np.nan
    return Null(null, size, float(r2))
