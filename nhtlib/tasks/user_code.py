"""Loads and calls a user's task, model or optimiser: a function named `FILE.py:FUNCTION`.

The user's code runs only inside `running_user_code`, which gives any error the user's own line.
"""

import importlib
import inspect
import re
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from nhtlib.core.errors import NhtError
from nhtlib.core.project import PACKAGE

_PROJECT = "_nht_project"  # the package whose modules are the project's files


def is_user_code(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(r".+\.py:\w+", name) is not None


def file_of(module: object) -> str | None:
    return getattr(module, "__dict__", {}).get("__file__")  # a lazy module would import itself


@cache
def is_installed(file: str | None) -> bool:
    """Tell whether a source file belongs to Python, to an installed package or to this library."""
    path, libraries = Path(file or "<frozen>"), (Path(inspect.__file__).parent, PACKAGE)
    packaged = {"site-packages", "dist-packages"} & set(path.parts) or "<frozen" in path.name
    return bool(packaged) or any(map(path.is_relative_to, libraries))


def resolve(name: str) -> Any:
    """Import the function `FILE.py:FUNCTION`. Call it inside `running_user_code`."""
    file, _, function = name.rpartition(".py:")
    return getattr(importlib.import_module(f"{_PROJECT}.{file.replace('/', '.')}"), function)


def call(name: str, values: Mapping[str, Any], *first: object) -> Any:
    """Call a user's function with `first`, and then with those `values` that it has names for."""
    asked = list(inspect.signature(resolve(name)).parameters)[len(first) :]
    return resolve(name)(*first, **{key: value for key, value in values.items() if key in asked})


class WrongResultError(NhtError):
    """What a user's function gave cannot be used. The message names its `def` line."""

    def __init__(self, name: str, problem: str) -> None:
        file, _, function = name.rpartition(":")
        line = inspect.getsourcelines(resolve(name))[1]
        super().__init__(f"{file}, line {line}, in {function}: {problem}")


@contextmanager
def running_user_code(root: Path, names: Sequence[str]) -> Iterator[None]:
    """Let `resolve` load the functions `names` afresh, and give any error the user's own line."""
    if not names:
        yield
        return
    root = root.resolve()

    def in_project(file: str | None) -> bool:
        return not is_installed(file) and Path(str(file)).is_relative_to(root)

    # A notebook may hold older copies of the same modules. They are put back afterwards.
    held = (name for name, module in list(sys.modules.items()) if in_project(file_of(module)))
    earlier = {name: sys.modules.pop(name) for name in held if name != "__main__"}
    before, others = (sys.path, sys.dont_write_bytecode), set(sys.modules)
    sys.modules[_PROJECT] = ModuleType(_PROJECT)
    sys.modules[_PROJECT].__path__ = [str(root)]
    folders = [(root / name.rpartition(":")[0]).parent for name in names]
    sys.path = [*map(str, (*folders, root)), *sys.path]
    sys.dont_write_bytecode = True  # Python would miss an edit within the same second
    importlib.invalidate_caches()
    try:
        yield
    except (WrongResultError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        what = str(error) if isinstance(error, NhtError) else f"{type(error).__name__}: {error}"
        stack = traceback.extract_tb(error.__traceback__)
        if frames := [frame for frame in stack if in_project(frame.filename)]:
            at = f"{Path(frames[-1].filename).relative_to(root)}, line {frames[-1].lineno}"
            raise NhtError(f"{at}, in {frames[-1].name}: {what}\n    {frames[-1].line}") from None
        if isinstance(error, NhtError | OSError):
            raise
        raise WrongResultError(names[0], f"training it raised {what}") from None
    finally:
        # Helpers from outside the project are forgotten too, unless they have compiled parts,
        # which cannot be imported twice.
        new = {name: file_of(sys.modules[name]) for name in sys.modules.keys() - others}
        own = {name: str(file) for name, file in new.items() if not is_installed(file)}
        compiled = {name.partition(".")[0] for name in own if not own[name].endswith(".py")}
        for name in new:
            if name.startswith(_PROJECT) or (name in own and name.split(".")[0] not in compiled):
                del sys.modules[name]
        sys.modules.update(earlier)
        sys.path, sys.dont_write_bytecode = before
