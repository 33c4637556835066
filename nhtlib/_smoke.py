"""The whole pipeline, trained from nothing in a scratch copy of the project."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

from nhtlib._errors import NhtError
from nhtlib._layout import PIPELINE, lay_out
from nhtlib._project import Project


def copy_pipeline(project: Project, folder: Path, profile: str) -> None:
    """Lay out the pipeline in `folder` with no records, no results and no git."""
    lay_out(project.root, PIPELINE, folder)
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
