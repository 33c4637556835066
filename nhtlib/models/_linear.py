"""A linear layer whose products go through oneDNN on a CPU with AVX-512.

PyTorch sends float32 products to MKL. On an AMD processor with AVX-512, oneDNN, which PyTorch uses
for convolutions, runs the same products about twice as fast.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

AVAILABLE = hasattr(torch.ops.mkldnn, "_linear_pointwise")
_FASTER = AVAILABLE and torch.backends.cpu.get_cpu_capability() == "AVX512"


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, for an `x` of two dimensions."""
    if _FASTER and x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        output: Tensor = OneDnnLinear.apply(x, weight, bias)  # type: ignore[no-untyped-call, unused-ignore]
        return output
    return F.linear(x, weight, bias)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return output


class OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        (x, weight), (gradient,) = ctx.saved_tensors, gradients
        # The first factor gets copied if it is transposed, so let that be the narrower one.
        if x.shape[1] < gradient.shape[1]:
            of_weight = _product(x.T, gradient.T).T
        else:
            of_weight = _product(gradient.T, x.T)
        of_bias = gradient.sum(0) if ctx.needs_input_grad[2] else None
        return _product(gradient, weight.T), of_weight, of_bias
