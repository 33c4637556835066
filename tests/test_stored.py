"""Files that released versions wrote still open, whole.

tests/stored holds a small file of each format, just as that release wrote it. Never write one again
with a later version: add a file for each new format instead.
"""

import json
import shutil

import pytest
import torch
from helpers import HEAD, MODULAR, ROOT, finish, trainer

from nhtlib import diagnose
from nhtlib.datasets.backbone import pinned
from nhtlib.tasks.spec import make_spec
from nhtlib.training import read_stored
from nhtlib.training.compute import Orders
from nhtlib.training.locate import locate
from nhtlib.training.worker import attempt

STORED = ROOT / "tests/stored"
NARROW = MODULAR | {"width": 8}


def restore(path, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return shutil.copy(path, folder / path.name)


def test_a_record_gives_all_its_curves_and_its_cached_weights_need_no_training(project, capsys):
    path = restore(STORED / "modular-24099b42841effc2.json", project.runs)
    weights = torch.load(restore(STORED / f"{path.stem}.pt", project.cache / "runs"))
    found = read_stored(NARROW | {"seed": 1}, "cpu")
    for name, values in json.loads(path.read_bytes())["curves"].items():
        assert found.curves[name].dropna().tolist() == [v for v in values if v is not None]
    torch.testing.assert_close(found.model(path.stem).state_dict(), weights, rtol=0, atol=0)
    assert capsys.readouterr().err == ""


def test_a_record_gives_the_predictions_that_its_accuracies_came_from(project):
    restore(STORED / "head-06f5d4f526731706.json", project.runs)
    found = read_stored(HEAD | {"seed": 0}, "cpu")
    given = found.predictions("test").iloc[:, 0]
    right = given == given.index.get_level_values("label")
    assert (len(right), right.mean()) == (100, pytest.approx(found.runs.loc[0, "test_acc"]))
    assert not project.cache.exists()  # which any training would have made


@pytest.mark.parametrize(
    ("key", "fields"),
    [
        ("modular-aff829af1fe49811", MODULAR | {"decayed": "weights", "seed": 0}),  # by daebd90
        ("modular-1d4ddd1edfdb9879", NARROW | {"optimizer": "sgd", "lr": 0.1, "seed": 2}),
    ],
)
def test_a_checkpoint_resumes(project, monkeypatch, key, fields):
    restore(STORED / f"{key}.checkpoint", project.cache / "runs")
    (run,) = locate(project, [make_spec(fields)])
    with monkeypatch.context() as patch:  # this machine then differs from the one that saved it
        patch.setattr("torch.cpu.get_capabilities", lambda: {"cpu_name": "Other"})
        assert attempt(run, "cpu", 30, Orders()).status == "done"
    assert [part["from_step"] for part in run.read_record()["origin"]["segments"]] == [0, 15]
    found = read_stored(fields, "cpu")
    assert found.runs.loc[0, "hardware"].startswith("unknown, ") == ("decayed" in fields)
    for name, value in finish(trainer(fields)).final.items():
        if "norm" in name or "loss" in name:
            assert found.curves[name].iloc[-1] == pytest.approx(value, rel=1e-4)


def test_a_monitor_log_gives_its_events():
    found = diagnose(STORED / "monitor.jsonl")
    assert (found.t_fit, found.t_transition, found.norm_shape) == (10, 20, "decaying")


@pytest.mark.parametrize(("name", "revision"), [("backbones", ""), ("backbones-2", "ed25f3a3")])
def test_backbone_pins_are_read_with_no_download(project, name, revision):
    shutil.copy(STORED / f"{name}.json", project.root / "profiles/backbones.json")
    pin = pinned(project, "facebook/dinov2-small", "waterbirds")
    assert (pin.backbone_sha256[:16], pin.feature_count) == ("ae1e99fcefd534ed", 384)
    assert pin.revision[:8] == revision
