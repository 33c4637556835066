"""Checks the arguments of the simulations in 01_theory, which come straight from its parameters."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from nhtlib.core.errors import NhtError, unknown

P = ParamSpec("P")
T = TypeVar("T")

_LARGEST = {"log_ratio": 600}  # whose exponential is near the largest float
_LARGEST_OTHERWISE = 1e12


def checked(simulation: Callable[P, T]) -> Callable[P, T]:
    """Each parameter without a default must hold numbers above 0. One number will do for a list."""
    signature = inspect.signature(simulation)

    @wraps(simulation)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        for name in (name for name in kwargs if name not in signature.parameters):
            raise NhtError(unknown("parameter", name, signature.parameters))
        bound = signature.bind_partial(*args, **kwargs)
        given = bound.arguments
        for name, parameter in signature.parameters.items():
            if parameter.default is parameter.empty:
                if name not in given:
                    raise NhtError(f"parameter '{name}' is missing. Give it a value.")
                given[name] = _numbers(name, given[name], parameter.annotation)
        if np.max(given["lr"]) * np.max(given["weight_decay"]) >= 1:
            raise NhtError("lr × weight_decay must be below 1, or decay makes the weights grow.")
        return simulation(*bound.args, **bound.kwargs)

    return call


def _numbers(name: str, value: Any, kind: object) -> Any:
    several, most = kind not in (int, float), _LARGEST.get(name, _LARGEST_OTHERWISE)
    numbers = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
    good = all(isinstance(n, int | float | np.number) and 0 < n <= most for n in numbers)
    if not good or not numbers or (not several and np.ndim(value)) or (kind is int and value % 1):
        what = "numbers" if several else "one whole number" if kind is int else "one number"
        raise NhtError(
            f"parameter '{name}' is {value!r}: it must hold {what} above 0, to {most:g}."
        )
    return numbers if several else int(value) if kind is int else value
