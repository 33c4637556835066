"""The names of layers, as the monitor and the checkpoint reader both give them."""

import re

HEADS = ("head", "lm_head", "classifier", "fc", "score")


def plain_name(name: str) -> str:
    """A parameter's name without what DDP, `torch.compile` or a parametrisation has added."""
    name = re.sub(r"^((_forward_)?module\.)+", "", name.replace("_orig_mod.", ""))
    return re.sub(r"parametrizations\.(\w+)\.(original\d*)$", r"\1_\2", name)


def usual_head(layers: list[str]) -> str | None:
    """The last layer that is named like a head. Deep down, "fc" and "head" are parts of blocks."""
    usual = [name for name in layers if name.count(".") <= 1 and name.split(".")[-1] in HEADS]
    usual = [name for name in usual if "." not in name] or usual
    return usual[-1] if usual else None
