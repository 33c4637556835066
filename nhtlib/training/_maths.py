"""Names the training maths, so that a run is never served for code that would train it otherwise.

The maths of a task is named by a fingerprint of its source, without comments or docstrings.
`maths.json` lists the fingerprints that `nht certify` has found to compute the same thing;
they all go by the name of the first.
"""

import ast
import hashlib
import json
from pathlib import Path
from typing import Any

from nhtlib._layout import PACKAGE

REGISTRY = Path(__file__).with_name("maths.json")
_MODULES = {
    "modular": "_modular_task",
    "cifar": "_cifar_task",
    "waterbirds": "_groups_task",
    "celeba": "_groups_task",
    "folder": "_groups_task",
}


def maths(task: str) -> str:
    """The name of the maths that the source on disk computes for `task`."""
    source = fingerprint(task)
    known = registry().get(task, {}).get("sources", [])
    return str(known[0]) if source in known else source


def registry() -> dict[str, Any]:
    return dict(json.loads(REGISTRY.read_text(encoding="utf-8")))


def fingerprint(task: str) -> str:
    trees = sorted(repr(_canonical(tree)) for tree in sources(task).values())
    return hashlib.sha256("\n".join(trees).encode()).hexdigest()[:16]


def sources(task: str) -> dict[str, ast.Module]:
    """Every module that building a trainer imports, so a new helper cannot be overlooked.

    Other tasks are left out, and so is the spec, whose values are in the key already.
    """
    found: dict[str, ast.Module] = {}
    waiting = ["nhtlib.training._build"]
    while waiting:
        module = waiting.pop()
        top, *parts = module.split(".")
        if top != "nhtlib" or not parts or module in found or parts[-1] == "_spec":
            continue
        other_task = parts[-1] in _MODULES.values() and parts[-1] != _MODULES[task]
        path = PACKAGE.joinpath(*parts).with_suffix(".py")
        if other_task or not path.is_file():
            continue
        found[module] = ast.parse(path.read_bytes(), path)
        for node in ast.walk(found[module]):
            if isinstance(node, ast.Import):
                waiting += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                parent = module.split(".")[: -node.level] if node.level else []
                base = ".".join([*parent, *filter(None, [node.module])])
                waiting += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return found


def _canonical(node: object) -> object:
    """A syntax tree as nested lists. Unlike `ast.dump`, it is the same on every Python."""
    if isinstance(node, list):
        return [_canonical(item) for item in node if not _is_prose(item)]
    if isinstance(node, ast.AST):
        fields = sorted(ast.iter_fields(node), key=lambda field: field[0])
        kept = [(name, _canonical(value)) for name, value in fields if value not in (None, [])]
        return [type(node).__name__, kept]
    return ascii(node)


def _is_prose(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
