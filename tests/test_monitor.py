"""`NormMonitor` in the loops that people write."""

import collections
import copy
import json
import random
import resource

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from nhtlib import NhtError, NormMonitor, diagnose


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.BatchNorm1d(8), nn.Linear(8, 2))


def train(model, optimizer, steps, monitor=None):
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(6, 4)).square().mean().backward()
        optimizer.step()
        if monitor:
            monitor.log(train_acc=torch.tensor(1.0), val_acc=0.5)


def squared(parameters):
    return sum(float(p.detach().double().square().sum()) for p in parameters)


def test_it_changes_neither_training_nor_any_random_state(tmp_path):
    def outcome(watched):
        random.seed(0)
        np.random.set_state(np.random.RandomState(0).get_state())  # noqa: NPY002
        model = network()
        optimizer = torch.optim.AdamW(model.parameters())
        path = tmp_path / "log.jsonl"
        train(model, optimizer, 3, watched and NormMonitor(model, optimizer, path, live=True))
        draws = [random.random(), np.random.random(), torch.rand(1).item()]  # noqa: NPY002
        return draws, [value.tolist() for value in model.state_dict().values()]

    assert outcome(watched=True) == outcome(watched=False)


def test_it_logs_each_layer_the_head_and_each_groups_summed_decay(tmp_path):
    model = network()
    groups = [{"params": model[:3].parameters()}, {"params": model[3].parameters(), "lr": 0.01}]
    optimizer = torch.optim.SGD(groups, lr=0.1, weight_decay=0.5)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    monitor = NormMonitor(model, optimizer, tmp_path / "log.jsonl", every=2)
    for _ in range(7):
        train(model, optimizer, 1)
        schedule.step()
    monitor.close()
    train(model, torch.optim.SGD(model.parameters(), lr=0), 1)
    last, series = monitor.history.iloc[-1], 2 - 0.5**6
    assert list(monitor.history["step"]) == [0, 2, 4, 6, 7]
    assert last["sq_norm"] == pytest.approx(squared(model.parameters()))
    assert last["sq_norm/0"] == pytest.approx(squared(model[0].parameters()))
    assert last["head_sq_norm"] == pytest.approx(squared(model[3].parameters()))
    assert last["summed_decay/0"] == pytest.approx(0.05 * series)
    assert last["summed_decay/1"] == pytest.approx(0.005 * series)
    assert diagnose(tmp_path / "log.jsonl") == diagnose(monitor)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_tied_weights_count_once_frozen_ones_never_and_half_precision_does_not_overflow(dtype):
    layers = {"embed": nn.Embedding(10, 4), "lm_head": nn.Linear(4, 10, bias=False)}
    model = nn.ModuleDict(layers | {"frozen": nn.Linear(4, 4).requires_grad_(False)}).to(dtype)
    model.lm_head.weight = nn.init.constant_(model.embed.weight, 256)
    monitor = NormMonitor(model, torch.optim.SGD(model.parameters()))
    monitor.log()
    assert monitor.head == "lm_head"
    assert list(monitor.history.loc[0, ["sq_norm", "head_sq_norm"]]) == [40 * 256**2] * 2


def test_a_compiled_or_distributed_model_logs_as_the_plain_one(tmp_path):
    def history(wrap):
        model = wrap(network())
        optimizer = torch.optim.AdamW(model.parameters())
        train(model, optimizer, 2, monitor := NormMonitor(model, optimizer))
        return monitor.history.to_json(double_precision=5)

    def compiled(model):
        return torch.compile(model, backend="eager")

    plain = history(lambda model: model)
    assert history(compiled) == plain
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        torch.distributed.init_process_group("gloo", f"file://{tmp_path}/s", world_size=1, rank=0)
    try:
        assert history(lambda model: compiled(nn.parallel.DistributedDataParallel(model))) == plain
    finally:
        torch.distributed.destroy_process_group()


