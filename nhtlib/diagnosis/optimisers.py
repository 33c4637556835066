"""Which optimiser a run used, as far as its weight decay is concerned."""

from collections.abc import Mapping, Sequence
from typing import Any


def kind_of(name: str) -> str:
    """ "adamw", "adam" or "sgd" for the names that libraries give those, and else the name."""
    if "adamw" in name.lower():
        return "adamw"
    return name.lower() if name.lower() in ("adam", "sgd") else name


def settings_of_groups(groups: Sequence[Mapping[str, Any]], name: str = "") -> dict[str, Any]:
    """From PyTorch's parameter groups: the optimiser, and the group's values that decay the most.

    A saved state has no class `name`, but Adam's and SGD's groups have keys of their own.
    """
    rates = [(float(g.get("lr") or 0), float(g.get("weight_decay") or 0)) for g in groups]
    lr, decay = max(rates, key=lambda pair: (pair[0] * pair[1], pair[0]))
    group, found = groups[rates.index((lr, decay))], dict[str, Any](lr=lr, weight_decay=decay)
    if "nesterov" in group and "dampening" in group:
        found |= {"optimizer": "sgd", "momentum": float(group["momentum"])}
    elif "amsgrad" in group and "decoupled_weight_decay" in group:
        found["optimizer"] = "adamw" if group["decoupled_weight_decay"] else "adam"
    elif name or "amsgrad" not in group:  # older versions saved Adam and AdamW alike
        found["optimizer"] = name or "an unknown optimiser"
    return found
