"""How much an accuracy owes to the examples that it was measured on: a paired bootstrap."""

from typing import NamedTuple

import numpy as np
import pandas as pd

_DRAWS, _AT_A_TIME = 2000, 50


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def worst_group_draws(predictions: pd.DataFrame) -> pd.DataFrame:
    """Each run's worst-group accuracy: row 0 on the examples as they are, then on 2,000 resamples.

    `predictions` is from `Results.predictions`. Examples are drawn within their groups, and every
    run is scored on the same draws, so the difference of two columns is paired.
    """
    random = np.random.RandomState(0)  # which NumPy has frozen
    worst = np.ones((1 + _DRAWS, predictions.shape[1]))
    for _, own in predictions.groupby("group"):
        right = own.eq(own.index.get_level_values("label"), axis=0).to_numpy(np.float32)
        sums, count = [right.sum(0, keepdims=True)], len(right)
        for _ in range(_DRAWS // _AT_A_TIME):
            drawn = random.randint(count, size=(_AT_A_TIME, count))
            times = np.array([np.bincount(each, minlength=count) for each in drawn], np.float32)
            sums.append(times @ right)  # whole numbers, so the same on every machine
        worst = np.minimum(worst, np.concatenate(sums, dtype=float) / count)
    return pd.DataFrame(worst, columns=predictions.columns)


def interval(draws: pd.Series, level: float = 0.95) -> Interval:
    """The value and percentile interval of anything computed, row by row, from those draws."""
    low, high = np.quantile(draws.iloc[1:], [(1 - level) / 2, (1 + level) / 2])
    return Interval(*(round(float(x), 12) + 0.0 for x in (draws.iloc[0], low, high)))
