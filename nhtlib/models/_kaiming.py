"""How convolutions start."""

from typing import Literal

from torch import nn

Mode = Literal["fan_in", "fan_out"]


def initialise(conv: nn.Conv2d, mode: Mode, variance: float) -> None:
    """Draw the weights at `variance` times Kaiming's variance."""
    nn.init.kaiming_normal_(conv.weight, mode=mode, nonlinearity="relu")
    conv.weight.data *= variance**0.5
