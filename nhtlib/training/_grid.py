"""From a sweep's plain values to checked run specs."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from nhtlib._config import mapping
from nhtlib._errors import NhtError, unknown
from nhtlib.training._spec import Spec, make_spec, spec_type

MAX_RUNS = 100_000


def grid(sweep: Mapping[str, Any], scales: Mapping[str, Mapping[str, Any]]) -> list[Spec]:
    """Every combination of the sweep's lists, over the profile's `scales` for its task.

    Each is run with seeds 0 to `seeds` - 1, unless the sweep names its own `seed`. `repeat`
    keeps the seeds after the first to the values that it lists. A scale's `resnet18` entry holds
    the values that differ for those models.
    """
    if not isinstance(sweep, Mapping):
        raise NhtError(f"a sweep is a mapping such as {{'task': 'modular'}}, not {sweep!r}.")
    names = spec_type(sweep.get("task")).model_fields
    scale = dict(scales.get(sweep["task"], {}))
    resnet = mapping(scale.pop("resnet18", None), "'resnet18'")
    fields = {**scale, **sweep}
    for name in (*fields, *resnet):
        if name not in (*names, "seeds", "repeat"):
            raise NhtError(unknown("parameter", name, (*names, "seeds", "repeat")))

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
        make_spec(each | resnet if str(each.get("model")).startswith("resnet18") else each)
        for each in settings
    )
    return [
        spec
        for spec in specs
        if spec.seed == axes["seed"][0]
        or all(getattr(spec, name) in values for name, values in repeated.items())
    ]


def _values(name: str, value: object) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
    if not values:
        raise NhtError(f"parameter '{name}' is an empty list: give it at least one value.")
    return values
