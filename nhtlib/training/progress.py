"""What a user sees of a sweep: which runs will train, the time left, and where they stopped."""

import time
from contextlib import suppress
from typing import Protocol

from tqdm import tqdm

from nhtlib.core.console import LOG_SECONDS, in_notebook, in_terminal, progress_bar, say
from nhtlib.core.errors import NhtError
from nhtlib.training.compute import Compute
from nhtlib.training.estimate import likely_ends
from nhtlib.training.store import Run
from nhtlib.training.timing import core_seconds

ASK_SECONDS = 3600
_LISTED = 10
_BRIEF_STEPS, _BRIEF_FLOPS = 5000, 1e11  # a sweep within both is not worth timing first
_GUESSED_FLOPS = 2e10  # a core's, for a run that was not timed
_WATCHED_SECONDS = 3  # of training, after which its own speed counts
_MOST_CORES = 4  # that a full-size CNN is sure to keep busy


class View(Protocol):
    def show(self, share: float, text: str, training: list[Run]) -> None: ...

    def close(self, share: float, text: str) -> None: ...


class Progress:
    """The time left comes from steps timed beforehand, and then from the runs' own speed."""

    def __init__(
        self, runs: list[Run], labels: dict[str, str], compute: Compute, on_this_cpu: bool
    ) -> None:
        self._labels, self._on_this_cpu = labels, on_this_cpu
        self._cores = compute.usable_cores()
        self._at_once = min(len(runs), compute.workers or self._cores, self._cores)
        self._resumed_at = {run: run.saved_step() for run in runs}
        self._step = dict(self._resumed_at)
        self._ends = likely_ends(runs)
        self._step_seconds = {run: run.spec.step_flops() / _GUESSED_FLOPS for run in runs}
        self._active: dict[Run, float | None] = {}  # when each was last seen to move
        self._ended: dict[Run, bool] = {}  # and whether it is in the store
        self._seconds_seen = self._seconds_expected = 0.0
        self._view: View | None = None
        self._timed, self._began, self._refresh_at = False, 0.0, 0.0

    def announce(self) -> None:
        """List the runs with their time. In a notebook, ask before a long wait."""
        say(_listing([self._about(run) for run in self._step]))
        steps = {run: run.spec.steps - step for run, step in self._step.items()}
        flops = sum(run.spec.step_flops() * count for run, count in steps.items())
        if sum(steps.values()) > _BRIEF_STEPS or flops > _BRIEF_FLOPS:
            with suppress(NhtError):  # a run that cannot take a step will say why itself
                timed = core_seconds(dict.fromkeys(steps, 1))
                self._step_seconds, self._timed = {run: timed[run.key] for run in steps}, True
        if not self._timed:
            return
        spare = min(_MOST_CORES, self._cores / self._at_once)
        left = {run: self._left(run) / (spare if _spreads(run) else 1) for run in steps}
        seconds = _wall(list(left.values()), self._at_once)
        where = "" if self._on_this_cpu else " on this machine's CPU; a GPU or a cluster is faster"
        say(f"This will take about {in_words(seconds)}{where}.")
        if seconds > ASK_SECONDS and in_notebook():
            from nhtlib.training.live_curves import confirm

            confirm(f"Train for about {in_words(seconds)}?")

    def watch(self, run: Run) -> None:
        self._active.setdefault(run, None)
        if self._view is None:
            self._view, self._began = _view(self._labels), time.monotonic()

    def finish(self, run: Run, done: bool) -> None:
        del self._active[run]
        self._ended[run] = done
        if done:
            self._step[run] = run.read_record()["curves"]["step"][-1]

    def refresh(self) -> None:
        if (now := time.monotonic()) < self._refresh_at or self._view is None:
            return
        self._refresh_at = now + 1
        for run, moved_at in self._active.items():
            if (steps := run.progress() - self._step[run]) > 0:
                if moved_at is not None:  # so that a worker's start does not count
                    self._seconds_seen += now - moved_at
                    self._seconds_expected += steps * self._step_seconds[run]
                self._step[run] += steps
                self._active[run] = now
        self._view.show(*self._state(), list(self._active))

    def close(self) -> None:
        if self._view:
            self._view.close(*self._state(going_on=False))

    def _state(self, going_on: bool = True) -> tuple[float, str]:
        """The share of the work that is done, resumed steps included; and the same in words."""
        left = [self._left(run) for run in self._step if run not in self._ended]
        done = sum(step * self._step_seconds[run] for run, step in self._step.items())
        share = done / (done + sum(left)) if left else 1.0
        gone = tqdm.format_interval(time.monotonic() - self._began)
        text = f"{sum(self._ended.values())}/{len(self._step)} runs {share:.0%}, {gone} gone"
        watched = self._seconds_seen >= _WATCHED_SECONDS
        if going_on and left and (watched or (self._timed and self._on_this_cpu)):
            slower = self._seconds_seen / self._seconds_expected if watched else 1
            seconds = slower * _wall(left, max(1, len(self._active)))
            text += f", about {in_words(seconds)} left"
        return share, text

    def _end(self, run: Run) -> int:
        """Where the run will likely end: where the most alike stored run that got as far did."""
        return next((end for end in self._ends[run] if end > self._step[run]), run.spec.steps)

    def _left(self, run: Run) -> float:
        return max(1, self._end(run) - self._step[run]) * self._step_seconds[run]

    def _about(self, run: Run) -> str:
        most, end, step = run.spec.steps, self._end(run), self._step[run]
        length = f"{most:,} steps" if end == most else f"likely {end:,} of its {most:,} steps"
        return f"{self._labels[run.key]}: {length}" + f", resuming from step {step:,}" * (step > 0)


