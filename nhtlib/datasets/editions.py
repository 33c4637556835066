"""The editions of each data set, and how a copy is recognised as one of them."""

import hashlib
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nhtlib.core.errors import unknown
from nhtlib.core.files import file_sha256
from nhtlib.datasets.arrays import Data, Images, Labels, arrays_of

# Raise it with any change to how features are computed: it is in the key of every run on them.
FEATURES_VERSION = {"images": 1, "text": 2}


class Edition(NamedTuple):
    """An entry of `editions.toml`, which explains the fields."""

    pin: str
    label: str
    downloads: Sequence[dict[str, Any]] = ()
    labels: str | None = None
    also: Sequence[str] = ()
    advice: str = "It cannot be downloaded."


class Source(NamedTuple):
    """The images that a run trains on, or a backbone's features of a data set."""

    task: str
    name: str  # of the edition
    size: int = 32  # the side of the images as they are cached, or the number of features
    backbone: str = ""
    backbone_sha256: str = ""

    @property
    def pin(self) -> str:
        version = FEATURES_VERSION[kind_of(self.task)]
        return self.edition.pin + (f"-features{version}" if self.backbone else "")

    @property
    def edition(self) -> Edition:
        unnamed = Edition(self.name, f"{_TITLES[self.task]}, copy {self.name}")
        return EDITIONS[self.task].get(self.name, unnamed)


_LISTED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
EDITIONS = {task: {n: Edition(**e) for n, e in own.items()} for task, own in _LISTED.items()}
_TITLES = {"cifar": "CIFAR-10", "waterbirds": "Waterbirds", "celeba": "CelebA"}
_TITLES |= {"folder": "your images", "reviews": "revised IMDb reviews"}
_CELEBA_FRAME = (178, 218)

# CIFAR-10's pixels have no published checksum, but their channel means are widely quoted to
# full precision. These are the sums that they imply, and the first training labels.
_OFFICIAL_SUMS = ([6415714204, 6295060180, 5829907619], [1290492328, 1266775083, 1176108223])
_OFFICIAL_FIRST_LABELS = [6, 9, 9, 4, 1, 1, 2, 7, 8, 3, 4, 7, 7, 2, 9, 9, 9, 3, 2, 6]


def kind_of(dataset: str) -> str:
    return "text" if dataset == "reviews" else "images"


def check_edition(task: str, name: str) -> None:
    """Raise unless `name` is a named edition, or could be the fingerprint of another copy."""
    if name not in EDITIONS[task] and not re.fullmatch("[0-9a-f]{16}", name):
        raise ValueError(unknown("edition", name, EDITIONS[task]))


def fingerprint(*datasets: Data) -> str:
    """Hash every pixel and label, in order."""
    digest = hashlib.sha256()
    for array in (array for data in datasets for array in arrays_of(data).values()):
        digest.update(np.ascontiguousarray(array, np.uint8).data)
    return digest.hexdigest()[:16]


def label_fingerprint(labels: Labels) -> str:
    return hashlib.sha256(labels.attributes.tobytes() + labels.split.tobytes()).hexdigest()[:16]


def joint_fingerprint(labels: Labels, digests: list[bytes]) -> str:
    """Hash the `labels`, and the `digests` of the examples, into the name of a copy."""
    return hashlib.sha256(b"".join([label_fingerprint(labels).encode(), *digests])).hexdigest()[:16]


def by_checksum(task: str, path: Path) -> str | None:
    """Name the edition whose download `path` is, whatever this Pillow decodes it to."""
    files = {d.get("sha256"): name for name, e in EDITIONS[task].items() for d in e.downloads}
    return files.get(file_sha256(path)) if path.is_file() else None


def identify(data: Images) -> tuple[str, str]:
    """Return the edition of CIFAR-10 that `data` is, and its fingerprint, which names any other."""
    sums = tuple(split.images.sum((0, 1, 2), dtype=np.int64).tolist() for split in data)
    official = data.train.labels[:20].tolist() == _OFFICIAL_FIRST_LABELS and sums == _OFFICIAL_SUMS
    return _named("cifar", fingerprint(data), official)


def identify_grouped(
    task: str, labels: Labels, digests: list[bytes], frames: set[tuple[int, int]]
) -> tuple[str, str]:
    """Return the edition and the fingerprint of a copy with these examples and image sizes."""
    # We have no hash of CelebA's official pixels, so they are known by their labels and frame.
    official = label_fingerprint(labels) == EDITIONS["celeba"]["official"].labels
    return _named(task, joint_fingerprint(labels, digests), official and frames == {_CELEBA_FRAME})


def _named(task: str, found: str, official: bool) -> tuple[str, str]:
    names = {pin: name for name, each in EDITIONS[task].items() for pin in (each.pin, *each.also)}
    return "official" if official else names.get(found, found), found
