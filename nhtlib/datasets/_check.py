"""What `nht data check` reports."""

from pathlib import Path
from typing import Any

import numpy as np

from nhtlib._errors import NhtError
from nhtlib.datasets._cache import copies
from nhtlib.datasets._cifar10 import CLASSES, read
from nhtlib.datasets._editions import fingerprint, identify


def check_cifar10(path: Path) -> dict[str, Any]:
    """CIFAR-10's groups are its classes. It has no validation split."""
    found = list(copies(path)) or [path]
    if len(found) > 1:
        raise NhtError(f"{path} holds several copies: {', '.join(map(str, found))}. Name one.")
    data = read(found[0])
    train, test = (np.bincount(split.labels).tolist() for split in data)
    return {
        "name": "cifar10",
        "path": str(found[0]),
        "edition": identify(data),
        "fingerprint": fingerprint(data),
        "group_names": list(CLASSES),
        "groups": {"train": train, "val": [], "test": test},
    }
