"""Images with a label and a spurious attribute, as in Waterbirds and CelebA."""

import numpy as np
import torch
from torch import Tensor, nn

from nhtlib.datasets.arrays import Grouped, groups
from nhtlib.tasks.base import Row
from nhtlib.tasks.group_scores import GroupScores
from nhtlib.tasks.images import ImageTask, crop_and_flip
from nhtlib.tasks.spec import GroupsSpec


class GroupsTask(ImageTask):
    spec: GroupsSpec
    MEAN, STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)  # ImageNet's

    def __init__(
        self, spec: GroupsSpec, model: nn.Module, data: Grouped, device: torch.device
    ) -> None:
        values = spec.fields.get("group_count", 2)  # of the spurious attribute
        self.group = groups(data.attributes, spec.task, spec.pair, values)
        self.train_rows = np.flatnonzero(data.split == 0)
        super().__init__(spec, model, device, len(self.train_rows))
        self.images = self.tensor(data.images)
        self.labels = self.tensor(self.group // values)
        self.scores = GroupScores(self.group, data.split, spec.classes, values)
        self.predictions = self.scores.predictions

    def draw(self, epoch: int) -> np.ndarray:
        draws = super().draw(epoch)
        draws[:, 0] = self.train_rows[draws[:, 0]]
        return draws

    def batch(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        index, top, left, flip = draws.unbind()
        x = self.images.index_select(0, index).float()
        x = crop_and_flip(x, self.spec.crop_padding, top, left, flip)
        return self.normalise(x), self.labels.index_select(0, index)

    def measure(self, final: bool) -> Row:
        each = max(1, self.spec.eval_size // self.scores.groups)
        return self.scores.measure(self._logits, each, final)

    def _logits(self, rows: np.ndarray) -> Tensor:
        index = self.tensor(rows)
        return self.head(self.features(len(rows), lambda part: self.images[index[part]].float()))
