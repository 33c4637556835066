"""A user's own task, model or optimiser: a function in the project, named `FILE.py:FUNCTION`.

Its parameters are read from its source. Its code runs only inside `running_user_code`.
"""

import ast
import importlib
import inspect
import math
import re
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from nhtlib.core.errors import NhtError, unknown

if TYPE_CHECKING:
    from torch import Tensor, nn

_PROJECT = "_nht_project"  # the package whose modules are the project's files
_TYPES = {kind.__name__: kind for kind in (bool, int, float, str)}


@dataclass(frozen=True)
class Problem:
    """A whole experiment: a model, and its data as tensors in memory.

    Attributes:
        model: Maps a batch of inputs to one logit for each class, or to one logit for two classes.
        train: The inputs, and an integer label from 0 up for each.
        tests: More such pairs, by name. `val` is logged as `val_acc` and `val_loss`.
    """

    model: "nn.Module"
    train: "tuple[Tensor, Tensor]"
    tests: "Mapping[str, tuple[Tensor, Tensor]]" = field(default_factory=dict)

    def __post_init__(self) -> None:
        import torch

        if not isinstance(self.tests, Mapping) or {"train", "batch"} & set(self.tests):
            raise NhtError("`tests` must map names other than train and batch to (inputs, labels).")
        for name, pair in {"train": self.train, **self.tests}.items():
            if not isinstance(pair, Sequence) or list(map(torch.is_tensor, pair)) != [True, True]:
                raise NhtError(f"'{name}' must be a pair of tensors, (inputs, labels).")
            x, y = pair
            if y.ndim != 1 or x.shape[:1] != y.shape or not len(y):
                shapes = f"inputs of shape {tuple(x.shape)} and labels of shape {tuple(y.shape)}"
                raise NhtError(f"'{name}' has {shapes}. Give one label for each input, in a row.")
            if y.is_floating_point() or y.min() < 0:
                raise NhtError(f"the labels of '{name}' must be integers from 0 up.")


def is_user_code(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(r".+\.py:\w+", name) is not None


class UserFunction:
    """What the source of `FILE.py:FUNCTION` says of it.

    Attributes:
        name: The same, with the file's path from the project's `root`.
        parameters: Their names, each with its annotation if that is bool, int, float or str.
        defaults: Those that are written as plain values.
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
        """`value` as a key can hold it, and of the parameter's type: 1 and 1.0 are one value."""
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


def _file(module: object) -> str | None:
    return getattr(module, "__dict__", {}).get("__file__")  # a lazy module would import itself


def parse(path: Path, content: bytes) -> ast.Module:
    try:
        return ast.parse(content, path)
    except SyntaxError as error:
        raise NhtError(f"{path}, line {error.lineno}: {error.msg}.") from None


def resolve(name: str) -> Callable[..., Any]:
    """A user's function, or one of the library's named as `module:function`."""
    if is_user_code(name):
        name = f"{_PROJECT}.{name.replace('.py:', ':').replace('/', '.')}"
    module, _, function = name.partition(":")
    found: Callable[..., Any] = getattr(importlib.import_module(module), function)
    return found


class WrongResultError(NhtError):
    """What a user's function gave cannot be used. The message names its `def` line."""

    def __init__(self, name: str, problem: str) -> None:
        file, _, function = name.rpartition(":")
        line = inspect.getsourcelines(resolve(name))[1]
        super().__init__(f"{file}, line {line}, in {function}: {problem}")


@contextmanager
def running_user_code(
    root: Path, names: Sequence[str]
) -> Iterator[Callable[[Collection[Path]], None]]:
    """Let `resolve` load the functions `names` afresh, and give any error the user's own line.

    It yields a check that no file of the project has been imported but those given to it.
    """
    if not names:
        yield lambda _: None
        return
    root = root.resolve()

    # The project's folder may hold an environment, and this library.
    libraries = [Path(__file__).parents[1], *map(Path, (sys.prefix, sys.base_prefix))]
    libraries = [path for path in libraries if root in path.parents]

    def theirs(file: str | None) -> bool:
        path = Path(file or "")
        installed = "site-packages" in path.parts or any(map(path.is_relative_to, libraries))
        return path.is_relative_to(root) and not installed

    def imported() -> dict[str, ModuleType]:
        return {
            name: module
            for name, module in list(sys.modules.items())
            if name.startswith(_PROJECT) or (name != "__main__" and theirs(_file(module)))
        }

    def check(expected: Collection[Path]) -> None:
        for file in filter(None, map(_file, imported().values())):
            if Path(file) not in expected:
                cause = f"it loads {Path(file).relative_to(root)} in a way that a key cannot follow"
                raise WrongResultError(names[0], f"{cause}. Use a plain `import` statement.")

    # A notebook may hold older copies of the same modules. They are put back afterwards.
    earlier = {name: sys.modules.pop(name) for name in imported()}
    before = sys.path, sys.dont_write_bytecode
    sys.modules[_PROJECT] = ModuleType(_PROJECT)
    sys.modules[_PROJECT].__path__ = [str(root)]
    folders = [(root / name.rpartition(":")[0]).parent for name in names]
    sys.path = [*map(str, (*folders, root)), *sys.path]
    sys.dont_write_bytecode = True  # Python would miss an edit within the same second
    importlib.invalidate_caches()
    try:
        yield check
    except (WrongResultError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        what = str(error) if isinstance(error, NhtError) else f"{type(error).__name__}: {error}"
        if frames := [f for f in traceback.extract_tb(error.__traceback__) if theirs(f.filename)]:
            at = f"{Path(frames[-1].filename).relative_to(root)}, line {frames[-1].lineno}"
            raise NhtError(f"{at}, in {frames[-1].name}: {what}\n    {frames[-1].line}") from None
        if isinstance(error, NhtError | OSError):
            raise
        raise WrongResultError(names[0], f"training it raised {what}") from None
    finally:
        for name in imported():
            del sys.modules[name]
        sys.modules.update(earlier)
        sys.path, sys.dont_write_bytecode = before
