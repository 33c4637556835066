"""Finds what looks like a copy of a data set, without reading it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

# For each task: what its archives and folders tend to be called, and files that mark a copy.
_SIGNS = {
    "cifar": (r"cifar[-_ ]?10(?!0)", ("test_batch", "test_batch.bin", "train/airplane")),
    "waterbirds": (r"waterbird|^cub$", ("[0-9][0-9][0-9].*/../metadata.csv",)),
    "celeba": (r"celeb[-_]?a", ("list_attr_celeba.*", "Anno/list_attr_celeba.*")),
}


def copies(task: str, folder: Path, depth: int = 2) -> Iterator[Path]:
    """`folder` if it is a copy; else the copies and archives so named, up to `depth` below it."""
    pattern, marks = _SIGNS[task]
    if not (folder.is_dir() and os.access(folder, os.R_OK | os.X_OK)):
        return
    if any(any(folder.glob(mark)) for mark in marks):
        yield folder
    elif depth:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            named = re.search(pattern, entry.name, re.IGNORECASE)
            if entry.is_dir():
                yield from copies(task, Path(entry), depth if named else depth - 1)
            elif named and re.search(r"\.(tar|tgz|gz|xz|bz2|zip)$", entry.name, re.IGNORECASE):
                yield Path(entry)