def test_only_rank_0_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 1)
    optimizer = torch.optim.AdamW((model := network()).parameters())
    train(model, optimizer, 2, NormMonitor(model, optimizer, tmp_path / "log.jsonl"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
def test_a_restart_from_an_earlier_checkpoint_gives_the_unbroken_log(tmp_path, kind):
    def begin():
        optimizer = kind((model := network()).parameters(), lr=0.1, weight_decay=0.1)
        return model, optimizer, NormMonitor(model, optimizer, tmp_path / "log.jsonl")

    model, optimizer, unbroken = begin()
    train(model, optimizer, 3, unbroken)
    saved = copy.deepcopy([model.state_dict(), optimizer.state_dict(), torch.get_rng_state()])
    train(model, optimizer, 4, unbroken)
    with (tmp_path / "log.jsonl").open("a") as file:
        file.write('{"step": 8, "lr"')

    model, optimizer, restarted = begin()
    model.load_state_dict(saved[0])
    optimizer.load_state_dict(saved[1])
    torch.set_rng_state(saved[2])
    train(model, optimizer, 1, restarted)
    assert diagnose(tmp_path / "log.jsonl") == diagnose(restarted)
    train(model, optimizer, 3, restarted)
    pd.testing.assert_frame_equal(restarted.history, unbroken.history, check_exact=True)
    assert diagnose(tmp_path / "log.jsonl") == diagnose(unbroken)


@pytest.mark.filterwarnings("ignore:NormMonitor starts a new run")
@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
@pytest.mark.parametrize("scale", [1, 2], ids=["the same seed", "another"])
def test_two_runs_of_one_script_stay_apart_and_readable(tmp_path, kind, scale):
    path, monitors = tmp_path / "norms.jsonl", []
    for steps, factor in ((6, 1), (4, scale)):
        (model := network())[0].weight.data *= factor
        optimizer = kind(model.parameters(), lr=0.01 * steps)
        monitors.append(NormMonitor(model, optimizer, path))
        train(model, optimizer, steps, monitors[-1])
    assert [monitor.history["step"].max() for monitor in monitors] == [6, 4]
    with pytest.raises(NhtError, match="several runs: '1', '2'"):
        diagnose(path)
    assert [diagnose(path, run=n) for n in (1, 2)] == list(map(diagnose, monitors))
    # Earlier releases wrote no second header.
    header, *lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join([header, *(line for line in lines if line != header)]))
    assert diagnose(path, run=1) == diagnose(monitors[0])


def test_a_frozen_copy_in_the_head_counts_no_more_than_in_v():
    head = nn.ModuleDict({"kept": nn.Linear(4, 2).requires_grad_(False), "new": nn.Linear(4, 2)})
    model = nn.ModuleDict({"classifier": head})
    (monitor := NormMonitor(model, torch.optim.SGD(model.parameters()), head="classifier")).log()
    found = monitor.history.loc[0, ["sq_norm", "head_sq_norm"]].tolist()
    assert found == pytest.approx([squared(head["new"].parameters())] * 2)


def test_a_step_that_a_gradient_scaler_skips_is_not_counted():
    optimizer = torch.optim.AdamW((model := network()).parameters(), fused=True)
    monitor, scaler = NormMonitor(model, optimizer), torch.amp.GradScaler("cpu")
    for step in range(10):
        optimizer.zero_grad()
        scaler.scale(model(torch.randn(6, 4)).square().mean() / (step % 4 != 1)).backward()
        scaler.step(optimizer)
        scaler.update()
    monitor.close()
    assert monitor.history["step"].iloc[-1] == 7 == optimizer.state[model[0].bias]["step"]


class TwoPhase(torch.optim.Optimizer):
    """Like SAM, whose own `step` is never called."""

    def __init__(self, parameters):
        super().__init__(parameters, {})
        self.base_optimizer = torch.optim.SGD(self.param_groups, lr=0.1)


class Extended(torch.optim.SGD):
    def step(self):
        return super().step()


def test_a_wrapped_or_extended_optimiser_counts_each_update_once_and_an_idle_one_warns():
    two_phase = TwoPhase((model := network()).parameters())
    for given, stepped in [
        (two_phase, two_phase.base_optimizer),
        [Extended(model.parameters())] * 2,
    ]:
        train(model, stepped, 10, monitor := NormMonitor(model, given))
        assert monitor.history["step"].tolist() == list(range(11))
    with pytest.warns(UserWarning, match="has seen no step"):
        train(model, stepped, 2, NormMonitor(model, torch.optim.SGD(model.parameters())))


def test_unfreezing_is_no_growth_and_a_restart_after_it_changes_nothing(tmp_path):
    model, path = network(), tmp_path / "log.jsonl"
    model[:3].requires_grad_(False)
    optimizer = torch.optim.AdamW(model[3].parameters(), lr=1e-4)
    train(model, optimizer, 6, monitor := NormMonitor(model, optimizer, path))
    optimizer.add_param_group({"params": model[:3].requires_grad_().parameters(), "lr": 1e-5})
    train(model, optimizer, 4, monitor)
    monitor.close()
    assert monitor.history["summed_lr"].iloc[-1] == pytest.approx(6e-4 + 4e-5)
    assert monitor.history["sq_norm"].iloc[-1] == pytest.approx(squared(model.parameters()))
    model[0].requires_grad_(False)
    (restarted := NormMonitor(model, optimizer, path)).log()
    pd.testing.assert_frame_equal(restarted.history, monitor.history, check_like=True)
    assert diagnose(path).norm_shape == "flat"


def test_a_parametrised_head_is_found_and_a_lazy_layer_counts_once_it_is_made():
    layers = {"head": nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)), "z": nn.LazyLinear(2)}
    model = nn.Sequential(collections.OrderedDict(layers))
    monitor = NormMonitor(model, optimizer := torch.optim.SGD(model.parameters()))
    monitor.log()
    first = monitor.history.iloc[0]
    assert monitor.head == "head"
    assert (
        first["sq_norm"] == first["sq_norm/head"] == pytest.approx(squared(model.head.parameters()))
    )
    train(model, optimizer, 1, monitor)
    assert monitor.history["sq_norm"].iloc[-1] == pytest.approx(squared(model.parameters()))


