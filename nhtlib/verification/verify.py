"""Retrains or rescores published runs. It never changes the store."""

import random
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path

import torch

from nhtlib.core.console import say
from nhtlib.core.errors import NhtError, unknown
from nhtlib.core.measures import squared_norms
from nhtlib.core.project import Project
from nhtlib.datasets.cache import load
from nhtlib.tasks.loop import Trainer, learning_rate
from nhtlib.tasks.spec import TASKS
from nhtlib.tasks.user_code import is_user_code
from nhtlib.training.compute import Compute
from nhtlib.training.dispatch import prepare_data, train_missing
from nhtlib.training.locate import is_current
from nhtlib.training.plan import describe
from nhtlib.training.store import Run, stored_run
from nhtlib.training.weights import read_weights, weights_digest
from nhtlib.verification.compare import Comparison, compare, contradictions, misscored


def choose(project: Project, names: Sequence[str], sample: int, seed: int | None) -> list[Run]:
    """Return the runs that `names` gives by key or file, and a `sample` of each task that it names.

    Every record is checked against its checksum and its key, whether or not it is chosen.
    """
    stored = {path.stem: stored_run(project, path) for path in sorted(project.runs.glob("*.json"))}
    chosen, draw = [], random.Random(seed)
    for name in names or ["modular"]:
        if name in TASKS or is_user_code(name):
            own = [run for run in stored.values() if run.spec.task == name]
            if not (own := list(islice(filter(is_current, draw.sample(own, len(own))), sample))):
                raise NhtError(f"data/runs has no run of '{name}' for this source. See `nht plan`.")
            chosen += own
        elif not (run := stored.get(Path(name).stem)):
            tasks = {*TASKS, *(run.spec.task for run in stored.values())}
            raise NhtError(f"{unknown('task or run', name, tasks)} Or give a file in data/runs.")
        elif not is_current(run):
            raise NhtError(f"{run.key} was trained by code or data that has since changed or gone.")
        else:
            chosen.append(run)
    return list(dict.fromkeys(chosen))


def verify(
    project: Project, runs: list[Run], compute: Compute, retrain: bool = False
) -> dict[str, Comparison]:
    """Check each run, and return the outcomes by the runs' labels.

    A full-size run is scored from its weights, unless `retrain`. The others' new records stay in
    data/cache/verify.
    """
    scored = [run for run in runs if run.publishes_weights and not retrain]
    for run in scored:
        if not run.weights.exists():
            fix = "Get it from the repository, or pass --retrain, which takes hours."
            raise NhtError(f"{project.show(run.weights)} is missing. {fix}")
    prepare_data(runs)
    labels, found = describe(runs), {}
    for run in scored:
        say(f"Scoring the weights of {labels[run.key]}")
        fault = next(_faults(run, compute.usable_cores()), None)
        words = "its weights give its final scores, and were stored with these very curves"
        found[run] = Comparison(not fault, fault or words)
    beside = project.aside("verify")
    if fresh := {run: replace(run, project=beside) for run in runs if run not in found}:
        shutil.rmtree(beside.runs.parent, ignore_errors=True)
        train_missing(list(fresh.values()), compute)
        found |= {run: compare(run.read_record(), new.read_record()) for run, new in fresh.items()}
    return {labels[run.key]: found[run] for run in runs}


def _faults(run: Run, threads: int) -> Iterator[str]:
    """Yield each way in which a full-size run's record and its weights disagree."""
    spec, record = run.spec, run.read_record()
    weights, record_sha256 = read_weights(run)
    if record_sha256 != run.stored_checksum():
        yield f"it is not the record that {run.project.show(run.weights)} was stored with"
    yield from contradictions(record)

    trainer = Trainer(spec, spec.source and load(run.project, spec.source), torch.device("cpu"))
    task, model, curves = trainer.task, trainer.model, record["curves"]
    steps = [n for n in range(spec.steps + 1) if n in (0, spec.steps) or task.evaluates_at(n)]
    if record["status"] == "diverged":
        steps = steps[: len(curves["step"])]
    rates = [learning_rate(spec, step) for step in range(spec.steps + 1)]
    summed = [0.0, *accumulate(rates)]
    schedule = {"lr": [rates[n] for n in steps], "summed_lr": [summed[n] for n in steps]}
    yield from misscored(record, "at some step", curves, {"step": steps, **schedule})
    first, last = ({name: values[row] for name, values in curves.items()} for row in (0, -1))
    yield from misscored(record, "at step 0", first, squared_norms(trainer.decayed.items()))

    expected = {name: value.shape for name, value in model.state_dict().items()}
    if expected != {name: value.shape for name, value in weights.items()}:
        yield "its weights are another model's"
    model.load_state_dict(weights)
    if weights_digest(model.state_dict()) != record["weights_sha256"]:
        yield "its weights do not have the hash that it gives"
    if sum(parameter.numel() for parameter in model.parameters()) != record["parameters"]:
        yield "its weights are not as many as it says"
    model.eval()
    task.threads = threads
    with torch.no_grad():
        norms = squared_norms(trainer.decayed.items())
        if record["status"] == "finished":
            final = norms | task.measure(final=True)
            yield from misscored(record, "at the end", record["final"], final)
        if record["final"] != last:  # else the curves were scored on the whole test set too
            scores = norms | task.measure(final=False)
            yield from misscored(record, "at the last step", last, scores)
