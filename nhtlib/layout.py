"""The files that make up a project, for `nht init`, the smoke test and the wheel.

setup.py imports this before anything is installed, so it uses the standard library alone.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

from nhtlib.core.errors import NhtError

PACKAGE = Path(__file__).parent
TEMPLATE = "_template"  # the folder of a wheel's package that holds the rest of the project
PIPELINE = ("dvc.yaml", "params.yaml", ".dvc/config", ".dvcignore", "profiles", "notebooks")
PROJECT = (
    *(*PIPELINE, "data/runs", "data/solutions", "benchmarks", "docs", "scripts", "tests"),
    *("README.md", "CHANGELOG.md", "LICENSE", "CITATION.cff", "Makefile", "pyproject.toml"),
    *("setup.py", "MANIFEST.in", "constraints.txt", "environment.yml", "full-size.yaml"),
    *(".gitignore", ".gitattributes", ".dvc/.gitignore"),
)
_LEFT_OUT = shutil.ignore_patterns("__pycache__", ".*", "folder-*.json", TEMPLATE)


def copy_files(root: Path, names: Iterable[str], folder: Path) -> None:
    """Copy the files and folders `names`. The copies are writable, even if the package is not."""
    for name in names:
        source, target = root / name, folder / name
        if source.is_dir():
            inside = {path.name for path in source.iterdir()}
            copy_files(source, inside - _LEFT_OUT(source, list(inside)), target)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)


def lay_out(root: Path, names: Iterable[str], folder: Path) -> None:
    """Copy `names` and this library, on which every stage depends, and let DVC do without git."""
    copy_files(root, names, folder)
    copy_files(PACKAGE.parent, [PACKAGE.name], folder)
    (folder / ".dvc" / "config.local").write_text("[core]\n    no_scm = true\n")


def init(folder: Path) -> None:
    """Lay out the whole project, with its published records, in a new `folder`."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise NhtError(f"{folder} is not an empty folder. Name a new one.")
    root = PACKAGE / TEMPLATE if (PACKAGE / TEMPLATE).is_dir() else PACKAGE.parent
    copied = [(root / name).resolve() for name in (*PROJECT, PACKAGE)]
    if any(map(folder.resolve().is_relative_to, copied)):
        raise NhtError(f"{folder} lies inside a folder that has to be copied. Name another.")
    lay_out(root, PROJECT, folder)
