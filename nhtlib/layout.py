"""The files that make up a project, for `nht init`, the smoke test and the wheel.

setup.py imports this before anything is installed, so it uses the standard library alone.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from nhtlib.core.errors import NhtError

PACKAGE = Path(__file__).parent
TEMPLATE = "_template"  # the folder of a wheel's package that holds the rest of the project
PIPELINE = (
    *("dvc.yaml", "params.yaml", ".dvc/config", ".dvcignore", "profiles", "notebooks"),
    "data/weights/README.md",  # a stage depends on this folder, but the weights are too large
)
PROJECT = (
    *PIPELINE,
    *(
        "data/runs",
        "benchmarks",
        "docs",
        "scripts",
        "tests",
        "README.md",
        "LICENSE",
        "CITATION.cff",
        "Makefile",
    ),
    *("pyproject.toml", "setup.py", "MANIFEST.in", "constraints.txt", "environment.yml"),
    *("full-size.yaml", ".gitignore", ".gitattributes", ".dvc/.gitignore"),
)
_LEFT_OUT = shutil.ignore_patterns("__pycache__", ".*", "folder-*.json", TEMPLATE)


def copy_files(root: Path, names: Iterable[str], folder: Path) -> None:
    """The copies are writable, even if the installed package is not."""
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
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise NhtError(f"{folder} is not an empty folder. Name a new one.")
    root = PACKAGE / TEMPLATE if (PACKAGE / TEMPLATE).is_dir() else PACKAGE.parent
    if any(
        folder.resolve().is_relative_to((root / name).resolve()) for name in (*PROJECT, PACKAGE)
    ):
        raise NhtError(f"{folder} lies inside a folder that has to be copied. Name another.")
    lay_out(root, PROJECT, folder)


def copy_pipeline(root: Path, folder: Path, profile: str) -> None:
    """Lay out the pipeline in `folder` with no records, no results and no git."""
    from ruamel.yaml import YAML

    lay_out(
        root, [*PIPELINE, *(name for name in ["data/claims.csv"] if (root / name).exists())], folder
    )
    yaml = YAML()
    params = yaml.load(folder / "params.yaml")
    params["profile"] = profile
    params.pop("compute", None)  # a smoke test belongs on this machine, not on a cluster
    yaml.dump(params, folder / "params.yaml")


def smoke(root: Path) -> None:
    """The whole pipeline, trained from nothing in a scratch copy of the project."""
    folder = root / "scratch" / "smoke"
    shutil.rmtree(folder, ignore_errors=True)
    copy_pipeline(root, folder, "smoke")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    environment = os.environ | {"PATH": path, "NHT_OFFLINE": "1"}
    # Training first lets one set of workers serve every section.
    for command in (["nhtlib", "train"], ["dvc", "repro"]):
        if subprocess.run([sys.executable, "-m", *command], cwd=folder, env=environment).returncode:
            raise NhtError("the smoke pipeline failed in scratch/smoke; see above.")
    print("The smoke paper is scratch/smoke/reports/paper.html.")
