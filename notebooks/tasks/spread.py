"""The XOR of two signs, and a cue. Either can be spread over more inputs at the same L2 size.

A value is spread over K inputs by giving each of them 1 / √K of it. The inputs that it does not use
are zero. So spreading is a rotation of the input, which multiplies the value's L1 size by √K.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nhtlib.training import Problem

MOST_INPUTS, MOST_COPIES, NOISE, HIDDEN, EXAMPLES, TESTED = 64, 16, 28, 64, 2048, 512


def spread(values: Tensor, used: int, slots: int) -> Tensor:
    """Turn values of shape (n,) into (n, slots), of which the first `used` share each value."""
    if not 1 <= used <= slots:
        raise ValueError(f"cannot spread a value over {used} inputs. Use 1 to {slots}.")
    return F.pad(values[:, None].expand(-1, used) / used**0.5, (0, slots - used))


def spread_cue(size: float = 0.1, norm: str = "l2", inputs: int = 1, copies: int = 1) -> Problem:
    """The cue takes `inputs` inputs, and each of the two signs takes `copies`.

    `size` is the cue's "l2" or "l1" size, as `norm` says. The sets are those of `boolean_cue`.
    """
    amplitude = size / {"l2": 1, "l1": inputs**0.5}[norm]

    def draw(count: int, cue: float) -> tuple[Tensor, Tensor]:
        signs = 2.0 * torch.randint(2, (count, 2 + NOISE)) - 1
        label = -signs[:, 0] * signs[:, 1]
        real = [spread(signs[:, bit], copies, MOST_COPIES) for bit in (0, 1)]
        parts = [spread(cue * label, inputs, MOST_INPUTS), *real, signs[:, 2:], torch.ones(count)]
        return torch.column_stack(parts), (label > 0).long()

    train, tests = draw(EXAMPLES, amplitude), {"conflict": draw(TESTED, -amplitude)}
    sets = {"train": train, **tests}.items()
    tests |= {f"opposite_{name}": (x, 1 - labels) for name, (x, labels) in sets}
    # The constant input serves as the bias, so that every weight is in a matrix, as Muon needs.
    first, head = nn.Linear(train[0].shape[1], HIDDEN, bias=False), nn.Linear(HIDDEN, 1, bias=False)
    return Problem(model=nn.Sequential(first, nn.ReLU(), head), train=train, tests=tests)