def test_a_sharded_model_is_refused(tmp_path, monkeypatch):
    from torch.distributed.fsdp import fully_shard

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/s", world_size=1, rank=0)
    try:
        model = fully_shard(network(), mesh=torch.distributed.init_device_mesh("cpu", (1,)))
        with pytest.raises(NhtError, match="sharded"):
            NormMonitor(model, torch.optim.SGD(model.parameters()))
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize(
    ("kind", "options", "explains"),
    [("AdamW", {}, True), ("SGD", {"momentum": 0.9}, None), ("Adam", {}, None)],
)
def test_the_schedule_is_held_only_against_adamw(tmp_path, kind, options, explains):
    model = network()
    optimizer = getattr(torch.optim, kind)(model.parameters(), 0.01, weight_decay=0.5, **options)
    NormMonitor(model, optimizer, tmp_path / "log.jsonl", every=5)
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    for _ in range(20):
        optimizer.step()
    found = diagnose(tmp_path / "log.jsonl")
    assert (found.norm_shape, found.schedule_explains) == ("decaying", explains)
    assert kind.lower() in found.sentences[1].lower()


def test_a_full_disk_loses_one_row_and_training_goes_on(tmp_path):
    optimizer, path = torch.optim.SGD((model := network()).parameters()), tmp_path / "log.jsonl"
    NormMonitor(model, optimizer, path, every=1)
    train(model, optimizer, 2)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.warns(UserWarning, match="lost a row"):  # noqa: PT031
        resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 20, limits[1]))
        try:
            train(model, optimizer, 1)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    train(model, optimizer, 2)
    steps = [json.loads(line).get("step") for line in path.read_text().splitlines()]
    assert steps == [None, 0, 1, 2, 4, 5]

    path.write_text(path.read_text().replace('{"step": 2', '{"step": 9, "lr{"step": 2'))
    assert diagnose(path)._curve["step"].tolist() == [0, 1, 4, 5]
    assert NormMonitor(model, optimizer, path).history["step"].tolist() == [0, 1, 4, 5]


def test_a_log_of_format_1_opens(tmp_path):
    rows = [f'{{"step": {n}, "sq_norm": {8 / 2**n}, "loss": "nan"}}\n' for n in range(4)]
    (path := tmp_path / "log").write_text(
        '{"nhtlib_monitor_format": 1, "head": ""}\n' + "".join(rows)
    )
    assert diagnose(path).decay_percent == 75
    monitor = NormMonitor(model := network(), torch.optim.SGD(model.parameters()), path)
    assert list(monitor.history["sq_norm"]) == [8, 4, 2, 1]


def test_mistakes_are_named_and_another_file_is_left_alone(tmp_path):
    optimizer = torch.optim.SGD((model := network()).parameters())
    (path := tmp_path / "results.csv").write_text("mine\n")
    with pytest.raises(NhtError, match="not an intact monitor log"):
        NormMonitor(model, optimizer, path)
    assert path.read_text() == "mine\n"
    with pytest.raises(NhtError, match="unknown head 'fc'"):
        NormMonitor(model, optimizer, head="fc")
    with pytest.raises(NhtError, match="give one number"):
        NormMonitor(model, optimizer).log(loss=torch.ones(2))
    with pytest.raises(NhtError, match="logs 'step' itself"):
        NormMonitor(model, optimizer).log(step=1)
