"""Retrains published runs beside the store, which it never changes."""

import random
import shutil
from collections.abc import Sequence
from pathlib import Path

from nhtlib._errors import NhtError, unknown
from nhtlib._project import Project
from nhtlib.training._compare import Comparison, compare
from nhtlib.training._compute import Compute
from nhtlib.training._spec import TASKS
from nhtlib.training._store import Run, locate, stored_run
from nhtlib.training._sweep import describe, fill, prepare_data


def choose(project: Project, names: Sequence[str], sample: int, seed: int | None) -> list[Run]:
    """Each run that `names` has the key or file of, and a `sample` of each task that it has.

    Every record is checked against its checksum and its key, whether or not it is chosen.
    """
    stored = {path.stem: stored_run(project, path) for path in sorted(project.runs.glob("*.json"))}
    current = set(locate(project, [run.spec for run in stored.values()]))
    chosen, draw = [], random.Random(seed)
    for name in names or ["modular"]:
        if name in TASKS:
            own = [run for run in stored.values() if run.spec.task == name and run in current]
            if not own:
                raise NhtError(f"data/runs has no run of '{name}' for this source. See `nht plan`.")
            chosen += draw.sample(own, min(sample, len(own)))
        elif not (run := stored.get(Path(name).stem)):
            raise NhtError(f"{unknown('task or run', name, TASKS)} Or give a file in data/runs.")
        elif run not in current:
            raise NhtError(f"{run.key} was trained by other maths than this source's.")
        else:
            chosen.append(run)
    return list(dict.fromkeys(chosen))


def verify(project: Project, runs: list[Run], compute: Compute) -> dict[str, Comparison]:
    """The comparison for each run, by its label. The new records stay in data/cache/verify."""
    prepare_data(runs)
    beside = Project(project.cache / "verify")
    shutil.rmtree(beside.root, ignore_errors=True)
    beside.cache.mkdir(parents=True)
    (beside.cache / "datasets").symlink_to(project.cache / "datasets")
    fresh = [Run(beside, run.spec, run.maths) for run in runs]
    fill(fresh, compute)
    labels = describe(runs)
    return {
        labels[run.key]: compare(run.read_record(), again.read_record())
        for run, again in zip(runs, fresh, strict=True)
    }
