"""The CUDA path. `python -m pytest tests/test_gpu.py` needs neither DVC nor Jupyter."""

import io
import json

import pytest
import torch
from helpers import (
    CIFAR,
    MODULAR,
    advance,
    every_kind,
    exactly,
    finish,
    nht,
    results,
    set_params,
    trainer,
)

from nhtlib.tasks.device import WARM_UP_STEPS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@every_kind
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-3), ("tf32", 1e-2), ("bf16", 5e-2)]
)
def test_curves_repeat_exactly_and_follow_the_cpus(fields, precision, tolerance):
    first, second = (finish(trainer(fields | {"precision": precision}, "cuda")) for _ in range(2))
    assert first.update.graph is not None
    assert exactly(first) == exactly(second)
    assert {parameter.dtype for parameter in first.model.parameters()} == {torch.float32}
    for name in ("sq_norm", "train_loss"):
        expected = [row[name] for row in finish(trainer(fields)).rows]
        assert [row[name] for row in first.rows] == pytest.approx(expected, rel=tolerance)


@every_kind
def test_a_graph_gives_the_bits_of_plain_steps(fields, monkeypatch):
    fields = fields | {"schedule": "cosine"}
    replayed = finish(trainer(fields, "cuda"))
    monkeypatch.setenv("NHT_CUDA_GRAPHS", "0")
    plain = finish(trainer(fields, "cuda"))
    assert plain.update.graph is None
    assert exactly(plain) == exactly(replayed)


def test_a_step_that_cannot_be_recorded_falls_back():
    running = trainer(MODULAR, "cuda")
    running.model.norm.register_forward_hook(lambda _, __, x: x.cpu().cuda())
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        finish(running)
    assert exactly(running) == exactly(finish(trainer(MODULAR, "cuda")))


@every_kind
def test_a_step_never_makes_the_host_wait(fields, monkeypatch):
    monkeypatch.setenv("NHT_CUDA_GRAPHS", "0")
    running = trainer(fields | {"steps": 10**5, "batch_size": 32}, "cuda")
    steps = running.train()  # one generator, since a new one would copy the epoch's draws again
    for _ in range(WARM_UP_STEPS):
        next(steps)
    torch.cuda.set_sync_debug_mode("error")
    try:
        next(steps)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert running.step == WARM_UP_STEPS


@every_kind
def test_resuming_changes_no_bit(fields):
    running, saved = trainer(fields, "cuda"), io.BytesIO()
    for _ in range(WARM_UP_STEPS + 3):
        advance(running)
    torch.save(running.state_dict(), saved)
    resumed = trainer(fields, "cuda")
    resumed.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), "cpu", weights_only=True))
    assert exactly(finish(resumed)) == exactly(finish(running))


def test_sharing_a_gpu_changes_no_curve(project):
    set_params(project.root, layerwise={"sweep": CIFAR | {"seed": [0, 1, 2]}})
    found = []
    for workers in (1, 3):
        nht(project.root, "train", "06", "--device=cuda", f"--workers={workers}")
        found.append(results(project.root))
        for path in project.runs.iterdir():
            assert json.loads(path.read_text())["origin"]["cuda_graph"]
            path.unlink()
    assert len(found[0]) == 3
    assert found[0] == found[1]


# PyTorch's manual lists both as not deterministic, but the second has a kernel that is.
@pytest.mark.parametrize(
    ("layer", "exact"), [("AdaptiveAvgPool2d((2, 2))", False), ("ReflectionPad2d(1)", True)]
)
def test_a_users_model_trains_and_says_if_its_kernels_are_deterministic(project, layer, exact):
    layers = f"nn.Conv2d(3, 2, 1), nn.{layer}, nn.Flatten(), nn.LazyLinear(10)"
    source = f"import torch\nfrom torch import nn\ndef net():\n    net = nn.Sequential({layers})\n"
    (project.root / "own.py").write_text(source + "    net(torch.ones(1, 3, 8, 8))\n    return net")
    nht(project.root, "train", json.dumps(CIFAR | {"model": "own.py:net"}), "--device=cuda")
    assert json.loads(next(project.runs.iterdir()).read_text())["origin"]["deterministic"] == exact
