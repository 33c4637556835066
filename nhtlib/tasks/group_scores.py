"""Accuracy and loss, group by group. A group is a label with one value of a spurious attribute."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nhtlib.datasets.arrays import SPLITS
from nhtlib.tasks.base import Row, first_of_each, logit_scale


class GroupScores:
    """Scores examples of known `group` and `split`. Among the groups, the label varies slowest.

    Attributes:
        predictions: For each held-out split, the labels last predicted, group after group.
    """

    def __init__(self, group: np.ndarray, split: np.ndarray, classes: int, values: int) -> None:
        self.group, self.split, self.classes, self.values = group, split, classes, values
        self.groups = classes * values
        self.counts = [
            np.bincount(group[split == each], minlength=self.groups) for each in range(len(SPLITS))
        ]
        self.predictions: dict[str, bytes] = {}

    def measure(self, logits: Callable[[np.ndarray], Tensor], each: int | None, final: bool) -> Row:
        """Scores `each` example of a group, or all. Means weigh the groups by their full size.

        A `final` evaluation scores the held-out splits whole.
        """
        train = self.counts[0]
        # The best that the spurious attribute alone can do: the commonest label for each value.
        right = train.reshape(self.classes, -1).max(0).sum()
        row = {"train_spurious_acc": float(right / train.sum())}
        for split, (name, counts) in enumerate(zip(SPLITS, self.counts, strict=True)):
            sample = None if final and name != "train" else each
            accuracy, loss, yes, scale = self._by_group(logits, split, sample)
            row |= {f"{name}_acc/{group}": float(accuracy[group]) for group in range(self.groups)}
            row |= {f"{name}_count/{group}": int(counts[group]) for group in range(self.groups)}
            row |= {
                f"{name}_acc": _mean(accuracy, counts),
                f"{name}_worst_acc": float(min(accuracy[counts > 0], default=math.nan)),
                f"{name}_weighted_acc": _mean(accuracy, train),
                f"{name}_loss": _mean(loss, counts),
                f"{name}_predicted_yes": _mean(yes, counts),
            }
            if name == "train":
                row["logit_scale"] = scale
        return row

    def _by_group(
        self, logits_of: Callable[[np.ndarray], Tensor], split: int, sample: int | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Accuracy, loss and share of 1s predicted, NaN for an empty group; and the logit scale."""
        means = np.full((3, self.groups), math.nan)
        if not self.counts[split].any():
            return means[0], means[1], means[2], math.nan
        rows = first_of_each(np.where(self.split == split, self.group, -1), sample)
        logits = logits_of(rows)
        labels = torch.from_numpy(self.group[rows] // self.values).to(logits.device)
        predicted, loss = logits.argmax(1), F.cross_entropy(logits, labels, reduction="none")
        values = torch.stack([predicted == labels, loss, predicted == 1]).cpu().double().numpy()
        for group in np.flatnonzero(self.counts[split]):
            means[:, group] = values[:, self.group[rows] == group].mean(1)
        if split:
            self.predictions[SPLITS[split]] = predicted.to(torch.uint8).cpu().numpy().tobytes()
        return means[0], means[1], means[2], logit_scale(logits)


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the weighted mean, or NaN if a group that has weight has no value."""
    used = weights > 0
    return float(np.average(values[used], weights=weights[used])) if used.any() else math.nan
