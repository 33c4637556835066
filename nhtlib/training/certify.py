"""Shows by short reference runs whether edited training source still computes the same thing."""

import json
import math
import tempfile
from itertools import zip_longest
from pathlib import Path
from typing import Any

import torch

from nhtlib.core.errors import NhtError
from nhtlib.core.files import replacing
from nhtlib.datasets.arrays import stand_in
from nhtlib.tasks.loop import Trainer
from nhtlib.tasks.spec import TASKS, ProblemSpec, make_spec
from nhtlib.tasks.user_code import running_user_code
from nhtlib.training.fingerprint import OWN, REGISTRY, fingerprint, registry

# Reordered sums and other processors move these short runs by about 1e-6.
RELATIVE, ABSOLUTE = 1e-4, 1e-5
# Accuracies and Fourier shares are counted or rounded, so the same noise can tip one unit.
TIPPED = {"_acc": 0.011, "fourier_power": 1.5e-4}

_MODULAR = {"task": "modular", "p": 11, "width": 16, "batch_size": 32, "steps": 120}
_CIFAR = {"task": "cifar", "edition": "stand-in", "width": 4, "evaluations": 1, "eval_size": 100}
_RESNET = {"steps": 3, "batch_size": 64, "width": 2, "image_size": 16, "eps": 1e-2}
_GROUPS = _CIFAR | {"steps": 10, "image_size": 12, "eval_size": 80}
# A border that is never right scores 0, so this counts as fitted at its first evaluation.
_FITS = _CIFAR | {"steps": 10, "batch_size": 32, "image_size": 16, "rho": 0, "weight_decay": 3}
_HEAD = {"task": "head", "edition": "stand-in", "steps": 12, "eval_every": 12, "lr": 0.03}
_OPTIMISER = {"decayed": "weights", "beta1": 0.8, "beta2": 0.95, "eps": 1e-4, "seed": 1}
_OWN = {"task": "own.py:signs", "steps": 20, "batch_size": 24, "eval_every": 5, "lr": 0.03}
_OWN_FILE = """
import torch
from torch import nn
from nhtlib.training import Problem
def signs():
    x, net = torch.randn(200, 4), nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1))
    return Problem(net, (x[:64], x[:64, 0] > 0), {"val": (x[64:], x[64:, 0] > 0)})
def table(p): return nn.Sequential(nn.Embedding(p, 4), nn.Flatten(), nn.Linear(8, p))
def linear(classes): return nn.Sequential(nn.Flatten(), nn.Linear(192, classes))
def rms(parameters, lr): return torch.optim.RMSprop(parameters, lr)
"""

# Between them, a task's references take every option of its spec, and cross an epoch's end.
REFERENCES: dict[str, list[dict[str, Any]]] = {
    "modular": [
        _MODULAR,
        _MODULAR
        | _OPTIMISER
        | {"schedule": "cosine", "p": 12, "heads": 2, "hidden_multiple": 2, "train_fraction": 0.7}
        | {"eval_every": 20, "stop_accuracy": 1e-9, "stop_after": 40},
        _MODULAR | {"steps": 20, "shuffle_labels": True, "schedule": "cosine_mean"},
        _MODULAR | {"steps": 20, "operation": "subtract", "optimizer": "adam", "init_scale": 2},
        _MODULAR | {"steps": 20, "operation": "multiply", "optimizer": "sgd", "momentum": 0.5},
        _MODULAR | {"steps": 20, "operation": "divide", "model": "own.py:table"},
    ],
    "cifar": [
        _CIFAR | {"steps": 10, "batch_size": 256, "weight_decay": 1.0},
        _CIFAR
        | _OPTIMISER
        | {"steps": 10, "batch_size": 300, "schedule": "constant", "rho": 0.5, "flip": False}
        | {"image_size": 8, "border": 1, "crop_padding": 2}
        | {"init_mode": "fan_in", "init_variance": 0.5, "border_placement": "before_crop"}
        | {"colour_draw": "each_epoch", "colored_test": "as_in_training"},
        *(_CIFAR | _RESNET | {"model": f"resnet18{n}"} for n in ("", "_groupnorm", "_batchnorm")),
        *(_FITS | {"intervention": name} for name in ("hold_norm", "stop_decay")),
        _FITS | {"intervention": "shrink", "shrink_to": 0.3},
        _FITS | {"rho": 0.9, "shuffle_labels": True, "blank_images": True},
        _CIFAR | {"steps": 10, "image_size": 8, "model": "own.py:linear", "optimizer": "sgd"},
        _FITS | {"rho": 0.1, "train_fraction": 0.1},
    ],
    "waterbirds": [_GROUPS | {"task": "waterbirds"}],
    "celeba": [
        _GROUPS | {"task": "celeba", "target": "Male", "spurious": "Young", "crop_padding": 2}
    ],
    "folder": [_GROUPS | {"task": "folder", "label_count": 3, "group_count": 3}],
    "head": [
        _HEAD | {"dataset": "folder", "label_count": 3, "group_count": 3, "feature_count": 50},
        *(_HEAD | {"fit_on": name} for name in ("balanced", "balanced_val")),
        *(_HEAD | {"dataset": "reviews", "fit_on": name} for name in ("train", "revised")),
    ],
    OWN: [_OWN, _OWN | {"optimizer": "own.py:rms", "intervention": "hold_norm", "batch_size": 99}],
}


