"""Reads the parameters of a user's function from its source, without running it."""

import ast
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from nhtlib.core.errors import NhtError, unknown

_TYPES = {kind.__name__: kind for kind in (bool, int, float, str)}


class UserFunction:
    """The signature of `FILE.py:FUNCTION`.

    Attributes:
        name: `FILE.py:FUNCTION`, with the file's path from the project's `root`.
        parameters: Their names, each with its annotation if that is bool, int, float or str.
        defaults: The default values that are written as literals.
        required: The parameters that have no default.
    """

    def __init__(self, root: Path, name: str) -> None:
        file, _, function = name.rpartition(":")
        root, path = root.resolve(), (root / file).resolve()
        if not path.is_relative_to(root):
            raise NhtError(f"{file} lies outside the project. Move it into notebooks/tasks/.")
        if not path.is_file():
            raise NhtError(f"{file} is not a file. Give its path from the project's root, {root}.")
        file = path.relative_to(root).as_posix()
        if "." in file.removesuffix(".py"):
            raise NhtError(f"Python cannot import {file}. Take the other dots out of its path.")
        tree = parse(path, path.read_bytes())
        found = {n.name: n.args for n in tree.body if isinstance(n, ast.FunctionDef)}
        if function not in found:
            raise NhtError(f"{file}: {unknown('function', function, found)}")
        self.name, given = f"{file}:{function}", found[function]
        listed = [*given.posonlyargs, *given.args, *given.kwonlyargs]
        defaults = [*[None] * len(listed), *given.defaults, *given.kw_defaults][-len(listed) :]
        self.parameters = {p.arg: _TYPES.get(getattr(p.annotation, "id", "")) for p in listed}
        self.required = [p for p, d in zip(self.parameters, defaults, strict=True) if d is None]
        self.defaults: dict[str, Any] = {}
        for parameter, default in zip(self.parameters, defaults, strict=True):
            if default is not None:
                with suppress(ValueError, TypeError, NhtError):  # it is computed, so leave it be
                    self.defaults[parameter] = self.checked(parameter, ast.literal_eval(default))

    def checked(self, parameter: str, value: object) -> object:
        """Check a parameter's `value`, and give it the parameter's type, so that 1 equals 1.0."""
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, list | tuple):
            return tuple(self.checked("", item) for item in value)
        wanted = self.parameters.get(parameter)
        like = wanted or type(self.defaults.get(parameter))
        if isinstance(value, int | float) and not isinstance(value, bool):
            if not math.isfinite(value):
                raise NhtError(f"parameter '{parameter}' is {value!r}: it must be finite.")
            if like is float or (like is int and value % 1 == 0):
                value = like(value + 0)  # -0.0 becomes 0.0
        if type(value) not in ([wanted] if wanted else _TYPES.values()) and value is not None:
            kind = f"of type {wanted.__name__}" if wanted else "a number, a string or a list"
            raise NhtError(f"parameter '{parameter}' is {value!r}: it must be {kind}.")
        return value


def parse(path: Path, content: bytes) -> ast.Module:
    try:
        return ast.parse(content, path)
    except SyntaxError as error:
        raise NhtError(f"{path}, line {error.lineno}: {error.msg}.") from None
