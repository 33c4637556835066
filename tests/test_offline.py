"""scripts/offline.py: a bundle trains by itself, and what it brings home joins the store."""

import json
import os
import runpy
import signal
import subprocess
import sys
import tarfile
from argparse import Namespace

import pytest
from helpers import CIFAR, ROOT, results, wait_for

from nhtlib.layout import copy_files
from nhtlib.training import read_stored

SCRIPT = runpy.run_path(str(ROOT / "scripts/offline.py"))
SHORT = CIFAR | {"seed": 9}
ENDLESS = {"task": "modular", "p": 11, "width": 16, "steps": 10**6, "stop_after": 10**6, "seed": 9}


def script(folder, *arguments):
    return [sys.executable, folder / "scripts/offline.py", *map(str, arguments)]


def join(parts, folder):
    """Unpack a folder of parts, as the manual says."""
    folder.mkdir(exist_ok=True)
    options = "xz" if ".gz." in parts.name else "x"
    subprocess.run(["sh", "-c", f'cat "$0"/* | tar {options}', parts], cwd=folder, check=True)


@pytest.fixture
def node(project, tmp_path):
    """An unpacked bundle. This Python reports that it has every package, so there is no wheel."""
    copy_files(ROOT, ["scripts"], project.root)
    params = project.root / "params.yaml"
    params.write_text(params.read_text().replace("{device: cpu}", "{checkpoint_seconds: 1}"))
    (report := tmp_path / "node.json").write_bytes(subprocess.check_output(script(ROOT, "report")))
    report.write_text(json.dumps(json.loads(report.read_bytes()) | {"data": []}))
    sweeps = [SHORT, ENDLESS, "{task: waterbirds}"]
    options = ["--runs=2", f"--node={report}", "--part-mb=1"]
    pack = script(project.root, "pack", tmp_path / "bundle.tar", *sweeps, *options)
    subprocess.run(pack, check=True, env=os.environ | {"PYTHONPATH": str(project.root)})
    (parts,) = tmp_path.glob("bundle.tar.*")
    assert max(path.stat().st_size for path in parts.iterdir()) == 10**6
    join(parts, tmp_path / "node")
    return tmp_path / "node/nht"


@pytest.mark.release
def test_a_bundle_has_only_what_the_node_lacks_and_a_kill_loses_no_result(node, project):
    assert not any((node / "wheels").iterdir())
    (packed,) = (node / "packed").iterdir()
    assert packed.name.startswith("cifar-")
    assert any(packed.glob("*.webp"))
    command = script(node, "run", "--device=cpu", "--steps", "train", "--part-mb=0.01")
    process = subprocess.Popen(command, start_new_session=True)

    def has_both():
        archives = SCRIPT["copies_of"](node / "bring-home.tar.gz")
        try:
            content = b"".join(p.read_bytes() for p in sorted(max(archives).iterdir()))
        except (ValueError, OSError):  # there is none yet, or it has just been replaced
            return False
        return b".checkpoint" in content and b"data/runs/cifar" in content

    try:
        wait_for(has_both)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    join(max(node.glob("bring-home.tar.gz.*")), project.root)
    assert len(read_stored(SHORT, "smoke").runs) == 1
    assert results(project.root) == results(node)
    assert any(project.cache.glob("runs/modular-*.checkpoint"))
    assert any(project.cache.glob("runs/cifar-*.safetensors"))  # which `nht verify` scores
    assert "damaged" not in (project.root / "scratch/offline/train.txt").read_text()
    assert json.loads(subprocess.check_output(script(node, "report")))["data"] == [packed.name]


@pytest.mark.release
def test_a_step_that_fails_is_named_and_the_logs_and_weights_still_come_home(node):
    (node / "data/weights").mkdir(parents=True)
    (node / "data/weights/new.safetensors").write_bytes(b"weights")
    command = script(node, "run", "absent.yaml", "--device=cpu", "--steps", "train")
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "error: train failed. The logs say why.\n")
    with tarfile.open(node / "bring-home.tar.gz") as archive:
        assert b"absent.yaml" in archive.extractfile("scratch/offline/train.txt").read()
        assert archive.extractfile("data/weights/new.safetensors").read() == b"weights"


def test_wheels_are_fetched_only_for_what_is_absent_or_too_old(monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr(subprocess, "run", lambda c: asked.extend(c) or Namespace(returncode=0))
    node = SCRIPT["report"]()
    node["packages"] |= {"pandas": "1.5.0", "torch": "2.12.0+cu128"}
    for name in ("torchvision", "pydantic", "pydantic_core"):
        del node["packages"][name]
    options = Namespace(python=None, torchvision=None, without=[])
    SCRIPT["download_wheels"](tmp_path, node, options)
    names = {word.partition("==")[0] for word in asked if "==" in word}
    assert names == {"pandas", "pydantic", "pydantic-core", "torchvision"}
    assert "torchvision==0.27.*" in asked
