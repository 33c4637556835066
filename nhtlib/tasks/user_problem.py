"""What a user's task function returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nhtlib.core.errors import NhtError

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class Problem:
    """A whole experiment: a model, and its data as tensors in memory.

    Attributes:
        model: Maps a batch of inputs to one logit for each class, or to one logit for two classes.
        train: The inputs, and an integer label from 0 up for each.
        tests: More such pairs, by name. `val` is logged as `val_acc` and `val_loss`.
    """

    model: "nn.Module"
    train: "tuple[Tensor, Tensor]"
    tests: "Mapping[str, tuple[Tensor, Tensor]]" = field(default_factory=dict)

    def __post_init__(self) -> None:
        import torch

        if not isinstance(self.tests, Mapping) or {"train", "batch"} & set(self.tests):
            raise NhtError("`tests` must map names other than train and batch to (inputs, labels).")
        for name, pair in {"train": self.train, **self.tests}.items():
            if not isinstance(pair, Sequence) or list(map(torch.is_tensor, pair)) != [True, True]:
                raise NhtError(f"'{name}' must be a pair of tensors, (inputs, labels).")
            x, y = pair
            if y.ndim != 1 or x.shape[:1] != y.shape or not len(y):
                shapes = f"inputs of shape {tuple(x.shape)} and labels of shape {tuple(y.shape)}"
                raise NhtError(f"'{name}' has {shapes}. Give one label for each input, in a row.")
            if y.is_floating_point() or y.min() < 0:
                raise NhtError(f"the labels of '{name}' must be integers from 0 up.")
