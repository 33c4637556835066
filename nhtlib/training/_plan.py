"""Which runs the project's sections ask for, and where they are to be trained."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from nhtlib._config import (
    is_sweep,
    mapping,
    parse_yaml,
    read_params,
    read_profile,
    section_parameters,
    staged,
)
from nhtlib._errors import NhtError, unknown
from nhtlib._project import Project
from nhtlib._settings import validate
from nhtlib.training._compute import Compute
from nhtlib.training._grid import grid
from nhtlib.training._spec import TASKS
from nhtlib.training._store import Run, locate


def scales(project: Project, profile: str, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """A profile's checked fields for each task, after `overrides` like `cifar.edition=jpeg`."""
    found = read_profile(project, profile)
    with _at(f"profiles/{profile}.yaml"):
        for task in found:
            if task not in TASKS:
                raise NhtError(unknown("task", task, TASKS))
        found = {task: mapping(found.get(task), f"'{task}'") for task in TASKS}
    for override in overrides:
        target, equals, value = override.partition("=")
        task, dot, field = target.partition(".")
        if not (equals and dot):
            raise NhtError(f"--set takes TASK.FIELD=VALUE, as in cifar.edition=jpeg: {override!r}.")
        if task not in TASKS:
            raise NhtError(f"--set: {unknown('task', task, TASKS)}")
        found[task][field] = parse_yaml(value, f"--set {target}")
    with _at(f"profiles/{profile}.yaml{' with --set' if overrides else ''}"):
        for task in TASKS:
            grid({"task": task}, found)
    return found


def section_runs(
    project: Project,
    sections: Sequence[str] = (),
    profile: str | None = None,
    overrides: Sequence[str] = (),
) -> dict[str, list[Run]]:
    """The runs of the named sections, or of the paper's: every `sweep` or `*_sweep` parameter."""
    params = read_params(project)
    scale = scales(project, profile or params["profile"], overrides)
    runs = {}
    for section in [section_name(project, name) for name in sections] or staged(project):
        specs = []
        for name, value in section_parameters(project, section, params).items():
            if is_sweep(name):
                with _at(f"{section}.{name}"):
                    specs += grid(value, scale)
        runs[section] = locate(project, specs)
    return runs


def section_name(project: Project, given: str) -> str:
    """`weight_decay`, from that, `03` or `03_weight_decay`."""
    for name, path in project.notebooks().items():
        if given in (name, path.stem) or given.zfill(2) == path.stem[:2]:
            return name
    raise NhtError(unknown("section", given, project.notebooks()))


def compute(project: Project, **options: object) -> Compute:
    """The `compute` block of `params.yaml`, overridden by the `options` that are not None."""
    block = mapping(read_params(project).get("compute"), "'compute' in params.yaml")
    with _at("compute"):
        return validate(Compute, block | {k: v for k, v in options.items() if v is not None})


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except NhtError as error:
        raise NhtError(f"{place}: {error}") from None
