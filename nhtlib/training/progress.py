"""What a user sees of a sweep: which runs will train, their curves, and the time left."""

import base64
import io
import time
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from nhtlib.core.console import (
    LOG_SECONDS,
    PALETTE,
    in_notebook,
    in_terminal,
    label,
    progress_bar,
    say,
)
from nhtlib.core.errors import NhtError
from nhtlib.training.compute import Compute
from nhtlib.training.plan import listing, to_do
from nhtlib.training.store import Run
from nhtlib.training.timing import step_seconds

ASK_SECONDS = 3600
_ELSEWHERE = "This machine's CPU would take about {}. The runs go to a GPU or a cluster instead."
_SOONER = " A run that generalises stops sooner."
_BRIEF_STEPS, _BRIEF_FLOPS = 5000, 1e11  # a sweep within both is not worth timing first
_MOST_TO_START = 20  # seconds
_WATCHED_SECONDS = 3  # of training, after which its own speed gives the time left
_CNN, _MOST_CORES = "simple_cnn", 4  # it is sure to keep so many busy, at full size


class Progress:
    """Shows progress as curves in a notebook, a bar in a terminal, and lines in a log."""

    def __init__(self, runs: list[Run], labels: dict[str, str]) -> None:
        self.labels, self._step = labels, {run: run.saved_step() for run in runs}
        self._cost = {run: run.spec.step_flops() for run in runs}  # of a step, in any one unit
        self._ended: dict[Run, bool] = {}  # and whether each is in the store
        self._first: tuple[float, float] | None = None  # the time and the work done, once it moves
        self._began = self._shown_at = self._logged_at = time.monotonic()
        self._bar: tqdm | None = None
        self._curves = LiveCurves(labels)

    def announce(self, compute: Compute, on_this_cpu: bool) -> None:
        """List the runs with their time. In a notebook, ask before a long wait."""
        say(listing([to_do(self.labels[r.key], r.spec.steps, n) for r, n in self._step.items()]))
        steps = {run: run.spec.steps - step for run, step in self._step.items()}
        if sum(steps.values()) <= _BRIEF_STEPS and self._work()[1] <= _BRIEF_FLOPS:
            return
        began = time.monotonic()
        try:
            self._cost = step_seconds(list(steps), "perf_counter")
        except NhtError:  # a run that cannot take a step will say why itself
            return
        cores = compute.usable_cores()
        at_once = min(len(steps), compute.workers or cores, cores)
        spare = min(_MOST_CORES, cores / at_once)  # only a full-size CNN has slices to spread
        wide = [run for run in steps if run.full_size and run.spec.fields["model"] == _CNN]
        each = [n * self._cost[run] / (spare if run in wide else 1) for run, n in steps.items()]
        starting = min(time.monotonic() - began, _MOST_TO_START)  # a worker starts as that did
        wait = in_words(seconds := starting + max(sum(each) / at_once, *each))
        said = f"This will take about {wait}." if on_this_cpu else _ELSEWHERE.format(wait)
        early = any("stop_after" in run.spec.fields for run in steps)
        say(said + (_SOONER if early else ""))
        if seconds > ASK_SECONDS and in_notebook() and not _agrees_to(wait):
            raise NhtError("nothing was trained. Ask for fewer or smaller runs, or answer y.")

    def finish(self, run: Run, stored: bool) -> None:
        self._ended[run] = stored
        if stored:
            self._step[run] = run.read_record()["curves"]["step"][-1]

    def show(self, training: list[Run], last: bool = False) -> None:
        """Bring the display up to date, once a second at most unless this is the `last` time."""
        if (now := time.monotonic()) < self._shown_at + 1 and not last:
            return
        self._shown_at, before = now, self._work()[0]
        for run in training:
            self._step[run] = run.read_live().get("step", self._step[run])
        done, left = self._work()
        self._first = self._first or ((now, done) if done > before else None)
        share, gone = done / (done + left) if left else 1, tqdm.format_interval(now - self._began)
        text = f"{sum(self._ended.values())}/{len(self._step)} runs {share:.0%}, {gone} gone"
        since, done_then = self._first or (now, done)
        if left and done > done_then and now - since >= _WATCHED_SECONDS and not last:
            text += f", about {in_words(left * (now - since) / (done - done_then))} left"
        if in_notebook():
            self._curves.show(share, text, training)
        elif in_terminal():
            self._bar = self._bar or progress_bar(total=1, bar_format="|{bar:20}| {desc}")
            self._bar.n = share
            self._bar.set_description_str(text)
        elif last or now >= self._logged_at + LOG_SECONDS:
            self._logged_at = now
            say(text)
        if last and self._bar:
            self._bar.close()

    def interrupted(self) -> "Interrupted":
        """Return what to raise after Ctrl-C, once the workers have stopped."""
        left = [run for run in self._step if run.record_state() != "intact"]
        steps = {self.labels[run.key]: run.saved_step() for run in left}
        saved = [f"{label}: saved at step {step:,}" for label, step in steps.items() if step]
        first = f"Interrupted with {len(left)} of {len(self._step)} to go. Run it again to go on."
        message = f"{first}\n{listing(saved)}".rstrip()
        if not in_notebook():
            say(message)
        return Interrupted(message)

    def _work(self) -> tuple[float, float]:
        """Return the cost of the steps that are done, resumed ones included, and of the rest."""
        going = [(run, step) for run, step in self._step.items() if run not in self._ended]
        left = sum((run.spec.steps - step) * self._cost[run] for run, step in going)
        return sum(step * self._cost[run] for run, step in self._step.items()), left


class Interrupted(KeyboardInterrupt):
    """The user stopped a sweep. The message says where its runs were saved."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]  # which IPython shows in place of a stack trace


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{5 + 5 * int(seconds // 5)} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:,.1f} hours"


def _agrees_to(wait: str) -> bool:
    with suppress(NotImplementedError):  # there is nobody to ask, as under nbconvert
        answer = input(f"Train for about {wait}? Type y and Enter to start: ")
        return answer.strip().lower() in ("y", "yes")
    return True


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
