"""Reads a log file in blocks. pandas reads the blocks that hold plain numbers."""

import io
import re
import warnings
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from nhtlib.core.errors import NhtError
from nhtlib.diagnosis.delimited import Line, decoded, find_header, split_lines
from nhtlib.diagnosis.log_cells import CAUTION, Batch, Raw
from nhtlib.diagnosis.log_json import json_batches

MAX_BYTES, MAX_LINES = 250 * 10**6, 2 * 10**6
_PACKED = (b"PK\x03\x04", b"\x1f\x8b", b"PAR1", b"\xd0\xcf\x11\xe0", b"\x80")
# In characters. The first block shows the decimal mark, which pandas has to be told.
_FIRST_BLOCK, _CSV_BLOCK = 2**9, 2**19


def read_file(path: Path, raw: Raw) -> None:
    content = _content(path)
    start = decoded(content[:4096]).read().lstrip()
    if not start:
        raise NhtError("it is empty. Give a log with a header and at least three rows.")
    if content.startswith(_PACKED) or "\0" in start or start.startswith("<"):
        raise NhtError("it is not a text log. Unpack it, or export it as CSV or JSON Lines.")
    if re.match(r"\{|\[\s*[{\]]", start):
        raw.gather(json_batches(content, raw))
    elif re.match(r'(.*\n){1,3}\[?\s*\{\s*"', start):
        raise NhtError("it has text above its JSON. Remove that.")
    else:
        raw.gather(_Delimited(path, content, raw).batches())


def read_frame(frame: pd.DataFrame, raw: Raw) -> None:
    if len(frame) > MAX_LINES:
        raise NhtError(f"it has {len(frame):,} rows; the limit is {MAX_LINES:,}. Thin it out.")
    frame = frame.reset_index() if frame.index.name not in (None, *frame) else frame
    places = raw.places(list(map(str, frame)), len(frame))
    cells = {name: frame.iloc[:, place].tolist() for name, place in places.items()}
    raw.gather([(range(len(frame)), cells)])


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = b"" if (size := path.stat().st_size) > MAX_BYTES else file.read(MAX_BYTES + 1)
    except OSError as error:
        raise NhtError(
            f"{error.strerror}. Give the path of a log file, or of a run's folder."
        ) from None
    if max(size, len(content)) > MAX_BYTES or max(map(content.count, b"\r\n")) > MAX_LINES + 1:
        limit = f"{MAX_BYTES / 1e6:.0f} MB and {MAX_LINES:,} rows"
        raise NhtError(f"it is past the limit of {limit}. Keep fewer rows or columns.")
    return content


class _Delimited:
    """Reads the rows below a header. A resumed run may write a new one, with other columns."""

    def __init__(self, path: Path, content: bytes, raw: Raw) -> None:
        (self._line, names), self._separator = find_header(path, content, raw.wanted)
        self._path, self._raw, self._stream = path, raw, decoded(content)
        raw.semicolons = self._separator == ";"
        text = "".join(deque(islice(self._stream, self._line), maxlen=1))
        if len(text) > 2**19:  # more than `find_header` has seen, if it is UTF-16
            raise NhtError(
                "its header is past the limit of 500,000 characters. Keep fewer columns."
            )
        self._take_header(names, text)

    def batches(self) -> Iterator[Batch]:
        size = _FIRST_BLOCK
        while lines := self._stream.readlines(size):
            quotes = "".join(lines).count('"')
            while quotes % 2 and (more := self._stream.readline()):  # a cell may span lines
                lines.append(more)
                quotes += more.count('"')
            plain = self._plain("".join(lines))
            yield from [plain] if plain else self._careful(lines)
            self._line, size = self._line + len(lines), _CSV_BLOCK
            self._above = lines[-1]

    def _take_header(self, names: list[str], text: str) -> None:
        self._width, self._places = len(names), self._raw.places(names)
        self._spans, self._above = [word.span() for word in re.finditer(r"\S+", text)], ""

    def _plain(self, block: str) -> Batch | None:
        """None unless the lines are whole, and hold plain numbers where numbers are wanted."""
        raw, places, spaces = self._raw, self._places, self._separator == " "
        if raw.mark is None or not block.endswith(("\n", "\r")) or "#" in block or "\0" in block:
            return None
        labels = {place: object for name, place in places.items() if raw.is_label(name)}
        options = {"names": range(self._width), "index_col": False, "skip_blank_lines": False}
        options |= {"sep": r"\s+" if spaces else self._separator, "decimal": raw.mark}
        try:
            with warnings.catch_warnings(action="error"):  # it only warns of a row that is too long
                table = pd.read_csv(io.StringIO(block), dtype=labels, low_memory=False, **options)
        except (ValueError, Warning):
            return None
        if any(table[place].dtype.kind not in "if" for place in {*places.values()} - {*labels}):
            return None
        if spaces and table[self._width - 1].isna().any():  # a blank may have shifted a row
            return None
        columns = {name: table[n].to_numpy(labels.get(n, float)) for name, n in places.items()}
        return range(self._line + 1, self._line + 1 + len(table)), columns

    def _careful(self, lines: list[str]) -> Iterator[Batch]:
        found = split_lines(self._path, "".join(lines).encode(), self._separator, self._line)
        rows: list[Line] = []
        for number, cells in found:
            text = lines[number - self._line - 1]
            names = [cell.strip(" \t#\ufeff") for cell in cells]
            if self._places.keys() & names and sum(map(self._raw.wanted, names)) > 1:
                yield self._batch(rows)
                rows = []
                self._take_header(names, text)
            elif cells[0].startswith("#"):
                continue
            elif text.rstrip("\0").endswith(("\n", "\r")):
                rows.append((number, self._filled(number, cells, text)))
            elif len(cells) < self._width:
                self._raw.cut_off(number)
            else:
                self._check_last(number, text, lines[-2] if len(lines) > 1 else self._above)
                rows.append((number, self._filled(number, cells, text)))
        yield self._batch(rows)

    def _check_last(self, number: int, text: str, above: str) -> None:
        """A line with no end may have been cut inside its last number."""
        last, before = (re.split(r"[^\w.+-]", each.strip())[-1] for each in (text, above))
        if self._width - 1 in self._places.values() and 0 < len(last) < len(before):
            self._raw.notes.append(
                f"{CAUTION}the last line, {number:,}, has no line end, so its last value, "
                f"{last!r}, may be cut. If the run is still writing, read the log again."
            )

    def _filled(self, number: int, cells: list[str], text: str) -> list[str]:
        """A cell under each name. Between spaces, only alignment can show which one is blank."""
        count = f"line {number:,} has {len(cells)} values under {self._width} names."
        if "".join(cells[self._width :]).strip():
            raise NhtError(
                f"{count} If numbers hold commas, quote them or separate the cells with semicolons."
            )
        if self._separator != " " or len(cells) >= self._width:
            return cells + [""] * (self._width - len(cells))
        words = list(re.finditer(r"\S+", text))
        under = [
            next((word[0] for word in words if start == word.start() or end == word.end()), "")
            for start, end in self._spans
        ]
        if "  " not in text or len(under) != self._width or list(filter(None, under)) != cells:
            raise NhtError(f"{count} Write nan in each blank, or separate the cells with commas.")
        return under

    def _batch(self, rows: list[Line]) -> Batch:
        columns = {name: [cells[n] for _, cells in rows] for name, n in self._places.items()}
        return [number for number, _ in rows], columns
