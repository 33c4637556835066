"""Draws the curves of the runs that are training, in a notebook."""

import base64
import io
import time
from typing import Any

from nhtlib.core.console import PALETTE, label
from nhtlib.training.store import Run

_DRAW_SECONDS = 3  # drawing takes a core from the workers
_HELD_OUT = ("clean_acc", "conflict_acc", "val_worst_acc", "val_acc", "test_acc")


class LiveCurves:
    """A progress bar over a figure, redrawn in place. Only `show` needs IPython and Matplotlib."""

    def __init__(self, labels: dict[str, str]) -> None:
        self._labels, self._picture, self._draw_at = labels, "", 0.0
        self._output: Any = None

    def show(self, share: float, text: str, training: list[Run]) -> None:
        from IPython.display import display

        if time.monotonic() >= self._draw_at:
            found = {run: run.read_live().get("curves") for run in training[: len(PALETTE)]}
            if curves := {run: curve for run, curve in found.items() if curve}:
                self._picture, self._draw_at = self._draw(curves), time.monotonic() + _DRAW_SECONDS
        page = f'<p><progress value="{share:.3f}"></progress> {text}</p>'
        page += self._picture if share < 1 else ""
        self._output = self._output or display({"text/plain": ""}, raw=True, display_id=True)
        self._output.update({"text/html": page, "text/plain": text}, raw=True)

    def _draw(self, curves: dict[Run, dict[str, list[float]]]) -> str:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(9, 2.4 + 0.2 * len(curves)), layout="constrained")
        every, held_out = figure.subplots(1, 3, sharex=True), []
        for (run, curve), colour in zip(curves.items(), PALETTE, strict=False):
            held_out.append(next((name for name in _HELD_OUT if name in curve), "batch_acc"))
            for axes, name in zip(every, ("train_acc", held_out[-1], "sq_norm"), strict=True):
                axes.plot(curve["step"], curve[name], ".-", color=colour, ms=2, linewidth=1)
            every[0].lines[-1].set_label(label(self._labels[run.key].partition(" ")[2]))
        titles = ("train_acc", ", ".join(dict.fromkeys(held_out)), "V, the squared norm")
        for axes, title in zip(every, titles, strict=True):
            axes.set(title=title, xlabel="step", ylim=None if axes is every[2] else (-0.03, 1.03))
            axes.locator_params(axis="x", nbins=4)
        figure.legend(loc="outside lower left", frameon=False)
        figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
        encoded = base64.b64encode(picture.getvalue()).decode()
        return f'<img alt="The curves so far" src="data:image/png;base64,{encoded}">'
