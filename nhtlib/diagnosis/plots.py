"""The pictures of `diagnose` and of the monitor. They leave Matplotlib's settings alone."""

import io
from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from nhtlib.core.console import PALETTE, label
from nhtlib.diagnosis.norms import thinned

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEW = 30  # points, which get a mark each
Lines = Mapping[str, pd.Series]  # by step


def draw(panels: Mapping[str, Lines], unit: str = "step") -> "Figure":
    """A panel for each title. A line whose name is not wanted in the legend starts with "\\0"."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.3 * len(panels), 3.4), layout="constrained")
    every = figure.subplots(1, len(panels), sharex=True)
    for axes, (title, lines) in zip(every, panels.items(), strict=True):
        axes.set_prop_cycle(color=PALETTE)
        key = {}
        for name, values in lines.items():
            if len(y := thinned(values.dropna())) and name.startswith("\0"):
                axes.plot(y.index, y, linewidth=0.7, color="0.8", zorder=1)
            elif len(y):
                style = {"linewidth": 1.2, "marker": "." if len(y) < _FEW else ""}
                key[label(name if len(name) < 36 else f"…{name[-34:]}")] = axes.plot(
                    y.index, y, **style
                )[0]
        axes.set(xlabel=unit, ylabel=title)
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.locator_params(axis="x", nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
        if key:
            axes.legend(key.values(), key, frameon=False, fontsize="small")
        else:
            axes.text(0.5, 0.5, "not logged", ha="center", transform=axes.transAxes)
    return figure


def png(figure: "Figure") -> bytes:
    figure.savefig(content := io.BytesIO(), format="png", dpi=100)
    return content.getvalue()
