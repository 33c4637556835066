"""Describes what a user's functions build, so that a run is served only for the same experiment.

Code alone does not decide that: a task may read a data file, a helper or an environment variable.
"""

import hashlib
import io
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nhtlib.core.measures import squared_norms
from nhtlib.datasets.arrays import stream
from nhtlib.tasks.base import decayed_parameters, isolated, make_model
from nhtlib.tasks.optimisers import Optimiser
from nhtlib.tasks.spec import Spec
from nhtlib.tasks.user_code import is_user_code
from nhtlib.training.contents import contents
from nhtlib.training.machine import segment
from nhtlib.training.store import Built

_CPU = torch.device("cpu")
_PROBED = 16  # training examples, on which the model's output is part of the description
_ROUNDING = 1e-4  # how far another machine may move a sketch
_DIRECTION = stream("sketch").uniform(1, 2, 65537) * stream("signs").choice([-1, 1], 65537)


def describe(root: Path, spec: Spec) -> Built:
    """Call the user's functions of a run, and hash the data, model and optimiser that they give."""
    with isolated(root, spec), redirect_stdout(io.StringIO()):
        model, problem = make_model(spec)
        optimisers = Optimiser(spec, model).parts if is_user_code(spec.optimizer) else None
        sets = problem and (problem.train, dict(problem.tests))
        # The output shows what a model reads only when it is called.
        with torch.no_grad():
            output = problem and model.cpu()(problem.train[0][:_PROBED].cpu())
        own = [each for each in (problem.loss, problem.measure) if each] if problem else []
        found = contents(model, optimisers, sets, output, *own)
        place = len(contents(*own).floats) if torch.is_tensor(output) else None  # read last first
    machine = hashlib.sha256(repr([segment(_CPU, ""), np.__version__]).encode()).hexdigest()
    sketch = tuple(number for array in found.floats for number in _sketch(array))
    return Built(found.sha256[:12], found.plain[:16], sketch, machine[:8], place)


def alike(stored: Built, now: Built) -> bool:
    """Tell whether two descriptions differ by no more than another machine's rounding would."""
    if stored.plain != now.plain:
        return False
    both = np.reshape([stored.sketch, now.sketch], (2, -1, 2))
    if now.output is not None and (both[:, now.output, 0] < np.log(_ROUNDING)).all():
        both[:, now.output] = 0  # an output that cancels to zero is nothing but rounding
    return np.allclose(both[0], both[1], 0, _ROUNDING)


def _sketch(array: np.ndarray) -> tuple[float, float]:
    """Return the logarithm of an array's norm, and its direction along a fixed random vector."""
    along = squares = 0.0
    flat = array.view(array.real.dtype)
    for start in range(0, len(flat), len(_DIRECTION)):
        part = np.nan_to_num(flat[start : start + len(_DIRECTION)].astype(float), False, 3, 5, -5)
        along += (part * _DIRECTION[: len(part)]).sum()
        squares += np.square(part).sum()
    norm = float(np.sqrt(squares)) or 1e-30
    return round(float(np.log(norm)), 6), round(float(along) / norm, 6)


def first_row(root: Path, spec: Spec) -> dict[str, float]:
    """Compute the norms and losses that a run would have at step 0."""
    with isolated(root, spec), redirect_stdout(io.StringIO()), torch.no_grad():
        model, problem = make_model(spec)
        row = squared_norms(decayed_parameters(spec, model).items())
        if problem:
            row |= spec.task_class()(spec, model.eval(), problem, _CPU).measure(final=False)
    return {name: value for name, value in row.items() if not name.endswith("_acc")}


def starts_as(row: dict[str, float], curves: dict[str, list[Any]]) -> bool:
    """Tell whether `curves` begin with this `row`. It checks a record that has no `built`."""
    stored = np.array([curves.get(name, [None])[0] for name in row], float)
    # A model whose logits start at zero has the same loss on any data.
    return row.get("logit_scale") != 0 and np.allclose(stored, list(row.values()), 1e-5, 0)
