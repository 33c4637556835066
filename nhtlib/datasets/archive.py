"""Finds copies of a data set, and reads their files in place. Nothing is ever unpacked."""

import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import FileIO
from pathlib import Path, PurePosixPath
from typing import IO

from nhtlib.core.errors import NhtError

# For each task: what its archives and folders tend to be called, and files that mark a copy.
_SIGNS = {
    "cifar": (r"cifar[-_ ]?10(?!0)", ("test_batch", "test_batch.bin", "train/airplane")),
    "waterbirds": (r"waterbird|^cub$", ("[0-9][0-9][0-9].*/../metadata.csv",)),
    "celeba": (r"celeb[-_]?a", ("list_attr_celeba.*", "Anno/list_attr_celeba.*")),
    "reviews": (r"cad[-_]sentiment|counterfactually", ("new/dev.tsv", "sentiment/new/dev.tsv")),
}
_Entry = tuple[str, Callable[[], IO[bytes]]]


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


def is_web_page(start: bytes) -> bool:
    return start[:512].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")


def files(
    path: Path, wanted: Callable[[PurePosixPath], bool], inner: str | None = None
) -> Iterator[tuple[PurePosixPath, bytes]]:
    """The name and content of each `wanted` file. Hidden files and macOS's litter are skipped.

    An archive named `inner` that lies within is read too, as if it had been unpacked there.
    """
    with _explained(path):
        yield from _wanted(path, _folder(path) if path.is_dir() else _on_disk(path), wanted, inner)


def file_names(folder: Path) -> list[PurePosixPath]:
    """The files in `folder`, with none of them read."""
    return [name for entry, _ in _folder(folder) if not _hidden(name := PurePosixPath(entry))]


def _hidden(name: PurePosixPath) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in name.parts)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise NhtError(f"cannot read {error.filename}: {error.strerror}.") from None
    except (
        OSError,
        EOFError,
        tarfile.TarError,
        zipfile.BadZipFile,
        lzma.LZMAError,
        zlib.error,
    ) as error:
        raise NhtError(f"{path} is cut off or damaged ({error}). Download it again.") from None


def _wanted(
    path: Path,
    entries: Iterator[_Entry],
    wanted: Callable[[PurePosixPath], bool],
    inner: str | None,
) -> Iterator[tuple[PurePosixPath, bytes]]:
    for entry, opened in entries:
        name = PurePosixPath(entry.replace("\\", "/"))
        if name.is_absolute() or ".." in name.parts:
            raise NhtError(
                f"{path} holds a path outside its own folder ({entry}). Get a fresh copy."
            )
        if _hidden(name):
            continue
        if name.name == inner:
            with opened() as file, _explained(path / name):
                nested = _wanted(path / name, _archive(path / name, file), wanted, None)
                yield from ((name / below, content) for below, content in nested)
        elif wanted(name):
            with opened() as file:
                yield name, file.read()


def _folder(path: Path) -> Iterator[_Entry]:
    visited = set()
    for folder, below, names in os.walk(path, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            below.clear()
            continue
        visited.add(real)
        for name in names:
            file = Path(folder, name)
            yield file.relative_to(path).as_posix(), partial(FileIO, file)


def _on_disk(path: Path) -> Iterator[_Entry]:
    with path.open("rb") as file:
        yield from _archive(path, file)


def _archive(path: Path, file: IO[bytes]) -> Iterator[_Entry]:
    start = file.read(512)
    file.seek(0)
    if is_web_page(start):
        raise NhtError(
            f"{path} is a web page, not an archive: the server sent an error or quota page. "
            "Delete it and download it again."
        )
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(file) as zipped:
            # In the order of storage: seeking backwards in a nested archive is slow.
            for info in sorted(zipped.infolist(), key=lambda info: info.header_offset):
                if not info.is_dir():
                    yield info.filename, partial(zipped.open, info)
        return
    try:
        tar = tarfile.open(fileobj=file)  # noqa: SIM115 (closed below, outside this handler)
    except tarfile.ReadError:
        raise NhtError(
            f"{path} is not a readable tar or zip archive. Give the archive or its unpacked "
            "folder, or download it again."
        ) from None
    with tar:
        for member in tar:
            if member.isfile() and (content := tar.extractfile(member)):
                yield member.name, content.__enter__
        while tar.fileobj.read(2**20):  # the compression's checksum comes last
            pass