def certify(task: str, new: bool = False) -> str:
    """List the task's source as computing what it did, or as `new`. Returns what happened."""
    known, source = registry(), fingerprint(task)
    if source in known.get(task, {}).get("sources", []):
        return f"{task}: source {source} is certified already."
    curves, defaults = reference_curves(task), TASKS.get(task, ProblemSpec).later_defaults()
    first = known.get(task, {}).get("defaults", {})
    # A key leaves such a field out at its default, so a new default would inherit the old runs.
    moved = [f"the default of {n} was {v!r}" for n, v in first.items() if defaults.get(n, v) != v]
    if new or task not in known:
        known[task] = {"sources": [source], "references": curves}
        news = "starts new references; earlier runs no longer apply"
    elif difference := ", ".join(moved) or first_difference(known[task]["references"], curves):
        raise NhtError(
            f"what '{task}' computes has changed: {difference}. "
            "Undo the change, or accept it with `nht certify --new` and retrain."
        )
    else:
        known[task]["sources"].append(source)
        # New options and new metrics get their references now. The others keep their first.
        pairs = zip_longest(curves, known[task]["references"], fillvalue=dict[str, str]())
        known[task]["references"] = [now | earlier for now, earlier in pairs]
        news = "matches the reference runs; earlier runs apply again"
    known[task]["defaults"] = defaults
    with replacing(REGISTRY) as file:
        file.write(json.dumps(known, indent=1).encode() + b"\n")
    return f"{task}: source {source} {news}."


def reference_curves(task: str) -> list[dict[str, str]]:
    """Each reference run's curves, closed by its final evaluation, as text of one line a metric."""
    curves = []
    for fields in REFERENCES[task]:
        spec = make_spec(fields)
        data = spec.source and stand_in(task, spec.source.size)
        with tempfile.TemporaryDirectory() as root, running_user_code(Path(root), spec.user_code):
            Path(root, "own.py").write_text(_OWN_FILE)
            trainer = Trainer(spec, data, torch.device("cpu"))
            list(trainer.train())
        rows = [*trainer.rows, trainer.final or trainer.rows[-1]]
        curves.append({name: " ".join(f"{row[name]:.7g}" for row in rows) for name in rows[0]})
    return curves


def first_difference(expected: list[dict[str, str]], found: list[dict[str, str]]) -> str | None:
    for number, (before, after) in enumerate(zip(expected, found, strict=False), start=1):
        if lost := sorted(before.keys() - after.keys()):
            return f"it no longer logs {', '.join(lost)}"
        for name in before:
            old, new = ([float(x) for x in curves[name].split()] for curves in (before, after))
            slack = next((size for part, size in TIPPED.items() if part in name), ABSOLUTE)
            if len(old) != len(new) or not all(
                math.isclose(a, b, rel_tol=RELATIVE, abs_tol=slack) or str(a) == str(b) == "nan"
                for a, b in zip(old, new, strict=True)
            ):
                return f"{name} of reference run {number} was {before[name]}, and is {after[name]}"
    return None
