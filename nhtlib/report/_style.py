"""One style for every figure of the report."""

import matplotlib as mpl
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from nhtlib._plotting import PALETTE

WIDTH = 9.0  # inches


def use_style() -> None:
    """Start from Matplotlib's defaults, so that a user's own settings cannot change the bytes."""
    mpl.rcdefaults()
    sns.set_theme(context="paper", style="ticks", palette=PALETTE, font="DejaVu Sans")
    mpl.rcParams.update(
        {
            "axes.spines.right": False,
            "axes.spines.top": False,
            "axes.titlelocation": "left",
            "legend.frameon": False,
            "pdf.fonttype": 42,
            "savefig.dpi": 130,
        }
    )


def panels(columns: int, rows: int = 1) -> tuple[Figure, list[Axes]]:
    """A page-wide figure and its axes, row by row. Show it with `Section.figure`."""
    figure = Figure(figsize=(WIDTH, 0.4 + 2.9 * rows), layout="constrained")
    every = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axes in every:
        axes.locator_params(axis="x", nbins=max(2, 12 // columns))  # steps have long labels
    return figure, every


def label_log_axes(figure: Figure) -> None:
    """Plain numbers on logarithmic axes, and enough of them where the range is short."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if axis.get_scale() == "log":
            low, high = axis.get_view_interval()
            crowded = 15 if axis.axis_name == "x" else 100  # labels are wider than they are tall
            ticks = [1, 2, 5] if high > 5 * low else [1, 1.2, 1.5, 2, 3, 4, 6, 8]
            ticks = [1] if high > crowded * low else ticks
            axis.set_major_locator(LogLocator(subs=ticks, numticks=12))
            axis.set_major_formatter("{x:,g}")
            axis.set_minor_locator(NullLocator())
