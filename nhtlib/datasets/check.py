"""What `nht data check` reports."""

from pathlib import Path
from typing import Any

import numpy as np

from nhtlib.core.errors import NhtError, unknown
from nhtlib.datasets.archive import copies
from nhtlib.datasets.arrays import SPLITS, groups
from nhtlib.datasets.cifar10 import CLASSES, read_cifar10
from nhtlib.datasets.editions import by_checksum, fingerprint, identify, identify_grouped
from nhtlib.datasets.grouped import Labels, label_fingerprint, read_labels
from nhtlib.datasets.pixels import decode

_TASKS = {"cifar10": "cifar", "waterbirds": "waterbirds", "celeba": "celeba"}
# The two attributes that make the groups, and the words for their values.
_GROUPS = {
    "waterbirds": {"y": ("landbird", "waterbird"), "place": ("on land", "on water")},
    "celeba": {"Blond_Hair": ("not blond,", "blond,"), "Smiling": ("not smiling", "smiling")},
}


def check(name: str, path: Path) -> dict[str, Any]:
    """Read all of a copy, and describe it."""
    if name not in _TASKS:
        raise NhtError(unknown("data set", name, _TASKS))
    found = list(copies(_TASKS[name], path)) or [path]
    if len(found) > 1:
        raise NhtError(f"{path} holds several copies: {', '.join(map(str, found))}. Name one.")
    path = found[0]
    described = _classes(path) if name == "cifar10" else _grouped(name, path)
    described["edition"] = by_checksum(_TASKS[name], path) or described["edition"]
    return {"name": name, "path": str(path), **described}


def group_counts(task: str, labels: Labels) -> dict[str, list[int]]:
    first, second = _GROUPS[task]
    group = groups(labels.attributes, task, first, second)
    return {
        name: np.bincount(group[labels.split == split], minlength=4).tolist()
        for split, name in enumerate(SPLITS)
    }


def _classes(path: Path) -> dict[str, Any]:
    """CIFAR-10's groups are its classes. It has no validation split."""
    data = read_cifar10(path)
    train, test = (np.bincount(split.labels).tolist() for split in data)
    return {
        "edition": identify(data),
        "fingerprint": fingerprint(data),
        "group_names": list(CLASSES),
        "groups": {"train": train, "val": [], "test": test},
    }


def _grouped(task: str, path: Path) -> dict[str, Any]:
    labels = read_labels(task, path)
    decoded = decode(path, labels)
    firsts, seconds = _GROUPS[task].values()
    return {
        "edition": identify_grouped(task, label_fingerprint(labels), *decoded),
        "fingerprint": decoded.fingerprint,
        "group_names": [f"{first} {second}" for first in firsts for second in seconds],
        "groups": group_counts(task, labels),
    }
