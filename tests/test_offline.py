"""scripts/offline.py: a bundle trains by itself, and what it brings home joins the store."""

import os
import runpy
import shutil
import subprocess
import sys
import tarfile

import pytest
from helpers import ROOT

from nhtlib.training import read_stored

SCRIPT = runpy.run_path(str(ROOT / "scripts/offline.py"))
pytestmark = pytest.mark.release


@pytest.fixture
def node(tmp_path):
    """An unpacked bundle with no wheels, since this Python has every package."""
    command = [sys.executable, ROOT / "scripts/offline.py", "pack", tmp_path / "bundle.tar"]
    subprocess.run([*command, "--without", "torchvision", *SCRIPT["PACKAGES"].split()], check=True)
    shutil.unpack_archive(tmp_path / "bundle.tar", tmp_path / "node", filter="data")
    (tmp_path / "node/nht/mine.yaml").write_text(
        "{profile: smoke, sweeps: [{task: modular, steps: 5, seed: 9}, "
        "{task: modular, steps: 1000000, stop_after: 1000000, seed: 9}]}"
    )
    return tmp_path / "node/nht"


def run(node, *options):
    command = [sys.executable, node / "scripts/offline.py", "run", "--device=cpu", *options]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def test_it_brings_home_the_new_record_the_weights_and_the_checkpoint(node, project):
    # Only a full-size run leaves weights there, so a published file stands in for a new one.
    weights = min(ROOT.glob("data/weights/*.safetensors"))
    (node / "data/weights").mkdir()
    shutil.copy(weights, node / "data/weights")
    done = run(node, "mine.yaml", "--minutes=1.5", "--steps", "train")
    assert done.returncode == 0, done.stderr
    with tarfile.open(node / "bring-home.tar.gz") as archive:
        kinds = [name.rpartition(".")[2] for name in archive.getnames() if "/modular-" in name]
        assert sum(name.endswith(".json") for name in archive.getnames()) == 1
        archive.extractall(project.root, filter="data")
    assert (kinds.count("json"), kinds.count("checkpoint")) == (1, 1)
    assert len(read_stored({"task": "modular", "steps": 5, "seed": 9}, "smoke").runs) == 1
    assert (project.root / "data/weights" / weights.name).read_bytes() == weights.read_bytes()


def test_a_step_that_fails_is_named_and_the_logs_still_come_home(node):
    done = run(node, "absent.yaml", "--steps", "train")
    assert (done.returncode, done.stderr) == (1, "error: train failed. The logs say why.\n")
    with tarfile.open(node / "bring-home.tar.gz") as archive:
        assert b"absent.yaml" in archive.extractfile("scratch/offline/train.txt").read()
