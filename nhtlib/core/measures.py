"""What the trainer, the analysis and the monitor must measure alike: V, and the fit."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


FIT_ACCURACY = 0.99


def fit_threshold(metrics: Any) -> Any:
    """Return the training accuracy that counts as a fit, for one evaluation or a table of them.

    With a spurious feature, it is 99% of what that feature alone would score.
    """
    return FIT_ACCURACY * metrics.get("train_spurious_acc", 1)


def squared_norms(parameters: Iterable[tuple[str, "Tensor"]]) -> dict[str, float]:
    """V in total, as `sq_norm`, and for each module that owns parameters, as `sq_norm/<name>`."""
    import torch  # here, so that the analysis does without it

    names, tensors = zip(*parameters, strict=True)
    sums = [_squared(tensor.detach()) for tensor in tensors]
    values = torch.stack([each.to(sums[0].device) for each in sums]).tolist()
    norms = {"sq_norm": sum(values)}
    for name, value in zip(names, values, strict=True):
        layer = f"sq_norm/{name.rpartition('.')[0] or name}"
        norms[layer] = norms.get(layer, 0.0) + value
    return norms


def _squared(tensor: "Tensor") -> "Tensor":
    """In double precision, where half precision would overflow. Apple's GPUs have none."""
    tensor = tensor.cpu() if tensor.is_mps else tensor
    return (tensor.abs() if tensor.is_complex() else tensor).double().square().sum()
