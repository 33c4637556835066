"""Vehicle or animal, in CIFAR-10 at 8 px, with a faint cue in one pixel or in many.

The cue is the label's sign times a pattern of L2 size `amplitude`, in units of the pixels' standard
deviation. The pattern is a change from green towards magenta. It lies in one pixel, or else in all
of them, as a chequerboard, so that like the single pixel it differs from its neighbours. It is
added to the image's own pixels, or else to those of a blank frame, which carry nothing else.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nhtlib.training import Problem

SIDE, EXAMPLES, TESTED = 8, 4000, 2000
VEHICLES = torch.tensor([0, 1, 8, 9])  # airplane, automobile, ship and truck
MEAN, STD = 120.7, 64.2  # of CIFAR-10's pixels


def pattern(diffuse: bool, frame: bool) -> Tensor:
    """Return the cue at an L2 size of 1, with shape (3, side, side). A frame adds 2 to the side."""
    place = torch.arange(SIDE + 2 * frame)
    board = (-1.0) ** (place[:, None] + place)
    if frame:
        board[1:-1, 1:-1] = 0
    single = (place == (0 if frame else SIDE // 2))[:, None] & (place == SIDE // 2)
    where = board if diffuse else single
    cue = torch.tensor([1.0, -2.0, 1.0])[:, None, None] * where
    return cue / cue.norm()


def balanced(split: Any, count: int) -> tuple[Tensor, Tensor]:
    """Draw as many vehicles (label 1) as animals, shrink them, and standardise them."""
    order = torch.randperm(len(split.labels))
    vehicle = torch.isin(torch.tensor(split.labels), VEHICLES)
    rows = torch.cat([order[vehicle[order] == kind][: count // 2] for kind in (False, True)])
    images = torch.from_numpy(split.images[rows.numpy()]).permute(0, 3, 1, 2).float()
    return (F.avg_pool2d(images, 32 // SIDE) - MEAN) / STD, vehicle[rows].long()


def mlp(side: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * side**2, 64), nn.ReLU(), nn.Linear(64, 2))


def simple_cnn(width: int = 8) -> nn.Module:
    """The paper's SimpleCNN, at a quarter of its width."""
    channels, layers = [3, *(multiple * width for multiple in (1, 1, 2, 2, 4, 4))], nn.Sequential()
    for number, stride in enumerate((1, 1, 2, 1, 2, 1)):
        conv = nn.Conv2d(channels[number], channels[number + 1], 3, stride, 1, bias=False)
        nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
        layers.extend([conv, nn.ReLU()])
    return layers.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4 * width, 2)])


def faint_pixels(
    cifar10: Any,
    network: str = "mlp",
    amplitude: float = 0.1,
    diffuse: bool = False,
    frame: bool = False,
) -> Problem:
    """The cue is right in `train` and `val`, flipped in `conflict`, and absent from `clean`."""

    def with_cue(images: Tensor, labels: Tensor, size: float) -> tuple[Tensor, Tensor]:
        cue = size * (2 * labels - 1)[:, None, None, None] * pattern(diffuse, frame)
        return F.pad(images, [int(frame)] * 4) + cue, labels

    if network not in ("mlp", "simple_cnn"):
        raise ValueError(f"there is no network {network!r}. Use mlp or simple_cnn.")
    train, test = balanced(cifar10.train, EXAMPLES), balanced(cifar10.test, TESTED)
    sizes = {"val": amplitude, "conflict": -amplitude, "clean": 0}
    tests = {name: with_cue(*test, size) for name, size in sizes.items()}
    model = mlp(SIDE + 2 * frame) if network == "mlp" else simple_cnn()
    return Problem(model=model, train=with_cue(*train, amplitude), tests=tests)
