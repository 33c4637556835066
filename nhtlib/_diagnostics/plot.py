"""The picture of one run, for `diagnose` and for the monitor's live view."""

import io
from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from nhtlib._diagnostics.events import thinned
from nhtlib._plotting import PALETTE, label


def draw(norms: Mapping[str, pd.Series], metrics: Mapping[str, pd.Series]) -> Figure:
    """Two panels of series that are indexed by step. It leaves Matplotlib's settings alone."""
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for axes, group, title in zip(
        figure.subplots(1, 2, sharex=True),
        (norms, metrics),
        ("Squared norm, V", "Metrics"),
        strict=True,
    ):
        axes.set_prop_cycle(color=PALETTE)
        drawn = {label(name): thinned(y.dropna()) for name, y in group.items() if y.notna().any()}
        lines = [axes.plot(y.index, y, linewidth=1.2)[0] for y in drawn.values()]
        axes.set(xlabel="step", ylabel=title)
        axes.spines[["top", "right"]].set_visible(False)
        if lines:
            axes.legend(lines, drawn, frameon=False)
        else:
            axes.text(0.5, 0.5, "not logged", ha="center", transform=axes.transAxes)
    return figure


def png(figure: Figure) -> bytes:
    figure.savefig(content := io.BytesIO(), format="png", dpi=100)
    return content.getvalue()
