"""Takes a run from its checkpoint to its record, inside a local worker or a cluster job.

As a program it is a local worker: it reads runs from stdin and answers each on stdout, one JSON
line apiece. A line may instead give the number of threads to go on with. The end of stdin is the
order to save and stop, so a worker never outlives its sweep, however the sweep died.
"""

import gc
import io
import json
import os
import queue
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from nhtlib.core.errors import NhtError
from nhtlib.core.files import locked, replacing
from nhtlib.core.project import Project
from nhtlib.datasets.cache import load
from nhtlib.tasks.loop import Trainer
from nhtlib.tasks.spec import TASKS, make_spec
from nhtlib.tasks.user_code import running_user_code
from nhtlib.training.compute import Orders, Outcome, origin, peak_memory, segment
from nhtlib.training.fingerprint import (
    OWN,
    certified_name,
    fingerprint,
    user_fingerprint,
    user_sources,
)
from nhtlib.training.store import Run, packed, weights_digest

# Taken at import, so they describe the code in memory even if the files change later.
_LOADED = {task: (certified_name(task), fingerprint(task)) for task in (*TASKS, OWN)}
_PROGRESS_SECONDS = 0.5


def attempt(run: Run, device: str, checkpoint_seconds: float, orders: Orders) -> Outcome:
    """Train `run` unless it is finished or taken, until it ends or is told to stop."""
    root, names = run.project.root, run.spec.user_code
    try:
        if run.code != _loaded(run)[0] + user_fingerprint(root, names):
            raise NhtError("the training source changed during the sweep. Start it again.")
        with (
            warnings.catch_warnings(record=True) as caught,
            locked(run.working("lock"), wait=False) as free,
        ):
            if not free:
                return Outcome("busy")
            if run.record_state() == "intact":
                return Outcome("done")
            with running_user_code(root, names) as check_imports:
                check = partial(check_imports, user_sources(root, names))
                finished = _train(run, torch.device(device), checkpoint_seconds, orders, check)
        notes = " ".join(dict.fromkeys(str(warning.message) for warning in caught))
        return Outcome("done" if finished else "stopped", notes)
    except Exception as error:
        return Outcome("failed", _explain(error))


def _train(
    run: Run,
    device: torch.device,
    checkpoint_seconds: float,
    orders: Orders,
    check: Callable[[], None],
) -> bool:
    spec, start = run.spec, time.monotonic()
    trainer = Trainer(spec, spec.source and load(run.project, spec.source), device)
    check()
    segments: list[dict[str, Any]] = []
    if saved := run.read_checkpoint():
        state = torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)
        trainer.load_state_dict(state)
        start -= state["seconds"]
        segments = state.get("segments", [{"from_step": 0, "hardware": "unknown"}])
    here = segment(device, trainer.precision)
    if not segments or not here.items() <= segments[-1].items():
        segments.append({"from_step": trainer.step, **here})

    saved_at = shown_at = time.monotonic()
    saved_step, shown_rows = trainer.step, 0
    for _ in trainer.train():
        now, stopping = time.monotonic(), orders.stop
        trainer.task.threads = orders.threads if device.type == "cpu" else 1
        if trainer.status != "running":
            break
        if stopping or now - saved_at >= checkpoint_seconds:
            history = {"seconds": now - start, "segments": segments}
            run.write_checkpoint(_serialise(trainer.state_dict() | history))
            saved_at, saved_step, shown_rows = time.monotonic(), trainer.step, len(trainer.rows)
            run.write_live(saved_step, trainer.rows)
        if stopping or now - shown_at >= _PROGRESS_SECONDS:
            run.working("step").write_text(str(trainer.step))
            if shown_rows < (shown_rows := len(trainer.rows)):
                run.write_live(saved_step, trainer.rows)
            shown_at = now
        if stopping:
            return False
    check()
    _finish(run, trainer, time.monotonic() - start, segments)
    return True


def _loaded(run: Run) -> tuple[str, str]:
    return _LOADED.get(run.spec.task, _LOADED[OWN])


def _finish(run: Run, trainer: Trainer, seconds: float, segments: list[dict[str, Any]]) -> None:
    weights = {name: value.cpu().contiguous() for name, value in trainer.model.state_dict().items()}
    with replacing(run.working("pt")) as file:
        file.write(_serialise(weights))
    summary: dict[str, Any] = {
        "status": trainer.status,
        "parameters": sum(parameter.numel() for parameter in trainer.model.parameters()),
        "weights_sha256": weights_digest(weights),
        "origin": origin(trainer.device)
        | peak_memory(trainer.device)
        | {
            "source": _loaded(run)[1],
            "cuda_graph": trainer.update.graph is not None,
            "seconds": round(seconds, 1),
            "segments": segments,
        },
        "final": trainer.final,
    }
    if trainer.final and trainer.task.predictions:
        summary["predictions"] = packed(trainer.task.predictions)
    if run.publishes_weights:  # first, so that no record is ever without them
        run.write_weights(weights, run.record_checksum(summary, trainer.rows))
    run.write_record(summary, trainer.rows)
    for kind in ("checkpoint", "step", "live"):
        run.working(kind).unlink(missing_ok=True)


def _serialise(state: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def _explain(error: Exception) -> str:
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        return "it ran out of memory. Use fewer workers, or a smaller batch_size or width."
    if isinstance(error, NhtError | OSError):
        return str(error)
    if "without overflow" in str(error):
        return "a number outgrew float32. Use a smaller lr, weight_decay or init_scale."
    return "".join(traceback.format_exception(error, limit=-3)).strip()


def main(device: str, checkpoint_seconds: float) -> None:
    # Keep stdout for the answers; anything that a library prints goes to the log.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    requests: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    orders = Orders()

    def end(*_: object) -> None:
        orders.stop = True
        requests.put({})

    def listen() -> None:
        for request in map(json.loads, sys.stdin):
            if "threads" in request:
                orders.threads = request["threads"]
            else:
                requests.put(request)
        end()

    gc.freeze()  # so that collecting after each run does not walk through all of PyTorch
    signal.signal(signal.SIGTERM, end)
    threading.Thread(target=listen, daemon=True).start()
    while (request := requests.get()) and not orders.stop:
        project = Project(Path(request["root"]), request["data"])
        run = Run(project, make_spec(request["spec"]), request["code"])
        outcome = attempt(run, device, checkpoint_seconds, orders)
        gc.collect()  # a trainer refers to itself, so its data would linger into the next run
        if not orders.stop:
            print(json.dumps(outcome), file=answers)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
    os._exit(0)  # all is saved, and tearing PyTorch down would take another second
