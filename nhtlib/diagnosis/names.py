"""What PyTorch's layers and optimisers are called, for the monitor and for checkpoints alike."""

import re
from typing import Any

_HEADS = ("head", "lm_head", "classifier", "fc", "score")


def plain_name(name: str) -> str:
    """Return a parameter's name without what DDP, `torch.compile` or a parametrisation added."""
    name = re.sub(r"^((_forward_)?module\.)+", "", name.replace("_orig_mod.", ""))
    return re.sub(r"parametrizations\.(\w+)\.(original\d*)$", r"\1_\2", name)


def usual_head(layers: list[str]) -> str | None:
    """Return the last layer that is named like a head. Deep down, "fc" is part of a block."""
    usual = [name for name in layers if name.count(".") <= 1 and name.split(".")[-1] in _HEADS]
    return next(reversed([name for name in usual if "." not in name] or usual), None)


def optimiser_of(group: dict[str, Any], name: str = "") -> dict[str, Any]:
    """Return the `optimizer`, and any `momentum`, that a parameter group belongs to.

    A saved state has no class `name`, but Adam's and SGD's groups have keys of their own.
    """
    if "nesterov" in group and "dampening" in group:
        return {"optimizer": "sgd", "momentum": float(group["momentum"])}
    if "amsgrad" in group and "decoupled_weight_decay" in group:
        return {"optimizer": "adamw" if group["decoupled_weight_decay"] else "adam"}
    return {"optimizer": name}  # older versions saved Adam and AdamW alike
