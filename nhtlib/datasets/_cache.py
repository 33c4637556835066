"""Finds an edition, and keeps it decoded for workers to memory-map."""

import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from filelock import FileLock

from nhtlib._console import say
from nhtlib._errors import NhtError
from nhtlib._files import replacing
from nhtlib._project import Project
from nhtlib.datasets import _cifar10, _stand_in
from nhtlib.datasets._download import downloads
from nhtlib.datasets._editions import edition, fingerprint, identify
from nhtlib.datasets._images import Images, Split


def prepare(project: Project, name: str) -> None:
    """Make sure that the cache holds edition `name` intact, finding or downloading it if not."""
    folder = _folder(project, name)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if (folder / "fingerprint").exists():
            try:
                if fingerprint(load(project, name)) == (folder / "fingerprint").read_text():
                    return
            except (OSError, ValueError, EOFError):
                pass
            say(f"{project.show(folder)} is damaged; preparing it again.")
            (folder / "fingerprint").unlink()
        data = _obtain(project, name)
        for split_name, split in data._asdict().items():
            for part, array in split._asdict().items():
                with replacing(folder / f"{split_name}_{part}.npy") as file:
                    np.save(file, array)
        with replacing(folder / "fingerprint") as file:
            file.write(fingerprint(data).encode())


def load(project: Project, name: str) -> Images:
    """A prepared edition. Mapping it copy-on-write lets every worker share the same pages."""
    folder = _folder(project, name)

    def split(name: str) -> Split:
        return Split(*(np.load(folder / f"{name}_{part}.npy", "c") for part in Split._fields))

    return Images(split("train"), split("test"))


def copies(folder: Path, depth: int = 2) -> Iterator[Path]:
    """What looks like CIFAR-10 in `folder`: itself, or entries named so up to `depth` below."""
    if any(os.path.exists(folder / n) for n in ("test_batch", "test_batch.bin", "train/airplane")):
        yield folder
    elif depth and folder.is_dir() and os.access(folder, os.R_OK | os.X_OK):
        for entry in sorted(folder.iterdir()):
            named = re.search(r"cifar[-_ ]?10(?!0)", entry.name, re.IGNORECASE)
            if entry.is_dir():
                yield from copies(entry, depth if named else depth - 1)
            elif named and re.search(r"\.(tar|tgz|gz|xz|bz2|zip)$", entry.name, re.IGNORECASE):
                yield entry


def _folder(project: Project, name: str) -> Path:
    return project.cache / "datasets" / f"cifar10-{edition(name).pin}"


def _obtain(project: Project, name: str) -> Images:
    if name == "stand-in":
        generated = _stand_in.generate()
        if (found := identify(generated)) != name:
            raise NhtError(f"the stand-in images changed. Pin them as {found} in _editions.py.")
        return generated
    given = os.environ.get("NHT_DATA")
    places = [Path(given).expanduser().absolute(), project.raw] if given else [project.raw]
    wanted = edition(name)
    failures = [f"NHT_DATA ({given}) is not a folder"] if given and not places[0].is_dir() else []

    for place in places:
        for path in copies(place):
            if data := _read_if_edition(path, name, failures):
                return data
    if wanted.downloads:
        project.raw.mkdir(parents=True, exist_ok=True)
        # Downloads wait in a hidden folder until read, so that a bad one is never kept.
        with tempfile.TemporaryDirectory(prefix=".download", dir=project.raw) as waiting:
            for path in downloads(wanted.downloads, Path(waiting), failures):
                if data := _read_if_edition(path, name, failures):
                    path.replace(project.raw / path.name)
                    return data
                path.unlink()

    fix = f"Download {wanted.downloads[0].urls[0]} and put it" if wanted.downloads else "Put it"
    lines = [
        f"data set not found: {wanted.label}.",
        f"Looked in: {', '.join(map(str, places))}{'' if given else ' (NHT_DATA is not set)'}.",
        *(f"  - {failure}" for failure in failures),
        f"{fix}, packed or unpacked, in {project.raw}, or set NHT_DATA to the folder that has it.",
    ]
    raise NhtError("\n".join(lines))


def _read_if_edition(path: Path, name: str, failures: list[str]) -> Images | None:
    say(f"Reading {path}")
    try:
        data = _cifar10.read(path)
    except NhtError as error:
        failures.append(str(error))
        return None
    if name == (found := identify(data)) or name == fingerprint(data):
        return data
    failures.append(f"{path} is another edition; to train on it, set edition to '{found}'")
    return None
