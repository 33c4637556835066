"""Stored weights are checked when they are read."""

import json
import shutil

import pytest
from helpers import MODULAR, ROOT

from nhtlib import NhtError
from nhtlib.training import read_stored, train

PUBLISHED = sorted(ROOT.glob("data/weights/*.safetensors"))


def copied(project, weights):
    project.runs.mkdir(parents=True)
    record = json.loads(
        shutil.copy(
            ROOT / f"data/runs/{weights.stem}.json", project.runs / f"{weights.stem}.json"
        ).read_bytes()
    )
    (project.store / "weights").mkdir(exist_ok=True)
    return record, shutil.copy(weights, project.store / "weights" / weights.name)


def norm(model):
    return sum(p.detach().double().square().sum().item() for p in model.parameters())


def zero_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


@pytest.mark.parametrize("weights", PUBLISHED, ids=lambda path: path.stem)
def test_published_weights_load_in_silence_and_give_the_norm_in_their_record(
    project, capsys, weights
):
    record, _ = copied(project, weights)
    model = read_stored(record["spec"], "paper").model(weights.stem)
    assert norm(model) == pytest.approx(record["final"]["sq_norm"], rel=1e-6)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    "damage", [zero_half, lambda path: path.write_bytes(PUBLISHED[1].read_bytes())]
)
def test_published_weights_that_are_half_zero_or_another_runs_are_damaged(project, damage):
    record, path = copied(project, PUBLISHED[0])
    damage(path)
    with pytest.raises(NhtError, match="altered or damaged"):
        read_stored(record["spec"], "paper").model(path.stem)


@pytest.mark.release
def test_damaged_weights_in_the_cache_are_trained_again(project, capsys):
    found = train(MODULAR | {"seed": 0}, "cpu")
    zero_half(path := next(project.cache.glob("runs/*.safetensors")))
    assert norm(found.model(path.stem)) == pytest.approx(found.runs["sq_norm"][0], rel=1e-6)
    assert "drift" not in capsys.readouterr().err