class Interrupted(KeyboardInterrupt):
    """The user stopped a sweep. The message says where its runs were saved."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]  # which IPython shows in place of a stack trace


def interrupted(runs: list[Run], labels: dict[str, str]) -> Interrupted:
    """What to raise once the workers have stopped."""
    left = [run for run in runs if run.record_state() != "intact"]
    saved = [f"{labels[r.key]}: saved at step {n:,}" for r in left if (n := r.saved_step())]
    lines = [f"Interrupted with {len(left)} of {len(runs)} to go. Run it again to go on."]
    message = "\n".join([*lines, _listing(saved)]).rstrip()
    if not in_notebook():
        say(message)
    return Interrupted(message)


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{max(5, 5 * round(seconds / 5))} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:,.1f} hours"


def _spreads(run: Run) -> bool:
    return run.publishes_weights and run.spec.fields["model"] == "simple_cnn"


def _wall(seconds: list[float], at_once: int) -> float:
    return max(sum(seconds) / at_once, *seconds)


def _listing(lines: list[str]) -> str:
    more = [f"and {len(lines) - _LISTED:,} more"] if len(lines) > _LISTED else []
    return "\n".join(f"  {line}" for line in (*lines[:_LISTED], *more))


def _view(labels: dict[str, str]) -> View:
    if in_notebook():
        from nhtlib.training.live_curves import Curves

        return Curves(labels)
    return _Bar() if in_terminal() else _Log()


class _Bar:
    def __init__(self) -> None:
        self._bar = progress_bar(total=1, bar_format="|{bar:20}| {desc}")

    def show(self, share: float, text: str, training: list[Run]) -> None:
        self._bar.n = share
        self._bar.set_description_str(text)

    def close(self, share: float, text: str) -> None:
        self.show(share, text, [])
        self._bar.close()


class _Log:
    def __init__(self) -> None:
        self._said_at = time.monotonic()

    def show(self, share: float, text: str, training: list[Run]) -> None:
        if time.monotonic() - self._said_at >= LOG_SECONDS:
            self._said_at = time.monotonic()
            say(text)

    def close(self, share: float, text: str) -> None:
        say(text)
