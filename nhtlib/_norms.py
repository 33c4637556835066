"""Squared parameter norms, the paper's V."""

from collections.abc import Iterable

import torch
from torch import Tensor


def squared_norms(parameters: Iterable[tuple[str, Tensor]]) -> dict[str, float]:
    """V in total, as `sq_norm`, and for each module that owns parameters, as `sq_norm/<name>`."""
    names, tensors = zip(*parameters, strict=True)
    values = torch.stack([tensor.detach().double().square().sum() for tensor in tensors]).tolist()
    norms = {"sq_norm": sum(values)}
    for name, value in zip(names, values, strict=True):
        layer = f"sq_norm/{name.rpartition('.')[0] or name}"
        norms[layer] = norms.get(layer, 0.0) + value
    return norms
