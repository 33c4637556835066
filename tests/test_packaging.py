"""The package lists agree, and the layers import only downwards."""

import subprocess
import sys
import tomllib

import pytest
from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ruamel.yaml import YAML

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
GROUPS = [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
REQUIRED = [Requirement(line) for group in GROUPS for line in group]
CONDA_NAMES = {"torch": "pytorch", "matplotlib": "matplotlib-base", "pypandoc-binary": "pypandoc"}


def test_conda_and_pip_list_the_same_packages():
    listed = YAML(typ="safe").load(ROOT / "environment.yml")["dependencies"]
    pip = {f"{CONDA_NAMES.get(r.name, r.name)}{r.specifier}" for r in REQUIRED}
    tools = {f"python{PROJECT['requires-python']}", "pip", "make", "git"}
    assert {line for line in listed if isinstance(line, str)} == pip | tools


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
        ("nhtlib.training._worker", {"nhtlib.analysis", "matplotlib", "IPython", "dvc"}),
    ],
)
def test_a_layer_imports_only_what_it_may(module, forbidden):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert module in loaded
    assert not loaded & forbidden
