"""One style for every figure of the report, and the kinds of plot that sections share."""

import multiprocessing
import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from cycler import cycler
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator
from matplotlib.transforms import Bbox

from nhtlib.core.console import OURS, PALETTE, label
from nhtlib.core.project import STAGE_VARIABLE

WIDTH = 9.0  # inches


def use_style() -> None:
    """Start from Matplotlib's defaults, so that a user's own settings cannot change the bytes."""
    mpl.rcdefaults()
    ink = "0.15"
    mpl.rc("font", family="DejaVu Sans", size=9.6)
    mpl.rc("text", color=ink)
    mpl.rc("axes", axisbelow=True, edgecolor=ink, labelcolor=ink, linewidth=1, titlesize=9.6)
    mpl.rc("axes", prop_cycle=cycler(color=PALETTE), titlelocation="left")
    mpl.rc("axes.spines", right=False, top=False)
    for axis in ("xtick", "ytick"):
        sizes = {"major.size": 4.8, "major.width": 1, "minor.size": 3.2, "minor.width": 0.8}
        mpl.rc(axis, color=ink, labelsize=8.8, **sizes)
    mpl.rc("lines", linewidth=1.2, markersize=4.8, solid_capstyle="round")
    mpl.rc("patch", edgecolor="white", force_edgecolor=True, linewidth=0.8)
    mpl.rc("legend", fontsize=8.8, frameon=False)
    mpl.rc("grid", color="0.8")
    mpl.rc("pdf", fonttype=42)
    mpl.rc("savefig", dpi=130)


def panels(columns: int, rows: int = 1) -> tuple[Figure, list[Axes]]:
    """A page-wide figure and its axes, row by row. Show it with `Section.figure`."""
    figure = Figure(figsize=(WIDTH, 0.4 + 2.9 * rows), layout="constrained")
    every = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axes in every:
        axes.locator_params(axis="x", nbins=max(2, 12 // columns))  # steps have long labels
    return figure, every


def save(figure: Figure, png: Path, pdf: Path) -> None:
    """Lay the figure out once for both files, where `savefig` would draw it twice for each."""
    if layout := figure.get_layout_engine():
        layout.execute(figure)
    figure.set_layout_engine(None)
    draw_pdf = partial(figure.savefig, pdf, metadata={"CreationDate": None})
    helper = None
    if STAGE_VARIABLE in os.environ and sys.platform == "linux":  # a stage has a core to spare
        for name in ("matplotlib.backends.backend_pdf", "fontTools.subset"):
            import_module(name)  # once, and not in each helper
        (helper := multiprocessing.get_context("fork").Process(target=draw_pdf)).start()
    figure.savefig(png, metadata={"Software": None})
    if helper:
        helper.join()
    if helper is None or helper.exitcode:
        draw_pdf()
    figure.set_layout_engine(layout)


def panel_boxes(figure: Figure) -> str:
    """Where a saved figure's parts lie in its PNG, so that a narrow screen can stack them.

    Each is "left top width height": the entries of any key, and then the panels.
    """
    if not figure.get_layout_engine() or not 1 < len(figure.axes) <= 8:
        return ""
    parts: list[Sequence[Artist | None]] = []
    parts += [[text] for text in figure.texts if text.get_text() != figure.get_supxlabel()]
    for key in figure.legends:
        # Drawing a key puts its entries in their places.
        key.draw(RendererAgg(1, 1, figure.dpi))  # type: ignore[no-untyped-call]
        parts += [[key.get_title()], *zip(key.legend_handles, key.texts, strict=True)]
    boxes, scale = [], mpl.rcParams["savefig.dpi"] / figure.dpi
    for artists in [*parts, *([axes] for axes in figure.axes)]:
        shown = (each for each in artists if each and each.get_visible())
        if found := [box for each in shown if (box := each.get_tightbbox())]:
            box = Bbox.union(found).padded(2)
            sides = box.x0, figure.bbox.height - box.y1, box.width, box.height
            boxes.append(" ".join(str(round(scale * side)) for side in sides))
    return ";".join(boxes)


def label_log_axes(figure: Figure) -> None:
    """Plain numbers on logarithmic axes, and enough of them where the range is short."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if axis.get_scale() == "log":
            low, high = axis.get_view_interval()
            crowded = 15 if axis.axis_name == "x" else 100  # labels are wider than they are tall
            ticks = [1, 2, 5] if high > 5 * low else [1, 1.2, 1.5, 2, 3, 4, 6, 8]
            if high > crowded * low:
                ticks = [1] if high > 100 * low else [1, 3]
            axis.set_major_locator(LogLocator(subs=ticks, numticks=12))
            axis.set_major_formatter("{x:,g}")
            axis.set_minor_locator(NullLocator())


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
    import seaborn as sns  # here, because it takes a second

    names = {"xticklabels": shares.columns, "yticklabels": shares.index}
    ticks: dict[str, Any] = {axis: list(map(label, values)) for axis, values in names.items()}
    style = {"vmin": 0, "vmax": 1, "cmap": "viridis", "annot": True, "fmt": ".0%", "cbar": False}
    sns.heatmap(shares.to_numpy(float), ax=axes, **style | colours, **ticks)
    axes.tick_params(labelrotation=0, length=0)


def _lines(
    axes: Axes, runs: pd.DataFrame, curves: pd.DataFrame, y: str, by: str, colours: dict[Any, Any]
) -> dict[str, Line2D]:
    """Draw the runs of each value in `colours`, and return one line of each for a key."""
    key, rows = {}, curves.groupby("run").indices
    steps, values = curves["step"].to_numpy(), curves[y].to_numpy()
    for number, (value, colour) in enumerate(colours.items()):
        # The first go on top: they are the baseline, or the weak decay that is least noisy.
        style = {"color": colour, "linewidth": 1, "zorder": 2 - number / len(colours)}
        for run in runs.loc[runs[by] == value, "run"]:
            own = rows.get(run, [])
            (key[label(value)],) = axes.plot(steps[own], values[own], **style)
    axes.set_xlabel("step")
    return key
