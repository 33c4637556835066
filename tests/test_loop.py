"""The training loop against plain PyTorch, and its promises."""

import io
import threading
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from helpers import CIFAR, GROUPS, MODULAR, ROOT, advance, every_kind, exactly, finish, trainer
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from baseline import PlainTransformer, plain_cnn
from nhtlib.core.project import Project
from nhtlib.tasks.device import WARM_UP_STEPS, Replayed, _side_stream, precision_on
from nhtlib.tasks.spec import TASKS
from nhtlib.training.sweep import grid, read_profile

both_tasks = pytest.mark.parametrize("fields", [MODULAR, CIFAR], ids=["modular", "cifar"])


@both_tasks
@pytest.mark.parametrize("decayed", ["all", "weights"])
def test_training_follows_plain_adamw_with_a_cosine_schedule(fields, decayed):
    # The large eps keeps Adam from amplifying the rounding in gradients that are exactly zero.
    options = {"schedule": "cosine", "weight_decay": 3.0, "eps": 1e-4, "decayed": decayed}
    ours = trainer(fields | options)
    ours._slices = ours._draws.split(24, dim=1)  # uneven slices must add up to the whole batch
    plain = plain_cnn(4) if fields is CIFAR else PlainTransformer(11, 16)
    plain.load_state_dict(ours.model.state_dict())
    counted = [p for p in plain.parameters() if decayed == "all" or p.ndim > 1]
    rest = [p for p in plain.parameters() if decayed != "all" and p.ndim == 1]
    groups = [{"params": counted, "weight_decay": 3.0}, {"params": rest, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, lr=1e-3, eps=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, fields["steps"], 1e-5)
    summed, losses = 0, []
    for step in range(fields["steps"]):
        epoch, within = divmod(step, ours.task.steps_per_epoch)
        x, y = ours.task.batch(torch.from_numpy(ours.task.draw(epoch)[within]))
        optimizer.zero_grad()
        losses.append(F.cross_entropy(plain(x), y))
        losses[-1].backward()
        optimizer.step()
        summed += schedule.get_last_lr()[0]
        schedule.step()

    before, last = finish(ours).rows[-2:]
    torch.testing.assert_close(ours.model.state_dict(), plain.state_dict(), rtol=1e-4, atol=2e-6)
    assert last["sq_norm"] == pytest.approx(sum(p.square().sum().item() for p in counted), 1e-5)
    assert last["sq_norm"] == pytest.approx(sum(v for k, v in last.items() if "sq_norm/" in k))
    assert last["summed_lr"] == pytest.approx(summed)
    assert last["batch_loss"] == pytest.approx(torch.stack(losses[before["step"] :]).mean().item())


@every_kind
def test_resuming_after_every_step_changes_no_bit(fields):
    fields = fields | {"decayed": "weights", "schedule": "cosine"}
    running = trainer(fields)
    advance(running)
    while running.status == "running":
        saved = io.BytesIO()
        torch.save(running.state_dict(), saved)
        running = trainer(fields)
        running.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
        advance(running)
    assert exactly(running) == exactly(finish(trainer(fields)))


OTHER_VALUES = {
    **{"seed": 1, "steps": 12, "batch_size": 40, "lr": 0.01, "weight_decay": 0.5, "eps": 1e-3},
    **{"schedule": "constant", "final_lr_fraction": 0.5, "beta1": 0.5, "beta2": 0.5, "width": 8},
    **{"decayed": "weights", "precision": "bf16", "p": 13, "train_fraction": 0.6, "heads": 2},
    **{"hidden_multiple": 2, "eval_every": 7, "stop_accuracy": 1.0, "stop_after": 0, "rho": 0.5},
    **{"init_mode": "fan_in", "init_variance": 2, "image_size": 16, "crop_padding": 0, "border": 2},
    **{"flip": False, "border_placement": "before_crop", "colour_draw": "each_epoch"},
    **{"colored_test": "as_in_training", "evaluations": 5, "eval_size": 50},
    **{"shuffle_labels": True, "blank_images": True},
    "optimizer": "sgd",
    "init_scale": 2,
    "operation": "subtract",
    "palette": " ".join(f"{n * 20:02x}00ff" for n in range(10)),
}


@both_tasks
def test_every_field_of_the_spec_has_an_effect(fields):
    fields = fields | {"schedule": "cosine"}
    if fields["task"] == "modular":
        fields |= {"stop_accuracy": 1e-9, "stop_after": 10}
    reference = exactly(finish(trainer(fields)))
    # `checkpoint` and `edition` act outside the loop; the others have tests of their own.
    elsewhere = {"task", "checkpoint", "edition", "model", "intervention", "shrink_to", "momentum"}
    names = set(TASKS[fields["task"]].names()) - elsewhere
    changed = {name: finish(trainer(fields | {name: OTHER_VALUES[name]})) for name in names}
    assert [name for name, run in changed.items() if exactly(run) == reference] == []
    assert {run.status for run in changed.values()} == {"finished"}


@every_kind
def test_a_step_never_reads_a_value_back(fields):
    """Each of these operators would make the host wait for a GPU, and break a CUDA graph."""
    seen = set()

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.add(operator.overloadpacket.__name__)
            return operator(*args, **(kwargs or {}))

    running = trainer(fields)
    with Spy():
        running.update()
    assert "_fused_adamw_" in seen
    assert not seen & {"_local_scalar_dense", "nonzero", "masked_select", "equal", "lift_fresh"}


@every_kind
def test_divergence_ends_the_run(fields):
    run = finish(trainer(fields | {"weight_decay": 1e12}))
    assert run.status == "diverged"
    assert run.step < fields["steps"]


CIFAR_AS_PRINTED = {"image_size": 32, "batch_size": 256, "steps": 200 * 196, "border": 4}


@pytest.mark.parametrize(
    ("sweep", "printed"),
    [
        ({"task": "modular"}, {"p": 97, "width": 128, "batch_size": 512}),
        ({"task": "cifar"}, CIFAR_AS_PRINTED),
        ({"task": "cifar", "model": "resnet18"}, CIFAR_AS_PRINTED),
        ({"task": "cifar", "model": "resnet18_groupnorm"}, CIFAR_AS_PRINTED),
        ({"task": "cifar", "model": "resnet18_batchnorm"}, CIFAR_AS_PRINTED),
        ({"task": "waterbirds"}, {"image_size": 224, "batch_size": 64, "steps": 100 * 75}),
        ({"task": "celeba"}, {"image_size": 64, "batch_size": 64, "steps": 100 * 2544}),
    ],
)
@pytest.mark.parametrize("batch", [{"batch_size": 8}, pytest.param({}, marks=pytest.mark.release)])
def test_the_paper_profile_has_the_papers_settings_and_takes_a_step(sweep, printed, batch):
    spec = grid(sweep, read_profile(Project(ROOT), "paper"))[0]
    assert spec.model_dump().items() >= (printed | {"lr": 1e-3}).items()
    fields = type(spec).model_fields.items()
    differing = {n for n, field in fields if getattr(spec, n) != field.default} - set(sweep)
    assert differing == ({"steps"} if spec.task == "modular" else {"precision"})
    running = trainer(spec.identity() | batch)
    before = running.model.head.weight.clone()
    running.update()
    assert 0 < (running.model.head.weight - before).abs().max() < 2e-3  # Adam moves by about lr


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("fields", [CIFAR, GROUPS], ids=["cifar", "groups"])
def test_more_threads_change_no_bit_even_if_they_come_and_go(fields, precision):
    alone, spread = (trainer(fields | {"precision": precision, "steps": 4}) for _ in range(2))
    used = {True: set(), False: set()}  # in training, and in evaluation
    spread.model.conv1.register_forward_hook(
        lambda layer, *_: used[layer.training].add(threading.get_ident())
    )
    for running in (alone, spread):
        running._slices, running.task.eval_slice = running._draws.split(37, dim=1), 7
    while spread.status == "running":
        spread.task.threads = 3 - spread.step % 3
        advance(spread)
    assert exactly(spread) == exactly(finish(alone))
    assert min(map(len, used.values())) > 1


@pytest.mark.parametrize(
    ("device", "hardware", "expected"),
    [
        ("cpu", {"avx2": True}, "fp32 fp32 bf16 fp32"),
        ("cpu", {"avx512_f": True, "avx512_bf16": False}, "fp32 fp32 bf16 fp32"),
        ("cpu", {"avx512_f": True, "avx512_bf16": True}, "fp32 fp32 bf16 bf16"),
        ("cuda", (7, 5), "fp32 fp32 bf16 fp32"),
        ("cuda", (9, 0), "fp32 tf32 bf16 bf16"),
    ],
)
def test_auto_takes_bf16_only_where_it_is_in_hardware(device, hardware, expected):
    with mock.patch("nhtlib.tasks.device.torch") as fake:
        fake.cpu.get_capabilities.return_value = hardware
        fake.cuda.get_device_capability.return_value = hardware
        found = [precision_on(torch.device(device), p) for p in ("fp32", "tf32", "bf16", "auto")]
    assert found == expected.split()


def test_auto_gives_the_bits_of_the_precision_that_it_takes_and_keeps_float32_weights():
    auto = finish(trainer(CIFAR | {"precision": "auto"}))
    assert exactly(auto) == exactly(finish(trainer(CIFAR | {"precision": auto.precision})))
    assert {parameter.dtype for parameter in auto.model.parameters()} == {torch.float32}


@pytest.fixture
def cuda():
    """A mock of CUDA, for the bookkeeping alone. test_gpu.py has the real thing."""
    with mock.patch("nhtlib.tasks.device.torch") as fake:
        yield fake.cuda
    _side_stream.cache_clear()


@pytest.mark.parametrize("records", [True, False])
def test_each_call_takes_one_step_whether_or_not_a_graph_records(cuda, records, recwarn):
    step = mock.Mock()
    if not records:
        cuda.graph.side_effect = RuntimeError("not permitted when capturing")
    replayed = Replayed(step, torch.device("cuda"), True)
    for _ in range(10):
        replayed()
    replays = cuda.CUDAGraph().replay.call_count
    expected = (WARM_UP_STEPS + 1, 10 - WARM_UP_STEPS, 0) if records else (10, 0, 1)
    assert (step.call_count, replays, len(recwarn)) == expected


def test_every_warm_up_and_recording_shares_one_stream(cuda):
    for replayed in [Replayed(mock.Mock(), torch.device("cuda"), True) for _ in range(2)]:
        for _ in range(10):
            replayed()
    assert cuda.Stream.call_count == 1
    assert cuda.graph.call_args.kwargs == {"stream": cuda.Stream.return_value}


def test_a_recording_that_fails_in_the_backward_pass_leaves_no_trace(cuda):
    running = trainer(MODULAR)
    running.update = Replayed(running._update, torch.device("cuda"), True)

    @contextmanager
    def recording(*_, **__):
        with running.model.token.weight.register_hook(mock.Mock(side_effect=RuntimeError)):
            yield  # by then the later layers have their gradients

    cuda.graph = recording
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        finish(running)
    assert exactly(running) == exactly(finish(trainer(MODULAR)))
