"""The whole pipeline, trained from nothing in a scratch copy of the project."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

from nhtlib._errors import NhtError
from nhtlib._project import Project

_PIPELINE = (
    *("dvc.yaml", "params.yaml", ".dvc/config", ".dvcignore"),
    *("profiles", "notebooks", "nhtlib", "data/claims.csv"),
)


def copy_pipeline(project: Project, folder: Path, profile: str) -> None:
    """Lay out the pipeline in `folder` with no records, no results and no git."""
    for name in _PIPELINE:
        source, target = project.root / name, folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        else:
            shutil.copy(source, target)
    (folder / ".dvc" / "config.local").write_text("[core]\n    no_scm = true\n")
    yaml = YAML()
    params = yaml.load(folder / "params.yaml")
    params["profile"] = profile
    params.pop("compute", None)  # a smoke test belongs on this machine, not on a cluster
    yaml.dump(params, folder / "params.yaml")


def smoke(project: Project) -> None:
    folder = project.root / "scratch" / "smoke"
    shutil.rmtree(folder, ignore_errors=True)
    copy_pipeline(project, folder, "smoke")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    environment = os.environ | {"PATH": path, "NHT_OFFLINE": "1"}
    # Training first lets one set of workers serve every section.
    for command in (["nhtlib", "train"], ["dvc", "repro"]):
        if subprocess.run([sys.executable, "-m", *command], cwd=folder, env=environment).returncode:
            raise NhtError(f"the smoke pipeline failed in {project.show(folder)}; see above.")
    print(f"The smoke paper is {project.show(Project(folder).reports / 'paper.html')}.")
