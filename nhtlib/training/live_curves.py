"""A sweep as a notebook shows it. Only a notebook's kernel imports this."""

import base64
import io
import time
from contextlib import suppress
from itertools import cycle

from IPython.core.error import StdinNotImplementedError
from IPython.display import display
from matplotlib.figure import Figure

from nhtlib.core.console import PALETTE, label, scroll_here
from nhtlib.core.errors import NhtError
from nhtlib.training.store import Run

_DRAW_SECONDS = 3  # drawing takes a core from the workers
_HELD_OUT = ("clean_acc", "conflict_acc", "val_worst_acc", "val_acc", "test_acc")


def confirm(question: str) -> None:
    """Raise unless the user agrees. A notebook that is run with nobody to ask goes on."""
    with suppress(StdinNotImplementedError):
        if input(f"{question} Type y and Enter to start: ").strip().lower() not in ("y", "yes"):
            raise NhtError("nothing was trained. Ask for fewer or smaller runs, or answer y.")


class Curves:
    """A progress bar over the curves of the runs that are training, redrawn in place."""

    def __init__(self, labels: dict[str, str]) -> None:
        self._labels, self._picture, self._draw_at = labels, "", 0.0
        self._curves: dict[Run, dict[str, list[float]]] = {}
        scroll_here()
        self._output = display({"text/plain": ""}, raw=True, display_id=True)

    def show(self, share: float, text: str, training: list[Run]) -> None:
        if time.monotonic() >= self._draw_at:
            found = {
                run: run.read_live().get("curves") or self._curves.get(run) for run in training
            }
            curves = {run: curve for run, curve in found.items() if curve}
            if curves and curves != self._curves:
                self._curves, self._draw_at = curves, time.monotonic() + _DRAW_SECONDS
                self._picture = self._draw()
        self._update(share, text, self._picture)

    def close(self, share: float, text: str) -> None:
        self._update(share, text, self._picture if share < 1 else "")

    def _update(self, share: float, text: str, picture: str) -> None:
        page = f'<p><progress value="{share:.3f}"></progress> {text}</p>{picture}'
        self._output.update({"text/html": page, "text/plain": text}, raw=True)

    def _draw(self) -> str:
        figure = Figure(figsize=(9, 2.4), dpi=100, layout="constrained")
        every = figure.subplots(1, 3, sharex=True)
        shown = list(self._curves.items())[: len(PALETTE)]
        held_out = []
        for (run, curve), colour in zip(shown, cycle(PALETTE)):
            held_out.append(next((name for name in _HELD_OUT if name in curve), "batch_acc"))
            for axes, name in zip(every, ("train_acc", held_out[-1], "sq_norm"), strict=True):
                axes.plot(curve["step"], curve[name], ".-", color=colour, ms=2, linewidth=1)
            every[0].lines[-1].set_label(label(self._labels[run.key].partition(" ")[2]))
        titles = ("train_acc", ", ".join(dict.fromkeys(held_out)), "V, the squared norm")
        for axes, title in zip(every, titles, strict=True):
            axes.set(title=title, xlabel="step", ylim=None if axes is every[2] else (-0.03, 1.03))
            axes.locator_params(axis="x", nbins=4)
        figure.set_figheight(2.4 + 0.2 * len(shown))
        figure.legend(loc="outside lower left", frameon=False)
        figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
        encoded = base64.b64encode(picture.getvalue()).decode()
        return f'<img alt="The curves so far" src="data:image/png;base64,{encoded}">'
