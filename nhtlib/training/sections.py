"""From the sweeps of a notebook, `params.yaml` or the command line to checked runs."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from nhtlib.core.cells import COMPUTED, cell_parameters, is_sweep
from nhtlib.core.console import say, scroll_here
from nhtlib.core.errors import NhtError, unknown
from nhtlib.core.project import Project, mapping, parse_yaml
from nhtlib.core.settings import validate
from nhtlib.datasets.arrays import reads
from nhtlib.datasets.backbone import Pin, pinned
from nhtlib.tasks.spec import TASKS, HeadSpec, ImageSpec, Spec, make_spec, spec_type
from nhtlib.tasks.user_code import UserFunction, is_user_code
from nhtlib.training.compute import Compute
from nhtlib.training.store import Run, locate

MAX_RUNS = 100_000
_LARGEST = float(np.finfo(np.float32).max)
_RESNETS = [name for name in ImageSpec.MODELS if name.startswith("resnet18")]
# The fields that may name a user's function, and what each gets from the trainer.
_SUPPLIED = {"task": [], "model": ["classes"], "optimizer": ["betas"]}
# Columns of `Results.runs` and entries of a sweep, which an argument would collide with.
_RESERVED = {"run", "step", "status", "parameters", "hardware", "data", "setting", "family"}
_RESERVED |= {"fields", "regime", "delay", "seeds", "repeat"}
_OPTIMISERS_OWN = ("eps", "beta1", "beta2", "momentum")  # a model's `eps` must not become Adam's


def grid(
    sweep: Mapping[str, Any], scales: Mapping[str, Mapping[str, Any]], root: Path | None = None
) -> list[Spec]:
    """Every combination of the sweep's lists, over the profile's `scales` for its task.

    Each is run with seeds 0 to `seeds` - 1, unless the sweep names its own `seed`. `repeat`
    keeps the seeds after the first to the values that it lists. A scale's `resnet18` entry holds
    the values that differ for those models. A user's files are looked for from `root`, and
    backbones are pinned there.
    """
    if not isinstance(sweep, Mapping):
        raise NhtError(f"a sweep is a mapping such as {{'task': 'modular'}}, not {sweep!r}.")
    kind = spec_type(sweep.get("task"))
    scale = dict(scales.get(sweep["task"], {}))
    resnet = mapping(scale.pop("resnet18", None), "'resnet18'")
    if "seeds" in sweep:
        scale.pop("seed", None)
    fields = {**scale, **sweep}
    roles = [role for role in _SUPPLIED if role in fields and role in kind.names()]
    functions = {
        given: UserFunction(root or Path(), given)
        for role in roles
        for given in filter(is_user_code, _values(role, fields[role]))
    }
    names = [*kind.names(), *(name for f in functions.values() for name in f.parameters)]
    for name in (*fields, *resnet):
        if name not in (*names, "seeds", "repeat"):
            raise NhtError(unknown("parameter", name, {*names, "seeds", "repeat"}))

    count, repeat = fields.pop("seeds", 1), fields.pop("repeat", None) or {}
    if type(count) is not int or not 1 <= count <= MAX_RUNS:
        raise NhtError(
            f"parameter 'seeds' is {count!r}: it must be a count from 1 to {MAX_RUNS:,}. "
            "To list the seeds themselves, use 'seed'."
        )
    if not isinstance(repeat, Mapping):
        raise NhtError(f"parameter 'repeat' is {repeat!r}: it must map parameters to lists.")
    for name in repeat:
        if name not in names:
            raise NhtError(unknown("parameter under 'repeat'", name, names))
    repeated = {name: _values(name, value) for name, value in repeat.items()}

    # Seeds vary slowest, so a sweep that is cut short has whole seeds.
    axes = {"seed": list(range(count))} | {name: _values(name, v) for name, v in fields.items()}
    if (size := int(np.prod([len(axis) for axis in axes.values()], dtype=object))) > MAX_RUNS:
        raise NhtError(f"the sweep has {size:,} runs; the limit is {MAX_RUNS:,}. Shorten a list.")
    combinations = itertools.product(*axes.values())
    settings = (dict(zip(axes, combination, strict=True)) for combination in combinations)
    resnet = {name: value for name, value in resnet.items() if name not in sweep}
    specs = dict.fromkeys(
        _spec(each | resnet if each.get("model") in _RESNETS else each, roles, functions)
        for each in settings
    )
    pin = cache(partial(pinned, Project(root))) if root else None
    return [
        _with_pin(spec, pin) if pin else spec
        for spec in specs
        if spec.seed == axes["seed"][0]
        or all(spec.fields.get(name, values[0]) in values for name, values in repeated.items())
    ]


def note_idle_repeats(sweep: Mapping[str, Any], specs: list[Spec], place: str = "") -> None:
    """Name the values under `repeat` that no run has, since `repeat` alone adds no run."""
    for name, values in (sweep.get("repeat") or {}).items():
        had = [spec.fields.get(name) for spec in specs]
        if idle := [value for value in _values(name, values) if value not in had]:
            quoted = isinstance(had[0], int | float) and any(isinstance(v, str) for v in idle)
            fix = "Write numbers, with no quotes." if quoted else "`repeat` itself adds no run."
            scroll_here()
            listed = ", ".join(map(repr, idle))
            say(f"Note: {place}`repeat` lists {name} {listed}, which no run has. {fix}")


def _spec(given: dict[str, Any], roles: list[str], functions: dict[str, UserFunction]) -> Spec:
    """One run. The parameters of the user's functions that it names become fields too."""
    names = spec_type(given["task"]).names()
    fields = {name: value for name, value in given.items() if name in names}
    for role in (role for role in roles if is_user_code(given[role])):
        function = functions[given[role]]
        fields[role], asked = function.name, list(function.parameters)
        for name in asked[1:] if role == "optimizer" else asked:  # its first gets the weights
            if name in _RESERVED or (name in _OPTIMISERS_OWN and role != "optimizer"):
                raise NhtError(f"{function.name}: rename '{name}', since nhtlib uses that name.")
            if name in _SUPPLIED[role] or name in fields:
                continue
            if name in given:
                fields[name] = function.checked(name, given[name])
            elif name in function.defaults:
                fields[name] = function.defaults[name]
            elif name in function.required and name not in names:
                raise NhtError(f"{function.name} needs '{name}'. Add it to the sweep.")
    return make_spec(fields)


