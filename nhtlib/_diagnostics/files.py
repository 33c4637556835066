"""Tells what kind of log a file is, and refuses one that is too large."""

import re
from pathlib import Path

import pandas as pd

from nhtlib import _delimited
from nhtlib._diagnostics import csv_log, json_log
from nhtlib._diagnostics.raw import Raw
from nhtlib._errors import NhtError

MAX_BYTES, MAX_LINES = 250 * 10**6, 2 * 10**6
_PACKED = (b"PK\x03\x04", b"\x1f\x8b", b"PAR1", b"\xd0\xcf\x11\xe0", b"\x80")


def read_file(path: Path, raw: Raw) -> None:
    content = _content(path)
    start = _delimited.text(content[:4096]).read().lstrip()
    if not start:
        raise NhtError("it is empty. Give a log with a header and at least three rows.")
    if content.startswith(_PACKED) or "\0" in start or start.startswith("<"):
        raise NhtError("it is not a text log. Unpack it, or export it as CSV or JSON Lines.")
    if re.match(r"\{|\[\s*[{\]]", start):
        raw.gather(json_log.batches(content, raw))
    elif re.match(r'(.*\n){1,3}\[?\s*\{\s*"', start):
        raise NhtError("it has text above its JSON. Remove that.")
    else:
        raw.gather(csv_log.batches(path, content, raw))


def read_frame(frame: pd.DataFrame, raw: Raw) -> None:
    if len(frame) > MAX_LINES:
        raise NhtError(f"it has {len(frame):,} rows; the limit is {MAX_LINES:,}. Thin it out.")
    frame = frame.reset_index() if frame.index.name not in (None, *frame) else frame
    raw.names = list(map(str, frame))
    cells = {name: frame.iloc[:, place].tolist() for name, place in raw.places().items()}
    raw.gather([(range(len(frame)), cells)])


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = b"" if (size := path.stat().st_size) > MAX_BYTES else file.read(MAX_BYTES + 1)
    except OSError as error:
        raise NhtError(f"{error.strerror}. Give the path of a log file.") from None
    if max(size, len(content)) > MAX_BYTES or max(map(content.count, b"\r\n")) > MAX_LINES + 1:
        limit = f"{MAX_BYTES / 1e6:.0f} MB and {MAX_LINES:,} rows"
        raise NhtError(f"it is past the limit of {limit}. Keep fewer rows or columns.")
    return content
