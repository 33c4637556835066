"""Finds each spec's place in the store, under the code and the data that are on disk now."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from nhtlib.core.console import say
from nhtlib.core.errors import NhtError
from nhtlib.core.files import file_sha256
from nhtlib.core.project import Project
from nhtlib.tasks.signature import UserFunction
from nhtlib.tasks.spec import ProblemSpec, Spec
from nhtlib.tasks.user_code import is_user_code
from nhtlib.training.fingerprint import certified_name, library_task, user_fingerprint, user_sources
from nhtlib.training.store import Run, stored_run

SELF_CONTAINED = "notebooks/tasks/self-contained.sha256"
_Paths = dict[str, list[Path]]
_TRAINING = {*ProblemSpec.names()} - {"task", "seed", "init_scale", "decayed"}


def locate(project: Project, specs: list[Spec]) -> list[Run]:
    """Return the distinct runs that `specs` ask for, in order. It may call a user's functions."""
    library, user = cache(certified_name), cache(partial(user_fingerprint, project.root))
    codes = {spec: library(library_task(spec)) + user(spec.user_code) for spec in specs}
    runs = [Run(project, spec, code) for spec, code in codes.items()]
    if not (own := [run for run in runs if run.spec.user_code]):
        return runs
    stored = defaultdict[str, list[Path]](list)  # by the part of a key that spec and code decide
    for path in [*project.runs.glob("*.json"), *project.cache.glob("runs/*.checkpoint")]:
        stored["-".join(path.stem.split("-")[:2])].append(path)
    found = _by_code_alone(project, own, stored)
    if unknown := [run for run in own if run.spec not in found]:
        found |= _by_what_is_built(project, unknown, stored)
    return [found.get(run.spec, run) for run in runs]


def is_current(run: Run) -> bool:
    """Tell whether a stored run is the one that its spec would be served now."""
    with suppress(NhtError):  # a user's file has gone, or fails
        return locate(run.project, [run.spec])[0].key == run.key
    return False


def _by_code_alone(project: Project, runs: list[Run], stored: _Paths) -> dict[Spec, Run]:
    """Find the runs that have one record, and whose files are all listed as self-contained.

    Those files read nothing but their parameters, so there is no need to see what they build.
    """
    listing = project.root / SELF_CONTAINED
    listed = listing.read_bytes() if listing.is_file() else b""

    @cache
    def is_listed(names: tuple[str, ...]) -> bool:
        return all(file_sha256(p).encode() in listed for p in user_sources(project.root, names))

    found = {}
    for run in runs:
        if len(paths := stored[run.key]) == 1 and is_listed(run.spec.user_code):
            with suppress(NhtError):  # a checkpoint, or a damaged record
                found[run.spec] = replace(run, built=stored_run(project, paths[0]).built)
    return found


def _by_what_is_built(project: Project, runs: list[Run], stored: _Paths) -> dict[Spec, Run]:
    """Tell apart runs of the same spec and code, by what the user's functions build just now."""
    from nhtlib.training.built import alike, describe, first_row, starts_as  # it loads PyTorch

    function, changed = cache(partial(UserFunction, project.root)), dict[str, None]()
    built_of = cache(partial(describe, project.root))
    row_of = cache(partial(first_row, project.root))
    builders: dict[str, Spec] = {}

    def place(run: Run) -> Run:
        spec = run.spec
        # Runs that differ only in their training build the same, unless an optimiser is built too.
        asked = {name for own in spec.user_code for name in function(own).parameters}
        idle = () if is_user_code(spec.optimizer) else _TRAINING - asked
        given = {name: value for name, value in spec.fields.items() if name not in idle}
        spec = builders.setdefault(repr(given), spec)
        if run.record_state() == "intact" and starts_as(row_of(spec), run.read_record()["curves"]):
            return run  # a record with no description of what was built
        if (exact := replace(run, built=(built := built_of(spec)))).record.exists():
            return exact
        for path in sorted(stored[run.key]):
            with suppress(NhtError):  # a checkpoint, or a damaged record
                its = stored_run(project, path).built
                if its and its.machine != built.machine and alike(its, built):
                    return replace(run, built=its)
        if any(path.stem != exact.key for path in stored[run.key]):
            changed[" and ".join(spec.user_code)] = None
        return exact

    found = {run.spec: place(run) for run in runs}
    for name in changed:
        say(f"What {name} builds is not what some stored runs began with, so those start again.")
    return found
