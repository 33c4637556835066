"""A linear head on the features of a frozen backbone: a `Problem` that is scored group by group."""

import numpy as np
import torch
from torch import Tensor, nn

from nhtlib.datasets.arrays import SPLITS, Grouped, stream
from nhtlib.tasks.base import Row
from nhtlib.tasks.group_scores import GroupScores
from nhtlib.tasks.problem import ProblemTask
from nhtlib.tasks.spec import HeadSpec
from nhtlib.tasks.user_problem import Problem

_UNUSED = len(SPLITS)


class LinearHead(nn.Module):
    """Takes a backbone's features as they come, and standardises them as the training set's."""

    def __init__(self, classes: int, feature_count: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(feature_count))
        self.std = nn.Buffer(torch.ones(feature_count))
        self.head = nn.Linear(feature_count, classes)

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = self.head((features - self.mean) / self.std)
        return logits


class HeadTask(ProblemTask):
    spec: HeadSpec

    def __init__(
        self, spec: HeadSpec, model: LinearHead, data: Grouped, device: torch.device
    ) -> None:
        label, value = data.attributes.astype(np.int64).T
        group = label * spec.group_count + value
        split = _split(spec, data, group)
        x, y, fitted = torch.from_numpy(data.images), torch.from_numpy(label), split == 0
        std, mean = torch.std_mean(inputs := x[fitted], 0, correction=0)
        model.mean.copy_(mean)
        # A unit that hardly fires in training would be magnified hundreds of times when it does.
        model.std.copy_(std.clamp(min=0.1 * float(std.mean()) or 1))
        super().__init__(spec, model, Problem(model, (inputs, y[fitted])), device)
        self.features = x.to(device)
        self.scores = GroupScores(group, split, spec.label_count, spec.group_count)
        self.predictions = self.scores.predictions
        rarity = 1 / self.scores.counts[0][group[fitted]]
        self._chance = rarity / rarity.sum() if spec.fit_on.startswith("balanced") else None

    @staticmethod
    def network(spec: HeadSpec) -> nn.Module:
        return LinearHead(spec.classes, spec.feature_count)

    def draw(self, epoch: int) -> np.ndarray:
        """For a balanced fit, each example comes from any group with the same chance."""
        if self._chance is None:
            return super().draw(epoch)
        shape = (self.steps_per_epoch, 1, self.slice_size)
        return stream("batches", self.spec.seed, epoch).choice(self.size, shape, p=self._chance)

    def measure(self, final: bool) -> Row:
        logits = torch.cat([self.logits(part) for part in self.features.split(1024)])
        return self.scores.measure(lambda rows: logits[rows], None, final)


def _split(spec: HeadSpec, data: Grouped, group: np.ndarray) -> np.ndarray:
    """Each example's split, with 0 for those that the head is fitted on."""
    split = data.split.copy()
    if spec.dataset == "reviews" and spec.fit_on != "revised":
        split[(split == 0) & (data.attributes[:, 1] == 1)] = _UNUSED
    if spec.fit_on == "balanced_val":  # the other half is left to choose the weight decay
        split[split == 0] = _UNUSED
        for each in np.unique(group):
            split[np.flatnonzero((group == each) & (split == 1))[::2]] = 0
    return split
