"""`diagnose` on checkpoints, TensorBoard's events, and what the real trainers write."""

import argparse
import collections
import copy
import json
import math
import os

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import run_log
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch import nn

from nhtlib import NhtError, diagnose
from nhtlib.diagnosis import sources
from nhtlib.diagnosis.plots import png


def squared(parameters):
    return sum(float(p.detach().double().square().sum()) for p in parameters)


def network(head=1.0):
    """Only its head differs from one checkpoint to the next."""
    torch.manual_seed(0)
    layers = {"body": nn.Linear(4, 8), "norm": nn.BatchNorm1d(8), "fc": nn.Linear(8, 2)}
    model = nn.Sequential(collections.OrderedDict(layers))
    for parameter in model.fc.parameters():
        parameter.data *= head
    return model


MODELS = {100: network(), 200: network(1.2), 1000: network(2**0.5)}


def prefixed(model, prefix):
    return {prefix + name: tensor for name, tensor in model.state_dict().items()}


def in_shards(model, folder):
    folder.mkdir()
    items = list(model.state_dict().items())
    for number, part in enumerate((items[:3], items[3:]), 1):
        save_file(dict(part), folder / f"model-0000{number}-of-00002.safetensors")


def training_state(model):
    optimizer = torch.optim.AdamW(copy.deepcopy(model).parameters())
    for parameter in optimizer.param_groups[0]["params"]:
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()
    state = {"model": model.state_dict(), "ema": network(9).state_dict(), "best": np.float64(1)}
    state |= {"args": argparse.Namespace(lr=1), "seen": collections.defaultdict(list, a=[1])}
    return state | {"optimizer": optimizer.state_dict(), "rng": torch.get_rng_state()}


FORMS = {
    "plain": lambda m, at, n: torch.save(m.state_dict(), at / f"resnet18_step{n}.pt"),
    "wrapped": lambda m, at, n: torch.save(prefixed(m, "module._orig_mod."), at / f"iter_{n}.pth"),
    "nested": lambda m, at, n: torch.save(
        training_state(m) | {"step": n}, at / f"{9 - n % 7}.ckpt"
    ),
    "scored": lambda m, at, n: torch.save(m.state_dict(), at / f"step={n}-loss=0.25.pth.tar"),
    "old": lambda m, at, n: torch.save(
        m.state_dict(), at / f"step-{n}.bin", _use_new_zipfile_serialization=False
    ),
    "short": lambda m, at, n: torch.save(m.state_dict(), at / f"step_{n / 1000:g}k.pt"),
    "grouped": lambda m, at, n: torch.save(m.state_dict(), at / f"step_{n:_}.pt"),
    "shards": lambda m, at, n: in_shards(m, at / f"checkpoint-{n}"),
}


def saved(folder, form="plain"):
    folder.mkdir(exist_ok=True)
    for step, model in MODELS.items():
        FORMS[form](model, folder, step)
    return folder


@pytest.mark.parametrize("form", FORMS)
def test_checkpoints_give_a_direct_sum_and_the_layer_that_moved(tmp_path, form):
    found, head = diagnose(saved(tmp_path, form)), squared(network().fc.parameters())
    assert found.checkpoints == [
        pytest.approx(
            {"step": step, "sq_norm": squared(model.parameters()), "sq_distance": head * far**2},
            rel=1e-5,
        )
        for (step, model), far in zip(MODELS.items(), (0, 0.2, 2**0.5 - 1), strict=True)
    ]
    assert list(found.layers) == ["fc", "body", "norm"]
    assert "moved the most: fc (V × 2, moved by 41.4%)" in str(found)
    assert "V counts 74 numbers" in str(found)
    assert "or averages: 'norm.num_batches_tracked', 'norm.running_mean'" in found.sentences[0]
    (legend,) = (axes.get_legend() for axes in found.plot().axes[2:])
    assert legend.get_texts()[0].get_text() == "fc"