def _with_pin(spec: Spec, pin: Callable[[str, str], Pin]) -> Spec:
    """A head's spec with the hash of its backbone. Generated features need no backbone."""
    if not isinstance(spec, HeadSpec) or spec.backbone_sha256 or spec.edition == "stand-in":
        return spec
    return make_spec(spec.fields | pin(spec.backbone, reads(spec.dataset))._asdict())


def _values(name: str, value: object) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
    if not values:
        raise NhtError(f"parameter '{name}' is an empty list: give it at least one value.")
    for number in (v for v in values if isinstance(v, int | float) and abs(v) > _LARGEST):
        raise NhtError(f"parameter '{name}' is {number!r}: float32 holds at most {_LARGEST:.1e}.")
    return values


def scales(project: Project, profile: str, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """A profile's checked fields for each task, after `overrides` like `cifar.edition=jpeg`."""
    found = project.profile(profile)
    with _at(f"profiles/{profile}.yaml"):
        for task in found:
            spec_type(task)
        found = {task: mapping(found.get(task), f"'{task}'") for task in (*TASKS, *found)}
    for override in overrides:
        target, equals, value = override.partition("=")
        task, dot, field = target.rpartition(".")
        if not (equals and dot):
            raise NhtError(f"--set takes TASK.FIELD=VALUE, as in cifar.edition=jpeg: {override!r}.")
        with _at("--set"):
            spec_type(task)
        found.setdefault(task, {})[field] = parse_yaml(value, f"--set {target}")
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
    """The runs of each of the `sections`, in the order given, or of the paper's.

    Besides a section, each may be one of its sweeps (`correlation.seed_sweep`), a sweep written
    out (`{task: cifar, seed: 0}`), or a YAML file that lists `sweeps` and may name their `profile`.
    """
    params = project.params()
    scale_of = cache(lambda name: scales(project, name, overrides))
    runs = {}
    for given in sections or project.staged():
        name, own_profile, sweeps = _sweeps(project, params, given)
        scale, specs = scale_of(profile or own_profile or str(params["profile"])), []
        for place, sweep in sweeps.items():
            with _at(place):
                specs += (own := grid(sweep, scale, project.root))
            note_idle_repeats(sweep, own, f"{place}: ")
        runs[name] = locate(project, specs)
    return runs


def _sweeps(
    project: Project, params: dict[str, Any], given: str
) -> tuple[str, str | None, dict[str, Any]]:
    """The name of what `given` stands for, its own profile, and its sweeps by their places."""
    if re.search("[{:=]", given) and not Path(given).is_file():
        sweep = parse_yaml(given, f"the sweep {given!r}")
        if not isinstance(sweep, dict) or None in sweep.values():
            raise NhtError(
                f"cannot read {given!r}. Quote a sweep, and put a space after each colon: "
                "'{task: cifar, weight_decay: [0.1, 0.3], seed: 0}'."
            )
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
    values = project.section_parameters(section, params)
    names = [name for name in values if is_sweep(name)]
    if only and only not in names:
        raise NhtError(f"{section}: {unknown('sweep', only, names)}")
    sweeps = {f"{section}.{name}": values[name] for name in ([only] if only else names)}
    return f"{section}.{only}" if only else section, None, sweeps


def paper_sweeps(project: Project) -> list[Any]:
    """The sweeps of the paper's sections. A notebook adds any that `params.yaml` leaves to it."""
    params, sweeps = project.params(), []
    for section, notebook in project.staged().items():
        values = mapping(params.get(section), f"'{section}' in params.yaml")
        with suppress(NhtError):  # someone may be editing it
            values = cell_parameters(notebook) | values
        sweeps += [v for name, v in values.items() if is_sweep(name) and v is not COMPUTED]
    return sweeps


def compute(project: Project, **options: object) -> Compute:
    """The `compute` block of `params.yaml`, overridden by the `options` that are not None."""
    block = mapping(project.params().get("compute"), "'compute' in params.yaml")
    with _at("compute"):
        return validate(Compute, block | {k: v for k, v in options.items() if v is not None})


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except NhtError as error:
        raise NhtError(f"{place}: {error}") from None
