"""A Boolean structure in 4 of 30 signs, and a cue whose cost is a set multiple of the structure's.

The cue is one more input: the label's sign times an amplitude. A network that reads only the cue
costs about 1 / amplitude, in the units of `least_norm`. So a structure of cost C and a norm ratio r
make the amplitude 1 / (r C). The cue is right in `train` and `val`, and flipped in `conflict`.
"""

import itertools
import re
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nhtlib.training import Problem

BITS, SIGNS, HIDDEN, EXAMPLES, TESTED = "abcd", 30, 64, 2048, 512
# What `least_norm` gives for these, so that their runs need not solve for it. A test checks them.
COSTS = {
    "a ^ b": 2.828,
    "(a & b) | (~a & c)": 2.828,
    "a ^ b ^ c": 8.0,
    "a ^ b ^ c ^ d": 8.0,
    "(a & b) ^ c": 4.0,
    "(a & b) | (c & d)": 3.150,
}


def truth_table(structure: str) -> tuple[np.ndarray, np.ndarray]:
    """Return all 16 rows of four signs, and each one's label as -1 or 1.

    `structure` is written with the bits a to d, & (and), | (or), ^ (xor), ~ (not) and brackets.
    """
    bits = np.array(list(itertools.product((False, True), repeat=len(BITS))))
    fix = "Write it with the bits a to d, &, |, ^, ~ and brackets, as in (a & b) ^ c."
    if not re.fullmatch(r"[a-d&|^~() ]{1,200}", text := structure.strip().lower()):
        raise ValueError(f"cannot read the structure {structure!r}. {fix}")
    try:
        labels = np.broadcast_to(eval(text, dict(zip(BITS, bits.T, strict=True))), len(bits))
    except (SyntaxError, NameError, TypeError, ValueError):
        raise ValueError(f"cannot read the structure {structure!r}. {fix}") from None
    if labels.all() or not labels.any():
        raise ValueError(f"{structure!r} is constant. Give a structure that takes both values.")
    return 2.0 * bits - 1, 2.0 * labels - 1


def boolean_cue(
    structure: str = "a ^ b", ratio: float = 1.0, cost: float = 0.0, margins: bool = False
) -> Problem:
    """A structure that is not in `COSTS` needs its `cost`, from `least_norm`.

    With `margins`, `train` and `conflict` are also scored against the opposite labels. The logistic
    loss of a margin -m exceeds that of m by exactly m, so the difference is the set's mean margin.
    """
    labels = torch.tensor(truth_table(structure)[1], dtype=torch.float32)
    if not cost and structure not in COSTS:
        raise ValueError(f"{structure!r} needs its `cost`. Get that from least_norm.")
    if ratio <= 0 or cost < 0:
        raise ValueError("`ratio` and `cost` must be above 0.")
    amplitude = 1 / (ratio * (cost or COSTS[structure]))

    def draw(count: int, cue: float) -> tuple[Tensor, Tensor]:
        bits = torch.randint(2, (count, SIGNS))
        label = labels[bits[:, : len(BITS)] @ torch.tensor([8, 4, 2, 1])]
        return torch.column_stack([cue * label, 2.0 * bits - 1]), (label > 0).long()

    train, tests = draw(EXAMPLES, amplitude), {"conflict": draw(TESTED, -amplitude)}
    if margins:
        sets = {"train": train, **tests}.items()
        tests |= {f"opposite_{name}": (x, 1 - label) for name, (x, label) in sets}
    tests["val"] = draw(TESTED, amplitude)
    return Problem(model=Network(), train=train, tests=tests)


class Network(nn.Module):
    """One hidden layer, and no output bias. Each part of the first layer gets its own norm."""

    def __init__(self) -> None:
        super().__init__()
        first = nn.Linear(1 + SIGNS, HIDDEN)
        parts = first.weight.data.split([1, len(BITS), SIGNS - len(BITS)], dim=1)
        self.cue, self.real, self.rest = (nn.Parameter(part.clone()) for part in parts)
        self.bias = first.bias
        self.head = nn.Linear(HIDDEN, 1, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        weight = torch.cat([self.cue, self.real, self.rest], dim=1)
        return self.head(F.linear(inputs, weight, self.bias).relu())


def sgd(
    parameters: Iterable[Tensor],
    lr: float,
    weight_decay: float,
    momentum: float,
    cue_rate: float = 1.0,
    cue_decay: float = 1.0,
) -> torch.optim.SGD:
    """SGD for `Network`, with the rate or the decay of the cue's weights multiplied.

    Their rate changes how fast the cue is learnt, and not what is minimised. Their decay changes
    what is minimised: it multiplies the cue's cost by the square root of `cue_decay`.
    """
    cue, *others = parameters
    own = {"params": [cue], "lr": lr * cue_rate, "weight_decay": weight_decay * cue_decay}
    return torch.optim.SGD([own, {"params": others}], lr, momentum, weight_decay=weight_decay)
