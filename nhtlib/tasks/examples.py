"""Training images as a network gets them, taken from the task's own batches."""

import numpy as np
import torch
from numpy.typing import NDArray

from nhtlib.datasets.arrays import Data
from nhtlib.tasks.spec import Spec
from nhtlib.tasks.user_code import resolve


def examples(spec: Spec, data: Data, most: int) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The first epoch's first images of each class or group, (count, size, size, 3), and which.

    Only the normalisation is undone. Each class or group gets an equal share of `most`.
    """
    task = resolve(spec.TASK)(spec, torch.nn.Identity(), data, torch.device("cpu"))
    draws = np.concatenate(task.draw(0), axis=1)
    kinds = (task.data.train.labels if spec.task == "cifar" else task.group)[draws[0]]
    each = max(1, most // len(present := np.unique(kinds)))
    chosen = np.concatenate([np.flatnonzero(kinds == kind)[:each] for kind in present])[:most]
    images = task.batch(torch.from_numpy(draws[:, chosen]))[0].permute(0, 2, 3, 1)
    return (images * task.std + task.mean).round().to(torch.uint8).numpy(), kinds[chosen]
