"""A user's own task: the `Problem` that their function returns."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from nhtlib.datasets.arrays import stream
from nhtlib.tasks.base import Row, Task, logit_scale, score
from nhtlib.tasks.spec import ProblemSpec
from nhtlib.tasks.user_problem import Problem


class ProblemTask(Task):
    """Trains on shuffled epochs, and scores the whole of every set."""

    def __init__(
        self, spec: ProblemSpec, model: nn.Module, problem: Problem, device: torch.device
    ) -> None:
        sets = {"train": problem.train, **problem.tests}.items()
        self.sets = {name: (x.detach().to(device), y.long().to(device)) for name, (x, y) in sets}
        super().__init__(spec, model, problem, device)
        self.classes = 1 + max(int(y.max()) for _, y in self.sets.values())
        self.eval_every, self.size = spec.eval_every, len(problem.train[1])
        self._random = stream("batches")
        self.slice_size = min(spec.batch_size, self.size)
        self.steps_per_epoch = math.ceil(self.size / self.slice_size)

    def draw(self, epoch: int) -> np.ndarray:
        order = stream("batches", self.spec.seed, epoch, reuse=self._random).permutation(self.size)
        return np.resize(order, (self.steps_per_epoch, 1, self.slice_size))

    def batch(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        (x, y), rows = self.sets["train"], draws[0]
        return x.index_select(0, rows), y.index_select(0, rows)

    def evaluates_at(self, step: int) -> bool:
        return step % self.eval_every == 0

    def measure(self, final: bool) -> Row:
        row: Row = {}
        for name, (x, y) in self.sets.items():
            logits = torch.cat([self.logits(part) for part in x.split(max(1024, self.slice_size))])
            row |= score(name, logits, y)
            row.setdefault("logit_scale", logit_scale(logits))  # of the training set
        return row
