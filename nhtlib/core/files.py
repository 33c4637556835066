"""Writes that a crash cannot leave half done, and locks that it cannot leave behind."""

import errno
import hashlib
import json
import os
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """Hold the lock on `path`. Gives False if another process has it and we do not `wait`.

    Where the file system has no locks, work goes on without one. A marker file in its place would
    outlive a killed job, and block its run for ever.
    """
    import fcntl  # here, because Windows lacks it

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        free = True
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            free = False
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            message = "this file system has no locks, so start only one sweep at a time."
            warnings.warn(message, stacklevel=1)
        yield free


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def as_json(content: object) -> str:
    """Write JSON for a file in git: one value to a line, so that a change shows in a diff."""
    return json.dumps(content, indent=1, ensure_ascii=False) + "\n"
