"""How far a difference lies outside the spread of the seeds, in standard errors: its *margin*.

A margin is positive if its comparison holds. So the margin of "all of these" is their smallest,
and that of "any of these" their largest. It is NaN where the spread is unknown.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from nhtlib.analysis.fits import spearman


def means(
    runs: pd.DataFrame, column: str, by: str | list[str], repeats: pd.DataFrame | None = None
) -> pd.DataFrame:
    """The `mean` of `column` at each setting of `by`, and its standard `error`.

    A setting with one run borrows the spread of the nearest that has several, among `runs` and
    `repeats`. Near means few places apart in each field's sorted values; a tie goes to the wider.
    """
    table = runs.dropna(subset=column).groupby(by)[column].agg(["mean", "std", "count"])
    spreads = table["std"]
    if repeats is not None:
        spreads = spreads.combine_first(repeats.drop_duplicates("run").groupby(by)[column].std())
    places = spreads.index.to_frame().rank(method="dense").set_axis(spreads.index)
    lenders = spreads.dropna().sort_values(ascending=False)
    for setting in table.index[table["count"] == 1] if len(lenders) else []:
        distance = (places.loc[lenders.index] - places.loc[setting]).abs().sum(axis=1)
        table.loc[setting, "std"] = lenders[distance.idxmin()]
    return table.assign(error=table["std"] / table["count"] ** 0.5)[["mean", "error"]]


def jackknife(
    runs: pd.DataFrame, statistic: Callable[[pd.DataFrame], float], over: str = "seed"
) -> pd.Series:
    """Any `statistic` as a `mean`, with its `error` from leaving out each value of `over`."""
    values = runs[over].unique()
    without = [statistic(runs[runs[over] != value]) for value in values if len(values) > 1]
    return pd.Series({"mean": statistic(runs), "error": jackknife_error(without)})


def jackknife_error(without: list[float]) -> float:
    """A statistic's standard error, from its value `without` each part of the data."""
    return math.sqrt((len(without) - 1) * np.var(without)) if without else math.nan


def above(first: Any, second: Any, by: float = 0) -> Any:
    """The margin of `first` > `second` + `by`. Each is a number, or rows that `means` gave."""
    (a, a_error), (b, b_error) = (
        (np.asarray(x["mean"], float), np.asarray(x["error"], float))
        if isinstance(x, pd.Series | pd.DataFrame)
        else (np.asarray(x, float), 0)
        for x in (first, second)
    )
    gap, error = np.round(a - b - by, 12), np.hypot(a_error, b_error)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((gap == 0) & (error == 0), -np.inf, gap / error)[()]


def falling(table: pd.DataFrame) -> float:
    """The margin of each mean being above the next."""
    return float(np.min(above(table.iloc[:-1], table.iloc[1:])))


def ranked(table: pd.DataFrame, least: float) -> float:
    """The margin of the means' rank correlation with their order being `least` or more.

    With a negative `least`, of its being that or less. The closest pairs are turned round, one
    size of margin after another, until the answer changes.
    """
    pairs = np.sign(least) * np.array([above(row, table) for _, row in table.iterrows()])
    if np.isnan(pairs).any():
        return math.nan
    places = np.arange(len(table))
    wins = np.sign(least) * np.subtract.outer(*[table["mean"].to_numpy()] * 2) > 0
    holds = spearman(places, wins.sum(1)) >= abs(least)
    turned = np.less.outer(places, places) if holds else np.greater.outer(places, places)
    for margin in np.unique(abs(pairs)):
        ranks = np.where(abs(pairs) <= margin, turned, wins).sum(1)
        if (spearman(places, ranks) >= abs(least)) != holds:
            break
    return float(margin if holds else -margin)
