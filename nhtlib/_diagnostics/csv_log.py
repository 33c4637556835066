"""A delimited log, in blocks. pandas reads a plain block; any other is read cell by cell."""

import io
import warnings
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from nhtlib import _delimited
from nhtlib._diagnostics.raw import Batch, Raw
from nhtlib._errors import NhtError

# In characters. The first block shows the decimal mark, which pandas has to be told.
_FIRST_BLOCK, _BLOCK = 2**9, 2**19


def batches(path: Path, content: bytes, raw: Raw) -> Iterator[Batch]:
    (line, raw.names), separator = _delimited.header(path, content, raw.wanted)
    places, stream, size = raw.places(), _delimited.text(content), _FIRST_BLOCK
    deque(islice(stream, line), maxlen=0)
    while lines := stream.readlines(size):
        quotes = "".join(lines).count('"')
        while quotes % 2 and (more := stream.readline()):  # a quoted cell may span lines
            lines.append(more)
            quotes += more.count('"')
        block = "".join(lines)
        yield _plain(block, line, separator, places, raw) or _careful(
            _delimited.lines(path, block.encode(), separator, line),
            places,
            raw,
            whole=block.rstrip("\0").endswith(("\n", "\r")),
        )
        line, size = line + len(lines), _BLOCK


def _plain(block: str, line: int, separator: str, places: dict[str, int], raw: Raw) -> Batch | None:
    """None unless the block's lines are whole, and hold plain numbers where numbers are wanted."""
    if raw.mark is None or not block.endswith(("\n", "\r")) or "#" in block or "\0" in block:
        return None
    labels = {place: object for name, place in places.items() if raw.is_label(name)}
    options = {"names": range(len(raw.names)), "index_col": False, "skip_blank_lines": False}
    options |= {"sep": r"\s+" if separator == " " else separator, "decimal": raw.mark}
    try:
        with warnings.catch_warnings(action="error"):  # it only warns of a row that is too long
            table = pd.read_csv(io.StringIO(block), dtype=labels, low_memory=False, **options)
    except (ValueError, Warning):
        return None
    if any(table[place].dtype.kind not in "if" for place in {*places.values()} - {*labels}):
        return None
    columns = {name: table[n].to_numpy(labels.get(n, float)) for name, n in places.items()}
    return range(line + 1, line + 1 + len(table)), columns


def _careful(
    lines: Iterator[_delimited.Line], places: dict[str, int], raw: Raw, whole: bool
) -> Batch:
    width, rows = len(raw.names), [row for row in lines if not row[1][0].startswith("#")]
    if rows and not whole and len(rows[-1][1]) < width:
        raw.cut_off(rows.pop()[0])
    for number, cells in rows:
        if "".join(cells[width:]).strip():
            raise NhtError(
                f"line {number:,} has {len(cells)} values under {width} names. If numbers hold "
                "commas, quote them or separate the cells with semicolons."
            )
        cells += [""] * (width - len(cells))
    first = min(places.values(), default=0)  # a resumed run may write its header again
    rows = [row for row in rows if row[1][first].strip() != raw.names[first]]
    columns = {name: [cells[place] for _, cells in rows] for name, place in places.items()}
    return [number for number, _ in rows], columns
