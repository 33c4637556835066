"""Finds the sweeps of the paper's sections, and of whatever `nht train` is given."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from nhtlib.core.cells import is_sweep
from nhtlib.core.errors import NhtError, located, unknown
from nhtlib.core.project import Project, mapping, parse_yaml
from nhtlib.training.dispatch import train_missing
from nhtlib.training.locate import locate
from nhtlib.training.results import Results, collect
from nhtlib.training.store import Run
from nhtlib.training.sweep import grid, read_profile


def section_runs(
    project: Project,
    sections: Sequence[str] = (),
    profile: str | None = None,
    overrides: Sequence[str] = (),
) -> dict[str, list[Run]]:
    """Return the runs of each of the `sections`, in the order given, or of the paper's.

    Besides a section, each may be one of its sweeps (`correlation.seed_sweep`), a sweep written
    out (`{task: cifar, seed: 0}`), or a YAML file that lists `sweeps` and may name their `profile`.
    """
    defaults, runs = cache(lambda name: read_profile(project, name, overrides)), {}
    for given in sections or project.staged():
        name, own_profile, sweeps = _sweeps(project, given)
        values, specs = defaults(profile or own_profile or str(project.params()["profile"])), []
        for place, sweep in sweeps.items():
            with located(place):
                specs += grid(sweep, values, project.root)
        runs[name] = locate(project, specs)
    return runs


def _sweeps(project: Project, given: str) -> tuple[str, str | None, dict[str, Any]]:
    """Return a name for `given`, its own profile, and its sweeps by where each is written."""
    if re.search("[{:=]", given) and not Path(given).is_file():
        sweep = parse_yaml(given, f"the sweep {given!r}")
        if not isinstance(sweep, dict) or None in sweep.values():
            fix = "Quote a sweep, and put a space after each colon: '{task: cifar, seed: [0, 1]}'."
            raise NhtError(f"cannot read {given!r}. {fix}")
        return given, None, {given: sweep}
    if Path(given).suffix.lower() in (".yaml", ".yml"):
        file = mapping(parse_yaml(Path(given).read_bytes(), given), given)
        for entry in file.keys() - {"profile", "sweeps"}:
            raise NhtError(f"{given}: {unknown('entry', entry, ('profile', 'sweeps'))}")
        if not isinstance(listed := file.get("sweeps"), list) or not listed:
            raise NhtError(f"{given} needs a list under `sweeps:`, such as `- {{task: modular}}`.")
        places = {f"{given}, sweep {n}": sweep for n, sweep in enumerate(listed, start=1)}
        return given, str(file.get("profile", "")), places
    section, _, only = given.partition(".")
    section = project.section_name(section)
    values = project.section_parameters(section)
    names = [name for name in values if is_sweep(name)]
    if only and only not in names:
        raise NhtError(f"{section}: {unknown('sweep', only, names)}")
    sweeps = {f"{section}.{name}": values[name] for name in ([only] if only else names)}
    return f"{section}.{only}" if only else section, None, sweeps


def train_paper(profile: str, without: Sequence[str] = ()) -> list[Results]:
    """Return each task's `Results`, over the sweeps of the sections in `dvc.yaml`.

    `without` names sections or tasks to leave out.
    """
    project = Project.find()
    listed = (_sweeps(project, name)[2] for name in project.staged() if name not in without)
    names = [name for own in listed for name, sweep in own.items() if sweep["task"] not in without]
    sections = section_runs(project, names, profile).values() if names else ()
    runs = list({run.key: run for own in sections for run in own}.values())
    train_missing(runs)
    tasks = dict.fromkeys(run.spec.task for run in runs)
    return [collect([run for run in runs if run.spec.task == task], profile) for task in tasks]