@settings(max_examples=15)
@given(
    st.lists(st.lists(st.integers(0, 3), max_size=3), min_size=1, max_size=4),
    st.sampled_from([torch.float64, torch.float16, torch.bfloat16, torch.complex64]),
    st.lists(st.sampled_from(["state_dict", "net", "mine"]), max_size=2),
)
def test_any_shapes_precision_and_nesting_count_each_weight_once(
    tmp_path_factory, shapes, dtype, keys
):
    state = {f"{n}.weight": torch.full(s, 256).to(dtype) for n, s in enumerate([[2], *shapes])}
    state |= {
        "tied.weight": state["0.weight"],
        "ids": torch.arange(5),
        "0.running_var": torch.ones(2),
    }
    if dtype.is_complex:
        state["real.bias"] = torch.zeros(1)
    for key in keys:
        state = {key: state}
    torch.save(state, path := tmp_path_factory.getbasetemp() / "one.pt")
    assert diagnose(path).checkpoints[0]["sq_norm"] == 256**2 * (2 + sum(map(math.prod, shapes)))


class Runs:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipped", [True, False])
def test_no_code_in_a_checkpoint_is_run(tmp_path, zipped):
    made, folder = str(tmp_path / "made"), saved(tmp_path / "run")
    for step, call in enumerate([(os.mkdir, (made,)), (open, (made, "w"))], 1):
        state = {"model": network().state_dict(), "more": Runs(*call)}
        torch.save(state, folder / f"step{step}.pt", _use_new_zipfile_serialization=zipped)
    assert "Left out 'step1.pt'" in diagnose(folder).sentences[0]
    assert not os.path.exists(made)


def test_what_is_left_out_is_named_and_a_diverged_checkpoint_is_found(tmp_path):
    for step, model in MODELS.items():
        in_shards(model, tmp_path / f"step-{step}")
    (tmp_path / "step-200/model-00002-of-00002.safetensors").unlink()
    (tmp_path / "step300.pt").write_bytes(b"PK\x03\x04 cut off")
    torch.save(network(3).state_dict(), tmp_path / "best.pt")
    torch.save(network(math.nan).state_dict(), tmp_path / "step2000.pt")
    found = diagnose(tmp_path)
    assert [each["step"] for each in found.checkpoints] == [100, 1000, 2000]
    assert found.t_diverged == 2000
    for words in (
        "a shard is missing",
        "'step300.pt': it is cut off",
        "no step in name or content: 'best.pt'",
    ):
        assert words in str(found)
    json.dumps(found.to_dict(), allow_nan=False)


def test_several_runs_models_or_sets_of_weights_are_asked_about(tmp_path):
    clean = diagnose(saved(tmp_path / "a")).checkpoints
    saved(tmp_path / "b", "wrapped")
    with pytest.raises(NhtError, match="Pick one with --run"):
        diagnose(tmp_path)
    with pytest.raises(NhtError, match="no path in it has the word 'c'"):
        diagnose(tmp_path, run="c")
    assert diagnose(tmp_path, run="b").checkpoints == clean
    for state, message in [
        (network(5).state_dict(), "one of two models at step 100"),
        (nn.Linear(2, 2).state_dict(), "different models"),
    ]:
        torch.save(state, tmp_path / "a/ema_step100.pt")
        with pytest.raises(NhtError, match=message):
            diagnose(tmp_path / "a")
        assert diagnose(tmp_path / "a", run="resnet18").checkpoints == clean
    pair = {"student": network().state_dict(), "teacher": network(2).state_dict(), "step": 100}
    torch.save(pair, tmp_path / "pair.pt")
    with pytest.raises(NhtError, match=r"'student', 'teacher'\. Pick one with --weights"):
        diagnose(tmp_path / "pair.pt")
    assert diagnose(tmp_path / "pair.pt", weights="student").checkpoints == clean[:1]


def last_checkpoint(path, lr, **clock):
    """As timm saves it, with the group that has no decay first."""
    model = network()
    groups = [{"params": model.norm.parameters(), "weight_decay": 0}]
    groups.append({"params": model.fc.parameters(), "weight_decay": 0.5})
    optimizer = torch.optim.AdamW(groups, lr).state_dict()
    torch.save({"state_dict": model.state_dict(), "optimizer": optimizer} | clock, path)
    return path


@pytest.mark.parametrize("lr", [0, 1e-6])
def test_one_last_checkpoint_shows_its_decay_but_no_schedule(tmp_path, lr):
    path = last_checkpoint(tmp_path / "last.pth", lr, step=2000)
    assert "is unknown: give --lr." in diagnose(path).sentences[1]
    given = {"lr": 1e-3, "schedule": "cosine"}
    assert diagnose(path, **given).decay_limit_percent == pytest.approx(63.2, abs=0.1)
    assert diagnose(path, weight_decay=1, **given).decay_limit_percent == pytest.approx(
        86.5, abs=0.1
    )


