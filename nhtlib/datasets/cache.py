"""Gets each edition from a copy or a download, and keeps it decoded for workers to share."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nhtlib.core.console import in_notebook, in_terminal, say
from nhtlib.core.errors import NhtError
from nhtlib.core.files import locked, replacing
from nhtlib.core.project import Project, offline
from nhtlib.datasets.archive import copies
from nhtlib.datasets.arrays import Data, Grouped, Images, Split, reads, stand_in
from nhtlib.datasets.backbone import Backbone
from nhtlib.datasets.cifar10 import read_cifar10
from nhtlib.datasets.editions import (
    Download,
    Source,
    by_checksum,
    fingerprint,
    identify,
    identify_grouped,
    named_edition,
)
from nhtlib.datasets.features import features
from nhtlib.datasets.grouped import Labels, label_fingerprint, read_labels
from nhtlib.datasets.pixels import THUMBNAIL, Entry, decode, image_files, joint_fingerprint
from nhtlib.datasets.reviews import read_reviews


def prepare(
    project: Project, source: Source, data: Data | None = None, download: bool = True
) -> None:
    """Make sure that the cache holds `source` intact: from `data`, a copy, or a download."""
    folder = _folder(project, source)
    seal = folder / "sha256"
    with locked(folder.with_suffix(".lock")):
        if seal.exists():
            if seal.read_bytes() == _checksums(folder):
                return
            say(f"{project.show(folder)} is damaged; preparing it again.")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            if data is None:
                _obtain(project, source, folder, download)
            else:
                _save(data, folder)
            with replacing(seal) as file:
                file.write(_checksums(folder))
        finally:
            if not seal.exists():
                shutil.rmtree(folder)


def load(project: Project, source: Source) -> Data:
    """A prepared edition. Mapping it copy-on-write lets every worker share the same pages."""

    def array(name: str) -> NDArray[Any]:
        return np.asarray(np.load(_folder(project, source) / f"{name}.npy", "c"))

    if source.task != "cifar":
        return Grouped(*map(array, Grouped._fields))
    return Images(*(Split(*(array(f"{s}_{p}") for p in Split._fields)) for s in Images._fields))


def on_disk(project: Project, source: Source) -> Data | None:
    """The edition, if it is cached or there is a copy to read. Nothing is downloaded."""
    try:
        prepare(project, source, download=False)
    except NhtError:
        return None
    return load(project, source)


def _folder(project: Project, source: Source) -> Path:
    form = f"{source.size}-{source.backbone_sha256[:16]}" if source.backbone else f"{source.size}px"
    return Project(project.root).cache / "datasets" / f"{source.task}-{source.pin}-{form}"


def _checksums(folder: Path) -> bytes:
    lines = []
    for path in sorted(folder.glob("*.npy")):
        with path.open("rb") as file:
            lines.append(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n")
    return "".join(lines).encode()


def _obtain(project: Project, source: Source, folder: Path, download: bool) -> None:
    """Save the arrays of `source` in `folder`, or raise an error that says how to get it."""
    wanted = source.edition
    if source.name == "stand-in":
        if (found := fingerprint(stand_in(source.task))) != wanted.pin:
            raise NhtError(f"the stand-in images changed. Pin them as {found} in _editions.py.")
        _save(stand_in("head" if source.backbone else source.task, source.size), folder)
        return
    if source.task == "folder":
        form = f"through {source.backbone}" if source.backbone else f"at {source.size} px"
        raise NhtError(f"the cache lacks {wanted.label} {form}. Call read_images.")
    backbone = _backbone(project, source) if source.backbone else None
    given = os.environ.get("NHT_DATA")
    places = [Path(given).expanduser().absolute(), project.raw] if given else [project.raw]
    failures = [f"NHT_DATA ({given}) is not a folder"] if given and not places[0].is_dir() else []

    def accepted(path: Path) -> bool:
        say(f"Reading {path}")
        try:
            labels = _READERS.get(source.task, _read_grouped)(path, source, folder)
        except NhtError as error:
            failures.append(str(error))
            return False
        if labels:
            np.save(folder / "attributes.npy", labels.attributes)
            np.save(folder / "split.npy", labels.split)
        if labels and backbone:
            entries = (_texts if backbone.reads == "text" else image_files)(path, labels)
            found = features(Project(project.root), backbone, entries, len(labels.names))[0]
            np.save(folder / "images.npy", found)
        return True

    if any(accepted(path) for place in places for path in copies(source.task, place)):
        return
    if wanted.downloads and download:
        project.raw.mkdir(parents=True, exist_ok=True)
        # Downloads wait in a hidden folder until read, so that a bad one is never kept.
        with tempfile.TemporaryDirectory(prefix=".download", dir=project.raw) as waiting:
            for path in _downloads(wanted.downloads, Path(waiting), failures):
                if by_checksum(source.task, path):  # worth keeping, whatever reading it gives
                    if accepted(path.replace(project.raw / path.name)):
                        return
                    break
                if accepted(path):
                    path.replace(project.raw / path.name)
                    return
                path.unlink()

    get = f"Download {wanted.downloads[0].urls[0]}" if wanted.downloads else wanted.advice
    lines = [
        f"data set not found: {wanted.label}.",
        f"Looked in: {', '.join(map(str, places))}{'' if given else ' (NHT_DATA is not set)'}.",
        *(f"  - {failure}" for failure in failures),
        get,
        f"Put it, packed or unpacked, in {project.raw}, or set NHT_DATA to the folder that has it.",
    ]
    raise NhtError("\n".join(lines))


def _backbone(project: Project, source: Source) -> Backbone:
    backbone = Backbone(project, source.backbone, reads(source.task))
    if backbone.pin != (source.backbone_sha256, source.size):
        raise NhtError(f"{source.backbone} has other weights than these runs were trained on.")
    return backbone


def _texts(path: Path, labels: Labels) -> Iterator[Entry]:
    return ((row, path, text.encode()) for row, text in enumerate(labels.names))


def _read_reviews(path: Path, source: Source, folder: Path) -> Labels:
    labels = read_reviews(path)
    found = joint_fingerprint(labels, [hashlib.sha256(t.encode()).digest() for t in labels.names])
    _expect(source, path, named_edition(source.task, found), found)
    return labels


def _read_classes(path: Path, source: Source, folder: Path) -> None:
    data = read_cifar10(path)
    _expect(source, path, identify(data), fingerprint(data))
    _save(data, folder)


def _read_grouped(path: Path, source: Source, folder: Path) -> Labels:
    labels = read_labels(source.task, path)
    if source.edition.labels not in (None, label_fingerprint(labels)):
        raise NhtError(
            f"{path} has other labels, for {len(labels.names):,} images. "
            "`nht data check` gives its edition."
        )
    if labels.split.all():
        raise NhtError(f"{path} has no training image: no row's split is 0")
    pixels = () if source.backbone else (source.size, folder / "images.npy")
    decoded = decode(path, labels, *pixels)
    found = identify_grouped(source.task, label_fingerprint(labels), *decoded)
    _expect(source, path, found, decoded.fingerprint)
    # Thumbnails have the fingerprint of their originals, but give the same pixels at one size only.
    if decoded.frames == {(THUMBNAIL, THUMBNAIL)} and (source.backbone or source.size != THUMBNAIL):
        need = "a backbone needs it whole" if source.backbone else f"image_size is {source.size}"
        raise NhtError(f"{path} is reduced to {THUMBNAIL} px, and {need}")
    return labels


_READERS: dict[str, Callable[[Path, Source, Path], Labels | None]]
_READERS = {"cifar": _read_classes, "reviews": _read_reviews}


def _expect(source: Source, path: Path, edition: str, fingerprint: str) -> None:
    if source.name not in (edition, fingerprint) and by_checksum(source.task, path) != source.name:
        raise NhtError(f"{path} is another edition; to train on it, set edition to '{edition}'")


def _save(data: Data, folder: Path) -> None:
    if isinstance(data, Grouped):
        arrays = data._asdict()
    else:
        splits = data._asdict().items()
        arrays = {f"{s}_{p}": a for s, split in splits for p, a in split._asdict().items()}
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)


def _downloads(wanted: tuple[Download, ...], folder: Path, failures: list[str]) -> Iterator[Path]:
    """Fetch from each address in turn into `folder`; explain each one that fails in `failures`.

    `NHT_MIRROR` replaces the public addresses, and `NHT_OFFLINE=1` forbids them all.
    """
    if offline():
        failures.append("nothing was downloaded, because NHT_OFFLINE is set")
        return
    import pooch  # here, so that training on data that is already present does not need it

    pooch.get_logger().setLevel("WARNING")
    mirror = os.environ.get("NHT_MIRROR", "").rstrip("/")
    for download in wanted:
        for url in [f"{mirror}/{download.name}"] if mirror else download.urls:
            say(f"Downloading {url}")
            bar = in_terminal() or in_notebook()  # in a log it would write ten lines a second
            fetch = pooch.HTTPDownloader(progressbar=bar, chunk_size=2**16, timeout=30)
            try:
                # pooch keeps a file only once it is whole and its checksum is right.
                pooch.retrieve(url, download.sha256, download.name, folder, downloader=fetch)
            except ValueError as error:
                wrong_sum = "does not match the known hash" in str(error)
                failures.append(f"{url}: {'wrong checksum' if wrong_sum else error}")
            except OSError as error:
                status = getattr(getattr(error, "response", None), "status_code", None)
                failures.append(f"{url}: {f'HTTP {status}' if status else type(error).__name__}")
            else:
                yield folder / download.name
