"""Fingerprints source code, so that a run is never served for code that would train it otherwise.

A fingerprint covers a file and all that it imports, without comments, docstrings or layout.
`references.json` lists those of the library that `nht certify` has found to compute the same
thing; they all go by the name of the first.
"""

import ast
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from nhtlib.core.errors import NhtError
from nhtlib.core.project import PACKAGE
from nhtlib.tasks.spec import TASKS, ProblemSpec
from nhtlib.tasks.user_code import UserFunction, parse

REGISTRY = Path(__file__).with_name("references.json")
OWN = "own"  # stands for the library's part in every task of a user's
# What these give a user's file is no part of training, or is in the library's fingerprint already.
_PUBLIC = re.compile(r"nhtlib(\.(training|analysis|report|theory))?")
_NAMED = re.compile(r"(nhtlib[\w.]+):(\w+)")


def registry() -> dict[str, Any]:
    return dict(json.loads(REGISTRY.read_text(encoding="utf-8")))


def certified_name(task: str) -> str:
    """The first fingerprint that computed what the library now does for `task`, or `OWN`."""
    source, known = fingerprint(task), registry().get(task, {}).get("sources", [])
    return str(known[0]) if source in known else source


def fingerprint(task: str) -> str:
    kinds: list[type] = [*TASKS.values(), ProblemSpec]
    others = {base.__name__ for kind in kinds for base in kind.__mro__}
    others -= {kind.__name__ for kind in TASKS.get(task, ProblemSpec).__mro__}
    return _hash(_sources([PACKAGE / "tasks/loop.py"], [], frozenset(others)), PACKAGE)


def user_sources(root: Path, names: Sequence[str]) -> dict[Path, str]:
    """The files of the functions `names`, and what they import from the project, each hashed."""
    root = root.resolve()
    files = [root / UserFunction(root, name).name.rpartition(":")[0] for name in names]
    packages = [p / "__init__.py" for file in files for p in file.parents if root in p.parents]
    places = [*(file.parent for file in files), root]
    found = _sources([*files, *filter(Path.is_file, packages)], places, frozenset())
    for path in found:
        if not path.resolve().is_relative_to(root) and not path.is_relative_to(PACKAGE):
            raise NhtError(f"{path} is imported, but lies outside the project. Move it in.")
    return found


def user_fingerprint(root: Path, names: Sequence[str]) -> str:
    """What a user's functions add to the library's name in a key."""
    return f"+{_hash(user_sources(root, names), root.resolve())}" if names else ""


def _hash(sources: dict[Path, str], root: Path) -> str:
    names = {p: p.relative_to(PACKAGE if PACKAGE in p.parents else root) for p in sources}
    lines = (f"{name} {sources[path]}" for path, name in names.items())
    return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()[:16]


def _sources(files: list[Path], places: list[Path], left_out: frozenset[str]) -> dict[Path, str]:
    """The hash of `files` and of all that they import, from nhtlib or from a user's `places`.

    An `__init__.py` of nhtlib counts whole, but leads on only to what is asked of it or used in it.
    """
    found, waiting = {}, [(file, "*") for file in files]
    for path, asked in waiting:  # which grows meanwhile
        skipped = left_out if path.name == "spec.py" else frozenset()
        found[path], imports, used = _read(path, path.read_bytes(), skipped)
        passes_on = path.name == "__init__.py" and path.is_relative_to(PACKAGE) and asked != "*"
        for level, module, name, alias in imports:
            unwanted = passes_on and alias != asked and alias not in used
            if unwanted or (places and _PUBLIC.fullmatch(module)):
                continue
            ours = module.partition(".")[0] == "nhtlib"
            for top in [path.parents[level - 1]] if level else [PACKAGE.parent] if ours else places:
                waiting += [each for each in _run_by(top, module, name) if each not in waiting]
    return found


def _run_by(top: Path, module: str, name: str) -> Iterator[tuple[Path, str]]:
    """The files below `top` that `from module import name` runs, with what it asks of each."""
    parts = [*filter(None, module.split(".")), name]
    for depth in range(1, len(parts) + 1):
        stem, asked = top.joinpath(*parts[:depth]), [*parts, "*"][depth]
        yield from ((p, asked) for p in (stem / "__init__.py", Path(f"{stem}.py")) if p.is_file())


@lru_cache(maxsize=512)
def _read(
    path: Path, content: bytes, left_out: frozenset[str]
) -> tuple[str, list[tuple[int, str, str, str]], set[str]]:
    """A file's hash, its imports as (dots, module, name, alias), and the names that it uses.

    The classes `left_out` are the specs of other tasks.
    """
    tree = parse(path, content)
    tree.body = [node for node in tree.body if getattr(node, "name", "") not in left_out]
    imports, used = [], set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(0, a.name, "*", a.asname or a.name.partition(".")[0]) for a in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [
                (node.level, node.module or "", a.name, a.asname or a.name) for a in node.names
            ]
        elif isinstance(node, ast.Name):
            used.add(node.id)
        elif isinstance(node, ast.Constant) and (named := _NAMED.fullmatch(str(node.value))):
            imports.append((0, named[1], named[2], ""))  # as a spec names its task and models
    return hashlib.sha256(repr(_canonical(tree)).encode()).hexdigest(), imports, used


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
    """A docstring, or the library's version number."""
    if isinstance(node, ast.Assign):
        return getattr(node.targets[0], "id", "") == "__version__"
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
