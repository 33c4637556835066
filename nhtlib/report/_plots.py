"""The kinds of plot that sections share."""

from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from nhtlib._plotting import OURS, PALETTE, label


def draw_curves(
    axes: Axes, runs: pd.DataFrame, curves: pd.DataFrame, y: str, by: str, legend: str = ""
) -> None:
    """One line of `y` against the step for each run, coloured from dark to light as `by` rises.

    With `legend`, the colours get a key of that title at the figure's right.
    """
    values = sorted(runs[by].dropna().unique())
    colours = mpl.colormaps["viridis"](np.linspace(0, 0.92, len(values)))
    key = _lines(axes, runs, curves, y, by, dict(zip(values, colours, strict=True)))
    if legend:
        axes.figure.legend(key.values(), key.keys(), title=legend, loc="outside right upper")


def draw_groups(
    axes: Axes,
    runs: pd.DataFrame,
    curves: pd.DataFrame,
    y: str,
    by: str,
    task: str,
    legend: bool = False,
) -> None:
    """One line of `y` against the step for each run of `task`, with a colour for each name in `by`.

    The first name is black, and each keeps its colour from one task to the next.
    """
    colours = dict(zip(runs[by].unique(), cycle([PALETTE[-1], *PALETTE[:-1]])))
    key = _lines(axes, runs[runs["task"] == task], curves, y, by, colours)
    if legend:
        axes.figure.legend(key.values(), key.keys(), loc="outside right upper")


def draw_seeds(axes: Axes, runs: pd.DataFrame, x: str, y: str, **line: Any) -> None:
    """A dot for each run's `y` against `x`, and a line through the means."""
    line = {"color": OURS, "label": "ours"} | line
    means = runs.groupby(x)[y].mean()
    axes.plot(means.index, means, **line)
    axes.scatter(runs[x], runs[y], s=18, color=line["color"], alpha=0.7, linewidths=0, zorder=3)


def draw_table(axes: Axes, shares: pd.DataFrame, **colours: Any) -> None:
    """Shares as coloured cells, each with its percentage. A NaN is left blank.

    `colours` may give seaborn's `cmap`, `vmin` and `vmax`. The scale is from 0 to 1 by default.
    """
    names = {"xticklabels": shares.columns, "yticklabels": shares.index}
    ticks: dict[str, Any] = {axis: list(map(label, values)) for axis, values in names.items()}
    style = {"vmin": 0, "vmax": 1, "cmap": "viridis", "annot": True, "fmt": ".0%", "cbar": False}
    sns.heatmap(shares.to_numpy(float), ax=axes, **style | colours, **ticks)
    axes.tick_params(labelrotation=0, length=0)


def _lines(
    axes: Axes, runs: pd.DataFrame, curves: pd.DataFrame, y: str, by: str, colours: dict[Any, Any]
) -> dict[str, Line2D]:
    """Draw the runs of each value in `colours`, and return one line of each for a key."""
    key = {}
    for number, (value, colour) in enumerate(colours.items()):
        # The first go on top: they are the baseline, or the weak decay that is least noisy.
        style = {"color": colour, "linewidth": 1, "zorder": 2 - number / len(colours)}
        for run in runs.loc[runs[by] == value, "run"]:
            curve = curves[curves["run"] == run]
            (key[label(value)],) = axes.plot(curve["step"], curve[y], **style)
    axes.set_xlabel("step")
    return key
