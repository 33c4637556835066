"""Other systems, Pythons and programs than the ones that the tests run on."""

import os
import subprocess
import sys
from unittest import mock

import pytest
import torch
from helpers import ROOT

from nhtlib.pipeline.paper import pandoc_path
from nhtlib.tasks.device import configure
from supported import obstacle


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        (((3, 15, 0), "Linux", "x86_64", ""), "3.11.4 to 3.14"),
        (((3, 11, 3), "Linux", "x86_64", ""), "3.11.4 to 3.14"),
        (((3, 12, 0), "Darwin", "arm64", "13.6"), "macOS 14"),
        (((3, 12, 0), "Darwin", "x86_64", "15.1"), "Apple silicon"),
        (((3, 12, 0), "Windows", "AMD64", ""), "use WSL"),
    ],
)
def test_a_machine_that_the_pins_have_no_wheel_for_is_told_so(machine, words):
    assert words in obstacle(*machine)


def test_those_with_a_wheel_are_let_through():
    assert not obstacle((3, 14, 2), "Linux", "aarch64", "")
    assert not obstacle((3, 11, 4), "Darwin", "arm64", "14.0")


def program(path, prints):
    path.write_text(f"#!/bin/sh\necho {prints}\n")
    path.chmod(0o755)
    return path


def test_a_python_that_is_not_the_environments_is_not_ignored(tmp_path):
    command = ["make", "setup", f"PYTHON={program(tmp_path / 'python3.99', 3.99)}"]
    names = os.environ | {"VIRTUAL_ENV": sys.prefix, "MAKEFLAGS": ""}
    done = subprocess.run(command, cwd=ROOT, env=names, capture_output=True, text=True)
    assert done.returncode
    assert "was made with another Python" in done.stderr


@pytest.mark.parametrize("command", ["train", "verify"])
def test_windows_is_told_to_use_wsl(command):
    script = "import platform, sys, torch; platform.system = lambda: 'Windows'\n"
    script += "sys.modules.update(resource=None, fcntl=None); import nhtlib.__main__"
    done = subprocess.run([sys.executable, "-c", script, command], capture_output=True, text=True)
    assert (done.returncode, done.stderr.splitlines()[0][-8:]) == (1, "use WSL.")


def test_a_newer_pandoc_on_the_path_is_not_used(tmp_path, monkeypatch):
    program(tmp_path / "pandoc", "pandoc 99.0")
    monkeypatch.setenv("PATH", str(tmp_path))
    version = subprocess.run([pandoc_path(), "--version"], capture_output=True, text=True).stdout
    assert version.startswith("pandoc 3.")


@pytest.mark.parametrize("own", [False, True])
def test_on_cuda_only_a_users_code_may_lack_a_deterministic_kernel(own):
    with (
        mock.patch("torch.cuda.set_device"),
        mock.patch("torch.backends"),
        mock.patch.dict(os.environ),
    ):
        configure(torch.device("cuda"), "fp32", lenient=own)
    assert torch.are_deterministic_algorithms_enabled()
    assert torch.is_deterministic_algorithms_warn_only_enabled() == own
