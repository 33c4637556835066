"""Curves that stay apart in grey: means with bands, and labels on the lines instead of a key."""

from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import scipy  # which loads each submodule at its first use
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from nhtlib.analysis.claims import also_varied
from nhtlib.core.console import OURS, PALETTE, label

_DASHES = ["-", (0, (4, 1.5)), (0, (1, 1.5)), (0, (5, 1.5, 1, 1.5))]
_SIZE, _SPACING = 8.4, 10.5  # of a label, and between two, in points
_BEHIND = {"boxstyle": "square,pad=0.05", "facecolor": "white", "alpha": 0.85, "linewidth": 0}
_TEXT: dict[str, Any] = {"size": _SIZE, "va": "center", "bbox": _BEHIND}
_End = tuple[Line2D, float, float]  # a line, and where it ends, as shares of the axes


def draw_means(axes: Axes, runs: pd.DataFrame, curves: pd.DataFrame, y: str, by: str) -> None:
    """For each value of `by`, draw the mean of `y` against the step, in a band of all its runs.

    The mean stops with the first of its runs, and the others go on as thin lines. Numbers run from
    dark to light. Names keep their order, or a categorical column's. Follow it with `label_lines`.
    """
    column = runs[by].dropna()
    if pd.api.types.is_numeric_dtype(column):
        values = sorted(column.unique())
        colours = list(mpl.colormaps["viridis"](np.linspace(0, 0.8, len(values))))
    else:
        values = list(column.cat.categories if column.dtype == "category" else column.unique())
        colours = [PALETTE[-1], *PALETTE[:-1]]
    curves = curves.loc[curves["run"].isin(runs["run"]), ["run", "step", y]].dropna()
    for value, colour, dashes in zip(values, cycle(colours), cycle(_DASHES)):
        own = curves[curves["run"].isin(runs.loc[runs[by] == value, "run"])]
        if own.empty:
            continue
        table = own.pivot_table(y, "step", "run").interpolate("index", limit_area="inside")
        shared = table.dropna()
        axes.plot(shared.mean(axis=1), color=colour, linestyle=dashes, label=label(value))
        band = shared.index, shared.min(axis=1), shared.max(axis=1)
        axes.fill_between(*band, color=colour, alpha=0.13, linewidth=0)
        if len(rest := table[table.index >= shared.index.max()]) > 1:
            axes.plot(rest.index, rest.to_numpy(), color=colour, linewidth=0.4, alpha=0.6)
    axes.set_xlabel("step")
    _name_pooled(axes, runs, by)


def draw_seeds(axes: Axes, runs: pd.DataFrame, x: str, y: str, **line: Any) -> None:
    """Draw a dot for each run's `y` against `x`, and a line through the means."""
    line = {"color": OURS, "label": "ours"} | line
    means = runs.groupby(x)[y].mean()
    axes.plot(means.index, means, **line)
    axes.scatter(runs[x], runs[y], s=18, color=line["color"], alpha=0.7, linewidths=0, zorder=3)
    _name_pooled(axes, runs, x)


def _name_pooled(axes: Axes, runs: pd.DataFrame, by: str) -> None:
    """Say in the plot which settings, besides the seed, its means are taken over."""
    words = "means over " + ", ".join(pooled := also_varied(runs, [by]))
    if pooled and words not in [text.get_text() for text in axes.texts]:
        axes.text(0.02, 0.95, words, transform=axes.transAxes, weight="bold", zorder=9, **_TEXT)


def label_lines(axes: Axes, title: str = "", at: float | None = None) -> None:
    """Write each line's label at its end. Call it in place of `legend`, once the scales are set.

    `title` stands above the labels. A line that rises through the value `at` is labelled there.
    """
    axes.get_xlim(), axes.get_ylim()  # which settles the limits
    to_axes = axes.transData + axes.transAxes.inverted()
    early: list[_End] = []
    late: list[_End] = []
    inside = 0
    for line in (line for line in axes.lines if not str(line.get_label()).startswith("_")):
        points = np.asarray(line.get_xydata(), float)
        if not len(points := points[np.isfinite(points).all(axis=1)]):
            continue
        if at is not None and points[0, 1] < at <= points[:, 1].max():
            level = at + 0.1 * (inside % 3 - 1) * np.ptp(points[:, 1])  # so that neighbours miss
            level = min(level, points[:, 1].max())
            step = points[np.argmax(points[:, 1] >= level), 0]
            axes.text(step, level, str(line.get_label()), ha="center", **_TEXT)
            inside += 1
        else:
            x, y = to_axes.transform(points[-1]).clip(0, 1)
            (early if x < 0.85 else late).append((line, x, y))
    _label_ends(axes, early, None)
    _label_ends(axes, late, 1.02)
    if title:
        axes.text(1.02, 1.03, title, transform=axes.transAxes, size=_SIZE, weight="bold")


def _label_ends(axes: Axes, ends: list[_End], margin: float | None) -> None:
    """Write labels at the `margin`, or else beside their lines, moved apart only as needed."""
    if not ends:
        return
    ends = sorted(ends, key=lambda end: end[2])
    texts = [str(line.get_label()) for line, _, _ in ends]
    height = axes.get_position().height * axes.figure.bbox.height * 72 / axes.figure.dpi
    tall = np.array([1 + text.count("\n") for text in texts]) * _SPACING / height
    offsets = np.r_[0, np.cumsum((tall[1:] + tall[:-1]) / 2)]
    offsets /= max(1, offsets[-1] / 0.94)
    packed = scipy.optimize.isotonic_regression([y for _, _, y in ends] - offsets).x
    heights = packed.clip(0.03, 0.97 - offsets[-1]) + offsets
    for (line, x, y), text, level in zip(ends, texts, heights, strict=True):
        leader: dict[str, Any] = {"arrowstyle": "-", "color": line.get_color(), "linewidth": 0.5}
        leader |= {"shrinkA": 0, "shrinkB": 2, "relpos": (0, 0.5), "patchA": None}
        place = margin or x + 0.05, level
        axes.annotate(text, (x, y), place, xycoords="axes fraction", arrowprops=leader, **_TEXT)
