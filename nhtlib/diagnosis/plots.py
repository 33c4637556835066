"""The pictures of `diagnose` and of the monitor. They leave Matplotlib's settings alone."""

import io
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from nhtlib.core.console import PALETTE, label
from nhtlib.diagnosis.norms import named_layers, thinned

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEW = 30  # points, which get a mark each
Lines = Mapping[str, pd.Series]  # by step


def draw(panels: Mapping[str, Lines], unit: str = "step") -> "Figure":
    """Draw a panel for each title. A line whose name starts with "\\0" is grey, with no label."""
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
                (line,) = axes.plot(y.index, y, linewidth=1.2, marker="." * (len(y) < _FEW))
                key[label(name if len(name) < 36 else f"…{name[-34:]}")] = line
        axes.set(xlabel=unit, ylabel=title)
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.locator_params(axis="x", nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
        if key:
            axes.legend(key.values(), key, frameon=False, fontsize="small")
        else:
            axes.text(0.5, 0.5, "not logged", ha="center", transform=axes.transAxes)
    return figure


def draw_findings(curve: pd.DataFrame, null: pd.Series | None, found: dict[str, Any]) -> "Figure":
    """Draw a run's `curve`, with what was `found` in it, as `Diagnosis.to_dict` has that."""
    curve, layers = curve.set_index("step").replace(float("inf"), float("nan")), found["layers"]
    norms = {"measured": curve["sq_norm"]} | ({} if null is None else {"schedule alone": null})
    accuracies = {"training": curve["train_acc"], "held-out": curve["val_acc"]}
    panels = {"Squared norm, V": norms, "Accuracy": accuracies}
    if len(layers) > 1:
        named = named_layers(list(layers))
        panels["A layer's V, over its first"] = {
            "\0" * (name not in named) + name: curve[f"sq_norm/{name}"] / layer["v_first"]
            for name, layer in layers.items()
            if layer["v_first"]
        }
    norm, axes, *_ = (figure := draw(panels, found["unit"])).axes
    if found["norm_shape"] == "flat" and (peak := curve["sq_norm"].max()):
        norm.set_ylim(0.9 * peak, 1.05 * peak)  # or any drift would fill the panel
    axes.set(ylim=(-0.03, 1.03))
    for name, style in (("fit", ":"), ("transition", "--")):
        if found[f"t_{name}"] is not None:
            axes.axvline(found[f"t_{name}"], color="0.3", linestyle=style, linewidth=1, label=name)
    if span := found["forecast"]:
        axes.axvspan(span["low"], span["high"], color="0.9", label="forecast, 80%")
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return figure


def png(figure: "Figure") -> bytes:
    figure.savefig(content := io.BytesIO(), format="png", dpi=100)
    return content.getvalue()
