"""Shows by short reference runs whether edited training source still computes the same thing."""

import math
import tempfile
from itertools import zip_longest
from pathlib import Path
from typing import Any

import torch

from nhtlib.core.errors import NhtError
from nhtlib.core.files import as_json, replacing
from nhtlib.core.project import parse_yaml
from nhtlib.datasets.arrays import stand_in
from nhtlib.tasks.loop import Trainer
from nhtlib.tasks.spec import TASKS, ProblemSpec, make_spec
from nhtlib.tasks.user_code import running_user_code
from nhtlib.training.fingerprint import REGISTRY, fingerprint, registry

# Reordered sums and other processors move these short runs by about 1e-6.
RELATIVE, ABSOLUTE = 1e-4, 1e-5
# Accuracies and Fourier shares are counted or rounded, so the same noise can tip one unit.
TIPPED = {"_acc": 0.011, "fourier_power": 1.5e-4}

_LISTED = parse_yaml(Path(__file__).with_name("reference_runs.yaml").read_bytes(), "the references")
REFERENCES: dict[str, list[dict[str, Any]]] = _LISTED["runs"]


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
        fix = "Undo the change, or accept it with `nht certify --new` and retrain."
        raise NhtError(f"what '{task}' computes has changed: {difference}. {fix}")
    else:
        known[task]["sources"].append(source)
        # New options and new metrics get their references now. The others keep their first.
        pairs = zip_longest(curves, known[task]["references"], fillvalue=dict[str, str]())
        known[task]["references"] = [now | earlier for now, earlier in pairs]
        news = "matches the reference runs; earlier runs apply again"
    known[task]["defaults"] = defaults
    with replacing(REGISTRY) as file:
        file.write(as_json(known).encode())
    return f"{task}: source {source} {news}."


def reference_curves(task: str) -> list[dict[str, str]]:
    """Train the task's reference runs. Return each metric's curve and final value, as text."""
    curves = []
    for fields in REFERENCES[task]:
        spec = make_spec(fields)
        data = spec.source and stand_in(task, spec.source.size)
        with tempfile.TemporaryDirectory() as root, running_user_code(Path(root), spec.user_code):
            Path(root, "own.py").write_text(_LISTED["own.py"])
            trainer = Trainer(spec, data, torch.device("cpu"))
            list(trainer.train())
        rows = [*trainer.rows, trainer.final or trainer.rows[-1]]
        curves.append({name: " ".join(f"{row[name]:.7g}" for row in rows) for name in rows[0]})
    return curves


def first_difference(expected: list[dict[str, str]], found: list[dict[str, str]]) -> str | None:
    """Describe the first metric that differs between two sets of reference curves, if any does."""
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