@pytest.mark.parametrize(("clock", "unit"), [({"epoch": 7}, "epoch"), ({}, "checkpoint")])
def test_a_bare_number_in_a_name_is_not_taken_for_a_step(tmp_path, clock, unit):
    path = last_checkpoint(tmp_path / "checkpoint-7.pth", 1e-3, **clock)
    found = diagnose(path, lr=1e-3)
    assert (found.unit, found.decay_limit_percent) == (unit, None)
    assert diagnose(path, lr=1e-3, steps_per_epoch=172).decay_limit_percent == pytest.approx(
        70, abs=0.1
    )


def test_steps_that_start_again_in_each_epoch_are_asked_about(tmp_path):
    for name in ("epoch0_step900", "epoch1_step400"):
        torch.save(network().state_dict(), tmp_path / f"{name}.pt")
    with pytest.raises(NhtError, match="start again in each epoch"):
        diagnose(tmp_path)


@pytest.mark.parametrize("steps", [[100], [100, 200, 1000]])
def test_buffers_and_averages_are_left_out_and_named(tmp_path, steps):
    others = {"attn.IGNORE": torch.tensor(-math.inf), "attn.tril": torch.ones(99, 99).tril()}
    others |= {"causal": torch.full((4, 4), -math.inf).triu(1)} | prefixed(network(9), "model_ema.")
    others |= {"sinusoids": torch.arange(9.0).sin()} if steps[1:] else {}
    for step in steps:
        torch.save(MODELS[step].state_dict() | others, tmp_path / f"step{step}.pt")
    found = diagnose(tmp_path)
    sums = [squared(MODELS[step].parameters()) for step in steps]
    assert [each["sq_norm"] for each in found.checkpoints] == pytest.approx(sums)
    assert "'attn.IGNORE', 'attn.tril', 'causal', 'model_ema.body.bias'" in found.sentences[0]


def test_an_adapters_norm_is_said_to_be_its_alone(tmp_path):
    save_file({"q.lora_A.weight": torch.ones(2)}, tmp_path / "adapter_model.safetensors")
    assert "the adapter's alone" in diagnose(tmp_path).sentences[0]


def test_epochs_join_steps_only_once_their_length_is_given(tmp_path):
    run_log().drop(columns="sq_norm").to_csv(tmp_path / "train_log.csv")
    for epoch, model in enumerate(MODELS.values()):
        torch.save(model.state_dict(), tmp_path / f"epoch_{epoch}.pt")
    with pytest.raises(NhtError, match="--steps-per-epoch"):
        diagnose(tmp_path)
    found = diagnose(tmp_path, steps_per_epoch=1000)
    assert [each["step"] for each in found.checkpoints] == [1000, 2000, 3000]
    assert (found.t_transition, found.norm_shape) == (1500, "growing")


@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_CHECKPOINT_FILES", "MAX_CHECKPOINT_BYTES"])
def test_a_folder_past_a_limit_or_with_nothing_is_refused(tmp_path, monkeypatch, limit):
    with pytest.raises(NhtError, match="no norm and no accuracy"):
        diagnose(tmp_path)
    monkeypatch.setattr(sources, limit, 2)
    with pytest.raises(NhtError, match="past the limit"):
        diagnose(saved(tmp_path))


def events(folder, log, new_style=False):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder) as writer:
        writer.add_text("config", "words")
        writer.add_histogram("weights", torch.ones(3), 0)
        for step, row in log.set_index("step").iterrows():
            for tag, value in row.items():
                writer.add_scalar(tag, value, step, new_style=new_style)


def test_tensorboards_events_give_the_logs_result(tmp_path):
    log = run_log()

    def result(source, **options):
        found = diagnose(source, **options)
        return pytest.approx([found.t_fit, found.t_transition, found.contraction_rate], rel=1e-4)

    clean = [500, 1500, 2e-3]
    events(tmp_path / "runs/a", log.rename(columns={"val_acc": "Accuracy/val"}))
    assert result(tmp_path / "runs") == clean
    (file,) = (tmp_path / "runs/a").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert result(file) == clean

    events(tmp_path / "runs/b", log.assign(val_acc=0.99), new_style=True)
    with pytest.raises(NhtError, match="several runs: 'a', 'b'"):
        diagnose(tmp_path / "runs")
    assert diagnose(tmp_path / "runs", run="b").t_transition == 100

    for split, column in (("train", "train_acc"), ("validation", "val_acc")):
        by_epoch = pd.DataFrame({"step": range(40), "epoch_accuracy": log[column][1:].values})
        events(tmp_path / "keras" / split, by_epoch)
    found = diagnose(tmp_path / "keras")
    assert (found.unit, found.t_fit, found.t_transition) == ("logging call", 4, 14)


