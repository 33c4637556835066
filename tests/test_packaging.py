"""The package lists agree, the layers import only downwards, and a wheel holds the project."""

import re
import shutil
import subprocess
import sys
import tarfile
import tomllib

import jedi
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
        ("nhtlib.pipeline.runner", {"torch", "matplotlib", "scipy", "pandas", "nhtlib.cli"}),
        ("nhtlib.report", {"torch", "nhtlib.diagnosis", "nhtlib.verification", "nhtlib.cli"}),
        ("nhtlib.pipeline.paper", {"torch", "nhtlib.diagnosis", "nhtlib.training", "nhtlib.tasks"}),
        ("nhtlib.diagnosis.findings", {"torch", "nhtlib.training", "matplotlib", "IPython"}),
    ],
)
def test_a_layer_imports_only_what_it_may(module, forbidden):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert module in loaded
    assert not loaded & forbidden


def test_only_the_command_and_the_packages_own_face_import_the_diagnosis():
    importers = {
        path.relative_to(ROOT / "nhtlib").as_posix()
        for path in (ROOT / "nhtlib").rglob("*.py")
        if "diagnosis" not in path.parts and "from nhtlib.diagnosis" in path.read_text("utf-8")
    }
    assert importers == {"__init__.py", "cli.py"}


def test_go_to_definition_follows_weight_decay_through_the_files_that_the_manual_names():
    """Each hop is a call in the function that the hop before it led to."""
    hops = {
        "train_all": ["grid", "_spec", "make_spec"],
        "locate": [],
        "train_missing": ["Pool"],
        "serve": ["attempt", "_train", "Trainer", "Optimiser", "_make", "FusedAdamW"],
    }
    sweep, files = ROOT / "nhtlib/training/sweep.py", []
    for first, calls in hops.items():
        path, line = (files[-1] if first == "serve" else sweep), 0
        for name in (first, *calls):
            lines = list(enumerate(path.read_text("utf-8").splitlines(), start=1))
            uses = ((n, re.search(rf"(?<!; )\b{name}\(", text)) for n, text in lines[line:] + lines)
            number, found = next(use for use in uses if use[1])
            script = jedi.Script(path=path, project=jedi.Project(ROOT))
            (target,) = script.goto(number, found.start(), follow_imports=True)
            assert target.name == name
            files.append(path := target.module_path)
            line = target.line
    crossed = list(dict.fromkeys(path.relative_to(ROOT / "nhtlib").as_posix() for path in files))
    assert len(crossed) <= 8
    manual = (ROOT / "docs/architecture.md").read_text("utf-8")
    assert re.findall(r"`(\w+/\w+\.py)`", manual.partition("## From a")[2])[:8] == crossed


@pytest.mark.release
def test_pip_installs_it_from_a_git_url(tmp_path):
    init(source := tmp_path / "source")
    identity = "-c user.name=test -c user.email=test@example.org"
    commit = f"git init -q && git add -A && git {identity} commit -qm start"
    subprocess.run(commit, shell=True, cwd=source, check=True)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    nht(tmp_path, "install", *offline, "--target=site", f"git+{source.as_uri()}", module="pip")
    assert (tmp_path / "site/bin/nht").is_file()
    nht(tmp_path / "site", "init", tmp_path / "new project")
    assert (tmp_path / "new project/nhtlib/report/boat.png").is_file()
    assert "Nothing to train" in nht(tmp_path / "new project", "plan")


@pytest.mark.release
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
