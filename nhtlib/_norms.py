"""Squared parameter norms, the paper's V."""

from collections.abc import Iterable

import torch
from torch import Tensor


def squared_norms(parameters: Iterable[tuple[str, Tensor]]) -> dict[str, float]:
    """V in total, as `sq_norm`, and for each module that owns parameters, as `sq_norm/<name>`."""
    names, tensors = zip(*parameters, strict=True)
    sums = [_squared(tensor.detach()) for tensor in tensors]
    values = torch.stack([each.to(sums[0].device) for each in sums]).tolist()
    norms = {"sq_norm": sum(values)}
    for name, value in zip(names, values, strict=True):
        layer = f"sq_norm/{name.rpartition('.')[0] or name}"
        norms[layer] = norms.get(layer, 0.0) + value
    return norms


def _squared(tensor: Tensor) -> Tensor:
    """In double precision, where half precision would overflow. Apple's GPUs have none."""
    tensor = tensor.cpu() if tensor.is_mps else tensor
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).double().square().sum()
