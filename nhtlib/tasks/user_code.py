"""Loads and calls a user's task, model or optimiser: a function named `FILE.py:FUNCTION`.

The user's code runs only inside `running_user_code`, which gives any error the user's own line.
"""

import importlib
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from nhtlib.core.errors import NhtError

_PROJECT = "_nht_project"  # the package whose modules are the project's files


def is_user_code(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(r".+\.py:\w+", name) is not None


def _file(module: object) -> str | None:
    return getattr(module, "__dict__", {}).get("__file__")  # a lazy module would import itself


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

    def in_project(file: str | None) -> bool:
        path = Path(file or "")
        installed = "site-packages" in path.parts or any(map(path.is_relative_to, libraries))
        return path.is_relative_to(root) and not installed

    def imported() -> dict[str, ModuleType]:
        files = {name: _file(module) for name, module in list(sys.modules.items())}
        own = (name for name in files if name.startswith(_PROJECT) or in_project(files[name]))
        return {name: sys.modules[name] for name in own if name != "__main__"}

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
        stack = traceback.extract_tb(error.__traceback__)
        if frames := [frame for frame in stack if in_project(frame.filename)]:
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
