"""The files of a folder, tar or zip archive, read in place. Nothing is ever unpacked."""

import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import FileIO
from pathlib import Path, PurePosixPath
from typing import IO

from nhtlib._errors import NhtError

_Entry = tuple[str, Callable[[], IO[bytes]]]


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


def names(folder: Path) -> list[PurePosixPath]:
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
