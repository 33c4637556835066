"""Trains whichever runs the store lacks."""

import math
import time
from collections import deque
from contextlib import closing

from nhtlib.core.console import in_notebook, say, scroll_here
from nhtlib.core.errors import NhtError
from nhtlib.datasets.cache import prepare
from nhtlib.training.compute import Backend, Compute
from nhtlib.training.estimate import describe, missing
from nhtlib.training.pool import Pool
from nhtlib.training.progress import Progress, interrupted
from nhtlib.training.store import Run

_POLL_SECONDS = 0.02
_RETRY_SECONDS = 1.0


def train_missing(runs: list[Run], compute: Compute, time_limit: float = math.inf) -> list[Run]:
    """Train the missing `runs`, in order. Returns those that `time_limit` seconds left unfinished.

    A run that fails does not stop the others; the error comes once they are done.
    """
    deadline = time.monotonic() + time_limit
    todo, labels = missing(runs), describe(runs)
    if todo:
        scroll_here()
    if todo or not in_notebook():
        say(f"{len(labels)} runs: {len(labels) - len(todo)} from records, {len(todo)} to train.")
    if not todo:
        return []
    try:
        with closing(_backend(compute)) as backend:
            progress = Progress(todo, labels, compute, backend.on_this_cpu)
            progress.announce()
            prepare_data(todo)
            with closing(progress):
                failures = _drive(backend, todo, labels, progress, deadline)
    except KeyboardInterrupt:
        raise interrupted(todo, labels) from None
    if failures:
        raise NhtError(
            f"{len(failures)} of {len(todo)} runs failed; the others are stored. "
            "Run it again to resume them.\n" + "\n".join(failures)
        )
    return [run for run in todo if run.record_state() != "intact"]


def prepare_data(runs: list[Run]) -> None:
    for source in sorted({run.spec.source for run in runs if run.spec.source}):
        prepare(runs[0].project, source)


def _backend(compute: Compute) -> Backend:
    if compute.backend == "slurm":
        from nhtlib.training.slurm import Slurm  # submitit is needed only here

        return Slurm(compute)
    return Pool(compute)


def _drive(
    backend: Backend, todo: list[Run], labels: dict[str, str], progress: Progress, deadline: float
) -> list[str]:
    waiting, later = deque(todo), list[Run]()
    unfinished, failures = set(todo), []
    retry_at = 0.0
    while unfinished and time.monotonic() < deadline:
        if not waiting and time.monotonic() >= retry_at:
            waiting, later, retry_at = deque(later), [], time.monotonic() + _RETRY_SECONDS
        while waiting and backend.has_room():
            progress.watch(waiting[0])
            backend.submit(waiting.popleft())
        time.sleep(_POLL_SECONDS)
        for run, (status, message) in backend.poll():
            label = labels[run.key]
            if status == "busy":  # another sweep has it
                later.append(run)
            elif status == "stopped":  # its job was ended, and it keeps its place in the order
                waiting.appendleft(run)
            else:
                unfinished.remove(run)
                progress.finish(run, status == "done")
            if status == "failed":
                failures.append(f"  {label}: {message}")
                say(f"Failed: {label}: {message}")
                continue
            if status == "done" and run.read_record()["status"] == "diverged":
                say(f"Diverged: {label}. It is recorded as such.")
            if message:
                say(f"{label}: {message}")
        progress.refresh()
    return failures
