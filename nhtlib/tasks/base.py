"""What the training loop needs to know of a task, and how its model is made."""

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from nhtlib.tasks.spec import Spec
from nhtlib.tasks.user_code import Problem, WrongResultError, is_user_code

Row = dict[str, float]


class Task(ABC):
    """A model with its data, both on the device."""

    steps_per_epoch: int
    # The batch is worked through in slices of this many examples, and the gradients are summed.
    slice_size: int
    # The cores that slices may be spread over. It changes no result, and may change at any step.
    threads = 1
    # A task with groups keeps the label that it last gave each held-out example, by split.
    predictions: Mapping[str, bytes] = {}

    def __init__(self, spec: Spec, model: nn.Module, device: torch.device, classes: int) -> None:
        self.spec, self.model, self.device, self.classes = spec, model.to(device), device, classes
        self.own_model = is_user_code(spec.model_function)

    def logits(self, inputs: Tensor) -> Tensor:
        """The model's output, as (batch, classes)."""
        output: Tensor = self.model(inputs)
        if not self.own_model:
            return output
        count, shape = len(inputs), tuple(getattr(output, "shape", ()))
        if self.classes <= 2 and shape in ((count,), (count, 1)):  # the logistic loss, exactly
            return F.pad(output.reshape(count, 1), (1, 0))
        if len(shape) != 2 or shape[0] != count or shape[1] < self.classes:
            found = f"shape {shape}" if shape else f"a {type(output).__name__}"
            problem = f"its model gives {found}, not logits of shape {count, self.classes}."
            raise WrongResultError(self.spec.model_function, problem)
        return output

    @abstractmethod
    def draw(self, epoch: int) -> NDArray[np.int64]:
        """Every random choice of an epoch: (steps_per_epoch, choices per example, batch)."""

    @abstractmethod
    def batch(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Inputs and labels for a slice of one step's draws. It must not wait for the device."""

    @abstractmethod
    def evaluates_at(self, step: int) -> bool:
        """Whether the curves get a row here. The first and last steps always do."""

    @abstractmethod
    def measure(self, final: bool) -> Row:
        """The task's metrics: on the whole test set if `final`, else perhaps on a fixed part."""

    def stops_early(self, rows: list[Row]) -> bool:
        """Whether to end before the last step, given the curves so far."""
        return False


def score(name: str, logits: Tensor, labels: Tensor) -> Row:
    """Accuracy and mean cross-entropy, as `<name>_acc` and `<name>_loss`."""
    return {
        f"{name}_acc": int((logits.argmax(1) == labels).sum()) / len(labels),
        f"{name}_loss": float(F.cross_entropy(logits, labels)),
    }


def first_of_each(kinds: NDArray[np.int64], count: int | None) -> NDArray[np.int64]:
    """The places of the first `count` of each kind, or of all. A negative kind is left out."""
    return np.concatenate([np.flatnonzero(kinds == k)[:count] for k in range(kinds.max() + 1)])


def logit_scale(logits: Tensor) -> float:
    """The root mean square of the logits, each example's mean removed as the softmax does."""
    return float((logits - logits.mean(1, keepdim=True)).square().mean().sqrt())


def make_model(spec: Spec) -> tuple[nn.Module, Problem | None]:
    """The run's initial model, on the CPU, and its `Problem` if the task is a user's own."""
    seed_generators(spec.seed)
    name, problem = spec.model_function, None
    model = spec.call(name, classes=spec.classes) if spec.classes else spec.call(name)
    if name == spec.task:
        if not isinstance(problem := model, Problem):
            raise WrongResultError(name, f"it must return a Problem, not {problem!r:.60}.")
        model = problem.model
    if not isinstance(model, nn.Module) or not any(p.requires_grad for p in model.parameters()):
        raise WrongResultError(name, f"{model!r:.60} is not an nn.Module with weights to train.")
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data *= spec.init_scale
    return model, problem


def seed_generators(seed: int) -> None:
    """Every global generator that a user's code might draw from."""
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)


def model_apart(spec: Spec) -> nn.Module:
    """The initial model, made without disturbing the generators of a notebook that asks for it."""
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()  # noqa: NPY002
    try:
        return make_model(spec)[0]
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
        random.setstate(states[2])
