"""Takes a run from its checkpoint to its record, inside a local worker or a cluster job."""

import hashlib
import io
import time
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from nhtlib.core.errors import NhtError
from nhtlib.core.files import locked
from nhtlib.datasets.cache import load
from nhtlib.tasks.loop import Trainer
from nhtlib.tasks.user_code import running_user_code
from nhtlib.training.compute import Orders, Outcome
from nhtlib.training.fingerprint import library_task, snapshot, user_fingerprint, user_sources
from nhtlib.training.machine import origin, peak_memory, segment
from nhtlib.training.store import Run, packed
from nhtlib.training.weights import weights_digest, write_weights

# Taken at import, so they describe the code in memory even if the files change later.
_LOADED = snapshot()
_PROGRESS_SECONDS = 0.5


def attempt(run: Run, device: str, checkpoint_seconds: float, orders: Orders) -> Outcome:
    """Train `run` unless it is finished or taken, until it ends or is told to stop."""
    root, names = run.project.root, run.spec.user_code
    try:
        if run.code != _LOADED[library_task(run.spec)][0] + user_fingerprint(root, names):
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
    run: Run, device: torch.device, save_every: float, orders: Orders, check: Callable[[], None]
) -> bool:
    """Return whether the run ended. `check` raises if it has imported files that its key lacks."""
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
    saved_step = trainer.step
    for _ in trainer.train():
        now, stopping = time.monotonic(), orders.stop
        trainer.task.threads = orders.threads if device.type == "cpu" else 1
        if trainer.status != "running":
            break
        if stopping or now - saved_at >= save_every:
            history = {"seconds": now - start, "segments": segments}
            torch.save(trainer.state_dict() | history, buffer := io.BytesIO())
            run.write_checkpoint(buffer.getvalue())
            saved_at, saved_step = time.monotonic(), trainer.step
        if saved_step == trainer.step or now - shown_at >= _PROGRESS_SECONDS:
            run.write_live(trainer.step, saved_step, trainer.rows)
            shown_at = now
        if stopping:
            return False
    check()
    _finish(run, trainer, time.monotonic() - start, segments)
    return True


def _finish(run: Run, trainer: Trainer, seconds: float, segments: list[dict[str, Any]]) -> None:
    made = origin(trainer.device) | peak_memory(trainer.device)
    made |= {"source": _LOADED[library_task(run.spec)][1], "cuda_graph": bool(trainer.update.graph)}
    summary: dict[str, Any] = {
        "status": trainer.status,
        "parameters": sum(parameter.numel() for parameter in trainer.model.parameters()),
        "weights_sha256": weights_digest(trainer.model.state_dict()),
        "origin": made | {"seconds": round(seconds, 1), "segments": segments},
        "final": trainer.final,
    }
    if trainer.final and trainer.task.predictions:
        summary["predictions"] = packed(trainer.task.predictions)
    record = run.format_record(summary, trainer.rows)
    # The weights go first, so that no record is ever without them.
    write_weights(run, trainer.model.state_dict(), hashlib.sha256(record).hexdigest())
    run.write_record(record)
    for kind in ("checkpoint", "live"):
        run.working(kind).unlink(missing_ok=True)


def _explain(error: Exception) -> str:
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        return "it ran out of memory. Use fewer workers, or a smaller batch_size or width."
    if isinstance(error, NhtError | OSError):
        return str(error)
    if "without overflow" in str(error):
        return "a number outgrew float32. Use a smaller lr, weight_decay or init_scale."
    return "".join(traceback.format_exception(error, limit=-3)).strip()