def test_the_hugging_face_trainers_folder(tmp_path):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.ViTForImageClassification(
        transformers.ViTConfig(image_size=4, patch_size=2, intermediate_size=8, **sizes)
    )
    data = [{"pixel_values": torch.randn(3, 4, 4) + n % 2, "labels": n % 2} for n in range(16)]
    sums = {}

    class Direct(transformers.TrainerCallback):
        def on_save(self, args, state, control, **_):
            sums[state.global_step] = squared(model.parameters())

    each_epoch = dict.fromkeys(["eval_strategy", "save_strategy", "logging_strategy"], "epoch")
    recipe = {"learning_rate": 0.01, "weight_decay": 0.5, "lr_scheduler_type": "constant"}
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments(
            tmp_path, use_cpu=True, report_to="tensorboard", **each_epoch, **recipe
        ),
        train_dataset=data,
        eval_dataset={"train": data, "val": data[:4]},
        compute_metrics=lambda p: {"accuracy": (p.predictions.argmax(1) == p.label_ids).mean()},
        callbacks=[Direct()],
    )
    trainer.train()
    trainer.save_model()
    trainer.evaluate()
    trainer.save_state()
    found = diagnose(tmp_path)
    assert {c["step"]: c["sq_norm"] for c in found.checkpoints} == pytest.approx(sums)
    assert found.columns["val_acc"] == "eval_val_accuracy"
    assert found.decay_limit_percent == pytest.approx(100 - 100 * 0.995**12, rel=0.01)
    assert "under AdamW" in found.sentences[1]
    for words in ("evaluated after training is left out", "'model.safetensors'"):
        assert words in found.sentences[0]
    # A run of under 500 steps logs no rate by default.
    for path in tmp_path.rglob("trainer_state.json"):
        state = json.loads(path.read_text())
        rows = [row for row in state["log_history"] if "learning_rate" not in row]
        path.write_text(json.dumps(state | {"log_history": rows}))
    assert "is unknown: give --lr." in diagnose(tmp_path).sentences[1]
    assert png(found.plot())


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("logger", ["CSVLogger", "TensorBoardLogger"])
def test_lightnings_folder(tmp_path, logger):
    lightning = pytest.importorskip("lightning.pytorch")
    sums = {}

    class Module(lightning.LightningModule):
        def __init__(self, options):
            super().__init__()
            self.save_hyperparameters()
            self.net = network()

        def training_step(self, batch):
            self.log("train_acc", (self.current_epoch + 2) / 4, on_step=False, on_epoch=True)
            return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

        def validation_step(self, batch):
            self.log("val_acc", 0.5)

        def on_train_batch_end(self, *_):
            sums[self.global_step] = squared(self.parameters())

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01, momentum=0.8, weight_decay=0.01)

    averaged = [lightning.callbacks.EMAWeightAveraging()] * (logger == "CSVLogger")
    loader = torch.utils.data.DataLoader([(torch.randn(4), n % 2) for n in range(16)], 4)
    lightning.Trainer(
        logger=getattr(lightning.loggers, logger)(tmp_path),
        callbacks=[lightning.callbacks.ModelCheckpoint(save_top_k=-1, save_last=True), *averaged],
        **{"max_epochs": 3, "accelerator": "cpu", "num_sanity_val_steps": 0},
        **{"enable_progress_bar": False, "enable_model_summary": False},
    ).fit(Module(argparse.Namespace(a=1)), loader, loader)
    assert diagnose(tmp_path).decay_limit_percent is None  # nothing logs the rate
    found, sums = diagnose(tmp_path, lr=0.01), {step: sums[step] for step in (4, 8, 12)}
    assert {c["step"]: c["sq_norm"] for c in found.checkpoints} == pytest.approx(sums)
    assert (found.t_fit, found.gap) == (12, "stuck")  # the third checkpoint's step
    assert found.halving_weight_decay == pytest.approx(math.log(2) * 0.2 / (2 * 0.12))
    assert "cannot matter much: by step 12, under SGD with momentum 0.8" in found.sentences[1]
