"""A notebook's cell of parameters, read and rewritten without running it."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nhtlib.core.errors import NhtError

COMPUTED: Any = object()  # stands for a value that only running the cell would give


def is_sweep(parameter: str) -> bool:
    return parameter == "sweep" or parameter.endswith("_sweep")


def code_cells(notebook: Path) -> tuple[str, list[str]]:
    """The source of the cell tagged `parameters`, and of the other code cells."""
    try:
        cells = json.loads(notebook.read_bytes())["cells"]
        tagged = [cell for cell in cells if "parameters" in cell["metadata"].get("tags", [])]
        others = [cell for cell in cells if cell["cell_type"] == "code" and cell not in tagged]
    except (ValueError, KeyError, TypeError):
        raise NhtError(f"{notebook.name} is not a readable notebook. Restore it.") from None
    if len(tagged) != 1:
        raise NhtError(f"{notebook.name} needs exactly one cell tagged `parameters`.")
    return "".join(tagged[0]["source"]), ["".join(cell["source"]) for cell in others]


def cell_parameters(notebook: Path) -> dict[str, Any]:
    """The values in the cell tagged `parameters`, as it was last saved."""
    try:
        return assigned(code_cells(notebook)[0])
    except SyntaxError as error:
        where = f"line {error.lineno} of the parameters cell of {notebook.name}"
        raise NhtError(f"{where} is not plain Python: {error.msg}.") from None


def assigned(source: str) -> dict[str, Any]:
    """Each name that `source` sets, with its value if that is written out, or else `COMPUTED`."""
    values: dict[str, Any] = {}
    for statement in ast.parse(source).body:
        values |= dict.fromkeys(_changed(statement, values), COMPUTED)
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                with suppress(ValueError, TypeError):
                    values[name] = ast.literal_eval(value)
    return values


def with_values(source: str, values: Mapping[str, Any]) -> str:
    """`source`, edited to set these `values`. Lines that do so already keep their layout."""
    own = assigned(source)
    wrong = {name for name in values if own[name] != values[name]}
    text, waiting = source.encode(), set(wrong)  # the columns of a syntax tree count bytes
    starts = [0]
    for line in text.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))
    pieces, done = [], 0
    for node in ast.parse(source).body:
        if not wrong & (changed := _changed(node, own).keys()):
            continue
        assert node.end_lineno is not None
        assert node.end_col_offset is not None
        names = [name for name in changed if name in waiting or name in values.keys() - wrong]
        lines = "\n".join(f"{name} = {_literal(values[name])}" for name in names)
        pieces += [text[done : starts[node.lineno - 1] + node.col_offset], lines.encode()]
        waiting, done = waiting - changed, starts[node.end_lineno - 1] + node.end_col_offset
    return b"".join([*pieces, text[done:]]).decode()


def _changed(statement: ast.stmt, known: Mapping[str, Any]) -> dict[str, None]:
    """The names that a statement sets, and those of the `known` that it may change in place."""
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return {name: None}
    changed = []
    for node in ast.walk(statement):
        inner = node.func if isinstance(node, ast.Call) else node
        if isinstance(node, ast.Call) or isinstance(
            getattr(node, "ctx", None), ast.Store | ast.Del
        ):
            while isinstance(inner, ast.Attribute | ast.Subscript):
                inner = inner.value
            if isinstance(inner, ast.Name) and (inner is node or inner.id in known):
                changed.append(inner.id)
    return dict.fromkeys(changed)


def _literal(value: object) -> str:
    if not isinstance(value, dict) or not value:
        return repr(value)
    return "\n".join(["{", *(f"    {name!r}: {item!r}," for name, item in value.items()), "}"])
