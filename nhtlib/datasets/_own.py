"""A user's own images, decoded into the cache as an edition of the `folder` task."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nhtlib._errors import NhtError
from nhtlib._project import Project
from nhtlib.datasets import _cache
from nhtlib.datasets._archive import names
from nhtlib.datasets._decode import SUFFIXES, decode
from nhtlib.datasets._editions import Source, fingerprint
from nhtlib.datasets._images import SPLITS, Grouped, groups
from nhtlib.datasets._own_labels import read_table
from nhtlib.datasets._stand_in import generate


@dataclass(frozen=True)
class OwnImages:
    """What `read_images` found.

    Attributes:
        fields: The task and the data's fingerprint, to join to a sweep.
        groups: One row for each `label` and `group`, with its count of images in `train`, `val`
            and `test`. Row n is the group of the metrics `val_acc/n` and the like.
        notes: Which column was taken for what, and any split that was made.
    """

    fields: dict[str, Any]
    groups: pd.DataFrame
    notes: list[str]


def read(
    project: Project, folder: Path, table: Path, size: int, columns: Mapping[str, str]
) -> OwnImages:
    if not folder.is_dir():
        raise NhtError(f"{folder} is not a folder. Give the one that holds the images.")
    images = [str(name) for name in names(folder) if name.suffix.lower() in SUFFIXES]
    labels, label_names, group_names, notes = read_table(table, images, columns)
    if unlisted := len(images) - len(labels.names):
        notes.append(f"{unlisted:,} images in the folder are not in the table, and are left out.")
    project.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=project.cache) as waiting:
        decode(folder, labels, size, pixels := Path(waiting, "images.npy"), name_of=str)
        data = Grouped(np.load(pixels, "r"), labels.attributes, labels.split)
        source = Source("folder", fingerprint(data), size)
        _cache.prepare(project, source, data)
    return _described(source, data, label_names, group_names, notes)


def example(size: int) -> OwnImages:
    source, data = Source("folder", "stand-in", size), generate("folder", size)
    assert isinstance(data, Grouped)
    notes = ["No folder is given, so these are generated patterns."]
    return _described(source, data, ["a", "b"], ["mostly with a", "mostly with b"], notes)


def _described(
    source: Source, data: Grouped, labels: list[str], values: list[str], notes: list[str]
) -> OwnImages:
    table = pd.MultiIndex.from_product([labels, values], names=["label", "group"]).to_frame(False)
    group = groups(data.attributes, source.task, "label", "group", len(values))
    for split, name in enumerate(SPLITS):
        table[name] = np.bincount(group[data.split == split], minlength=len(table))
    fields = {"task": source.task, "edition": source.name, "image_size": source.size}
    counts = {"label_count": len(labels), "group_count": len(values)}
    return OwnImages(fields | counts, table, notes)
