"""Checks a notebook's parameters as its kernel has them, which is not always as they were saved."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from difflib import SequenceMatcher, get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.core.interactiveshell import ExecutionResult

from nhtlib.core.cells import assigned, code_cells, is_sweep
from nhtlib.core.console import scroll_here
from nhtlib.core.errors import NhtError
from nhtlib.tasks.spec import TASKS, spec_type
from nhtlib.tasks.user_code import is_user_code

_ALIKE = 0.5  # the share of its words that an edited cell has in common with the saved one


def check_tasks(names: list[str], tasks: str | Mapping[str, str]) -> None:
    """Refuse a sweep of another task than the notebook's figures and rules are written for."""
    wanted, here = {"*": tasks} if isinstance(tasks, str) else tasks, _variables()
    for name in filter(is_sweep, names):
        task = next((task for pattern, task in wanted.items() if fnmatchcase(name, pattern)), None)
        given = here[name].get("task") if isinstance(here.get(name), Mapping) else None
        if task and given and spec_type(given) is not spec_type(task):
            about = f"a task like {task}" if is_user_code(task) else f"'{task}'"
            raise NhtError(
                f"`{name}` has the task '{given}', but this notebook's figures and rules are for "
                f"{about}. Set it back, or use that task's notebook."
            )


def check_cell(notebook: Path, params: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """The parameters' names, and lines of Markdown about the cell as it last ran.

    Raises if the cell misspells a name, whose earlier value would linger in the kernel.
    """
    try:
        saved, others = code_cells(notebook)
    except NhtError:  # a notebook outside the pipeline needs no such cell
        saved, others = "", []
    if not (versions := _versions(saved)):
        return list(params), _differences(params)
    history = _variables()["In"]
    since = history[len(history) - history[::-1].index(versions[-1]) : -1]
    names, below = _set_by(versions[-1]), [name for source in since for name in _set_by(source)]
    read, written = _names(others)
    known = {*params}.union(*map(_set_by, [saved, *versions]))
    used = {name for name in known & read if name in params or name not in written}
    # A run's setting may also have been typed into a new cell below.
    settings = {name for task in TASKS.values() for name in task.names()} - read
    stray = dict.fromkeys([*names, *(name for name in below if name in settings)])
    for name in used | _names([versions[-1], *since])[0]:
        stray.pop(name, None)

    lines = []
    for name in sorted(used - {*names, *below}):
        problem = f"the parameters cell does not set `{name}`, which this notebook uses."
        if typo := get_close_matches(name, stray, 1):
            raise NhtError(f"{problem} Is `{typo[0]}` misspelt?")
        if name in _variables():
            lines.append(
                f"**`{name}` keeps an earlier value:** the last cell of parameters lacks it."
            )
    sweeps = [f"`{name}`" for name in names if is_sweep(name) and name in used]
    where = f" A run's setting goes inside a sweep, such as {sweeps[0]}." if sweeps else ""
    lines += [f"**`{name}` has no effect:** no other cell uses it.{where}" for name in stray]
    if lines:
        scroll_here()
    return sorted(used), lines + _differences(params)


def scroll_to_errors() -> None:
    """From now on, bring a cell that fails or is interrupted into view."""
    if (shell := get_ipython()) and _after_cell not in shell.events.callbacks["post_run_cell"]:
        shell.events.register("post_run_cell", _after_cell)


def _after_cell(result: ExecutionResult | None) -> None:
    if result and not result.success:
        scroll_here()


def _variables() -> dict[str, Any]:
    return getattr(get_ipython(), "user_ns", {})


def _versions(saved: str) -> list[str]:
    """The cells that this kernel has run that are the `saved` one, or an edit of it."""
    found = []
    for source in _variables().get("In", [])[:-1]:
        alike = SequenceMatcher(None, saved.split(), source.split(), autojunk=False).ratio()
        if alike >= _ALIKE and _set_by(source):
            found.append(source)
    return found


def _set_by(source: str) -> list[str]:
    with suppress(SyntaxError):
        return list(assigned(source))
    return []


def _names(sources: list[str]) -> tuple[set[str], set[str]]:
    """The names that these cells read, and those that they set."""
    read, written = set[str](), set[str]()
    shell = get_ipython()
    for source in sources:
        with suppress(SyntaxError):
            for node in ast.walk(ast.parse(shell.transform_cell(source) if shell else source)):
                if isinstance(node, ast.Name):
                    (read if isinstance(node.ctx, ast.Load) else written).add(node.id)
    return read, written


def _differences(params: Mapping[str, Any]) -> list[str]:
    here = _variables()
    if names := [f"`{n}`" for n in params if n in here and not _same(here[n], params[n])]:
        return [
            f"*This run differs from `params.yaml` in {', '.join(names)}. It writes to "
            "`scratch/`; the paper is built with the values in `params.yaml`.*"
        ]
    return []


def _same(ours: object, theirs: object) -> bool:
    try:
        return bool(ours == theirs)
    except ValueError:  # a NumPy array, which params.yaml cannot hold
        return False
