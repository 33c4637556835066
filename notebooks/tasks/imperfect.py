"""The parity of three signs, and a cue that is wrong on a set share of the training examples.

A network that relies on the cue can fit those exceptions only by memorising them.
"""

import torch
from torch import Tensor, nn

from nhtlib.training import Problem

SIGNS, HIDDEN, TESTED = 30, 64, 1024


def imperfect_cue(examples: int = 256, rho: float = 0.9, amplitude: float = 1.0) -> Problem:
    """The cue is right on a share `rho` of `train`, on all of `val`, and on none of `conflict`."""

    def draw(count: int, right: float) -> tuple[Tensor, Tensor]:
        signs = 2.0 * torch.randint(2, (count, SIGNS)) - 1
        label = signs[:, :3].prod(1)
        cue = amplitude * torch.where(torch.arange(count) < round(right * count), label, -label)
        return torch.column_stack([cue, signs]), (label > 0).long()

    model = nn.Sequential(nn.Linear(1 + SIGNS, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))
    tests = {"val": draw(TESTED, 1), "conflict": draw(TESTED, 0)}
    return Problem(model=model, train=draw(examples, rho), tests=tests)
