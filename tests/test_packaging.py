"""The package lists agree, the layers import only downwards, and a wheel holds the project."""

import shutil
import subprocess
import sys
import tarfile
import tomllib

import pytest
from helpers import ROOT, nht
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ruamel.yaml import YAML

from nhtlib import NhtError
from nhtlib.layout import init

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
GROUPS = [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
REQUIRED = [Requirement(line) for group in GROUPS for line in group]
CONDA_NAMES = {"torch": "pytorch", "matplotlib": "matplotlib-base", "pypandoc-binary": "pypandoc"}
CONDA_NAMES["typst"] = "typst-py"


def test_conda_and_pip_list_the_same_packages():
    listed = YAML(typ="safe").load(ROOT / "environment.yml")["dependencies"]
    pip = {f"{CONDA_NAMES.get(r.name, r.name)}{r.specifier}" for r in REQUIRED}
    tools = {f"python{PROJECT['requires-python']}", "pip", "make", "git"}
    assert {*listed[:-1], *listed[-1]["pip"]} == pip | tools | {"--editable=."}


def test_every_package_is_pinned_within_its_range():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pairs = (line.split("==") for line in lines if not line.startswith("#"))
    pins = {canonicalize_name(name): pin for name, pin in pairs}
    assert [r for r in REQUIRED if pins[canonicalize_name(r.name)] not in r.specifier] == []


@pytest.mark.parametrize(
    ("module", "forbidden"),
    [
        ("nhtlib.analysis", {"torch", "nhtlib.training", "matplotlib", "IPython"}),
        ("nhtlib.training", {"torch", "nhtlib.analysis", "matplotlib", "IPython", "dvc"}),
        ("nhtlib.training.worker", {"nhtlib.analysis", "matplotlib", "IPython", "dvc"}),
        (
            "nhtlib.report.runner",
            {"torch", "matplotlib", "scipy", "nhtlib.diagnosis", "nhtlib.cli"},
        ),
        ("nhtlib.report.section", {"torch", "nhtlib.diagnosis", "nhtlib.cli"}),
        ("nhtlib.report.paper", {"torch", "nhtlib.diagnosis", "nhtlib.training", "nhtlib.tasks"}),
        ("nhtlib.diagnosis.findings", {"torch", "nhtlib.training", "matplotlib", "IPython"}),
    ],
)
def test_a_layer_imports_only_what_it_may(module, forbidden):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert module in loaded
    assert not loaded & forbidden


def test_a_wheel_built_from_the_source_archive_lays_out_the_project(tmp_path):
    """The wheel is unpacked rather than installed, which needs no network."""

    def build(kind, folder):
        script = f"from setuptools import build_meta; build_meta.build_{kind}({str(tmp_path)!r})"
        subprocess.run([sys.executable, "-c", script], cwd=folder, check=True, capture_output=True)

    init(tmp_path / "source")
    (tmp_path / "source/data/runs/folder-0.json").write_text("a user's own run")
    build("sdist", tmp_path / "source")
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as archive:
        assert not [name for name in archive.getnames() if "folder-0" in name]
        archive.extractall(tmp_path / "sdist", filter="data")
    build("wheel", next((tmp_path / "sdist").iterdir()))
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")

    nht(tmp_path / "site", "init", tmp_path / "new project")
    init(tmp_path / "expected")
    made, expected = (
        {path.relative_to(top): path.read_bytes() for path in top.rglob("*") if path.is_file()}
        for top in (tmp_path / "new project", tmp_path / "expected")
    )
    assert made.keys() == expected.keys()
    assert made == expected
    assert "Nothing to train" in nht(tmp_path / "new project", "plan")


def test_init_leaves_a_folder_with_files_alone(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    with pytest.raises(NhtError, match="not an empty folder"):
        init(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
