"""The files of a folder, tar or zip archive, read in place. Nothing is ever unpacked."""

import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from nhtlib._errors import NhtError

_Entry = tuple[str, Callable[[], bytes]]


def files(
    path: Path, wanted: Callable[[PurePosixPath], bool]
) -> Iterator[tuple[PurePosixPath, bytes]]:
    """The name and content of each `wanted` file. Hidden files and macOS's litter are skipped."""
    try:
        for entry, read in _folder(path) if path.is_dir() else _archive(path):
            name = PurePosixPath(entry.replace("\\", "/"))
            if name.is_absolute() or ".." in name.parts:
                raise NhtError(
                    f"{path} holds a path outside its own folder ({entry}). Get a fresh copy."
                )
            if not any(part.startswith((".", "__MACOSX")) for part in name.parts) and wanted(name):
                yield name, read()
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


def _folder(path: Path) -> Iterator[_Entry]:
    visited = set()
    for folder, below, names in os.walk(path, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            below.clear()
            continue
        visited.add(real)
        for name in names:
            file = Path(folder, name)
            yield file.relative_to(path).as_posix(), file.read_bytes


def _archive(path: Path) -> Iterator[_Entry]:
    with path.open("rb") as file:
        start = file.read(512)
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise NhtError(
            f"{path} is a web page, not an archive: the server sent an error or quota page. "
            "Delete it and download it again."
        )
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    yield info.filename, partial(zipped.read, info)
        return
    try:
        tar = tarfile.open(path)  # noqa: SIM115 (closed below, outside this handler)
    except tarfile.ReadError:
        raise NhtError(
            f"{path} is not a readable tar or zip archive. Give the archive or its unpacked "
            "folder, or download it again."
        ) from None
    with tar:
        for member in tar:
            if member.isfile() and (content := tar.extractfile(member)):
                yield member.name, content.read
        while tar.fileobj.read(2**20):  # the compression's checksum comes last
            pass
