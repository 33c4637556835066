"""Reads a log file into columns of numbers, a batch of rows at a time."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nhtlib import _delimited
from nhtlib._diagnostics.numbers import decimal_mark, parse, parse_all
from nhtlib._errors import NhtError

MAX_BYTES, MAX_LINES, MAX_JSON_BYTES = 250 * 10**6, 2 * 10**6, 100 * 10**6
MONITOR_KEY, MONITOR_FORMAT = "nhtlib_monitor_format", 1
_BATCH_CELLS = 200_000
_PACKED = (b"PK\x03\x04", b"\x1f\x8b", b"PAR1", b"\xd0\xcf\x11\xe0", b"\x80")

Wanted = Callable[[str], bool]
Batch = tuple[Sequence[int], dict[str, Sequence[Any]]]  # line numbers, and the cells by column


@dataclass
class Raw:
    """A log's columns as they are named there. `numbers` is indexed by line."""

    names: list[str] = field(default_factory=list)
    numbers: pd.DataFrame = field(default_factory=pd.DataFrame)
    labels: pd.DataFrame = field(default_factory=pd.DataFrame)  # columns that may name a run
    faults: dict[str, str] = field(default_factory=dict)  # why a column cannot be used
    shares: set[str] = field(default_factory=set)  # columns whose cells have a percent sign
    notes: list[str] = field(default_factory=list)


def read_file(path: Path, wanted: Wanted, is_label: Wanted, mark: str | None) -> Raw:
    content, raw = _content(path), Raw()
    start = _delimited.text(content[:4096]).read().lstrip()
    if not start:
        raise NhtError("it is empty. Give a log with a header and at least three rows.")
    if content.startswith(_PACKED) or "\0" in start or start.startswith("<"):
        raise NhtError("it is not a text log. Unpack it, or export it as CSV or JSON Lines.")
    if start.startswith("{") or start[1:].lstrip().startswith(("{", "]")):
        return _gather(raw, _records(_json(content, raw), wanted, raw), is_label, mark or ".")
    return _gather(raw, _cells(path, content, wanted, raw), is_label, mark)


def read_frame(frame: pd.DataFrame, wanted: Wanted, is_label: Wanted, mark: str | None) -> Raw:
    if len(frame) > MAX_LINES:
        raise NhtError(f"it has {len(frame):,} rows; the limit is {MAX_LINES:,}. Thin it out.")
    frame = frame.reset_index() if frame.index.name not in (None, *frame) else frame
    raw = Raw(names=list(map(str, frame)))
    cells = {name: frame.iloc[:, place].tolist() for name, place in _places(raw, wanted).items()}
    return _gather(raw, [(range(len(frame)), cells)], is_label, mark)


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


def _places(raw: Raw, wanted: Wanted) -> dict[str, int]:
    places = {name: place for place, name in enumerate(raw.names) if wanted(name)}
    for name in places:
        if raw.names.count(name) > 1:
            raw.faults[name] = f"it has two columns named '{name}'. Rename one."
    return places


def _cells(path: Path, content: bytes, wanted: Wanted, raw: Raw) -> Iterator[Batch]:
    raw.names, lines = _delimited.table(path, content, wanted)
    width, places = len(raw.names), _places(raw, wanted)
    # A resumed run may write its header again.
    first = min(places.values(), default=0)
    cut_off = not content.rstrip(b"\0").endswith((b"\n", b"\r"))
    batch = list(islice(lines, 1 + _BATCH_CELLS // width))
    while batch:
        rows, batch = batch, list(islice(lines, 1 + _BATCH_CELLS // width))
        if cut_off and not batch and len(rows[-1][1]) < width:
            raw.notes.append(f"Line {rows.pop()[0]:,} is cut off, and was left out.")
        rows = [row for row in rows if not row[1][0].startswith("#")]
        for number, cells in rows:
            if len(cells) != width:
                if "".join(cells[width:]).strip():
                    raise NhtError(
                        f"line {number:,} has {len(cells)} values under {width} names. If numbers "
                        "hold commas, quote them or separate the cells with semicolons."
                    )
                cells += [""] * (width - len(cells))
        rows = [row for row in rows if row[1][first].strip() != raw.names[first]]
        columns = {name: [cells[place] for _, cells in rows] for name, place in places.items()}
        yield [number for number, _ in rows], dict(columns)


def _json(content: bytes, raw: Raw) -> Iterator[tuple[int, Any]]:
    """The records of JSON Lines, of a list, or of Hugging Face's `trainer_state.json`."""
    lines = ((n, line) for n, line in enumerate(_delimited.text(content), 1) if not line.isspace())
    number, line = next(lines)
    first = _loads(line) if len(line) <= MAX_JSON_BYTES else None
    if isinstance(first, dict) and "log_history" not in first:
        if MONITOR_KEY not in first:
            yield number, first
        elif first[MONITOR_KEY] != MONITOR_FORMAT:
            raise NhtError("a later version of nhtlib wrote it. Upgrade nhtlib.")
        while batch := list(islice(lines, 2000)):
            records = _loads(f"[{','.join(line for _, line in batch)}]")  # quicker than one by one
            if records is None or len(records) != len(batch):
                records = [_loads(line) for _, line in batch]
            for (number, line), record in zip(batch, records, strict=True):
                if record is None and not line.endswith(("\n", "\r")):
                    raw.notes.append(f"Line {number:,} is cut off, and was left out.")
                else:
                    yield number, record
        return
    if len(content) > MAX_JSON_BYTES:
        raise NhtError(
            f"it is past the {MAX_JSON_BYTES / 1e6:.0f} MB limit. Use JSON Lines or CSV."
        )
    whole = first or _loads(_delimited.text(content).read())
    records = whole.get("log_history") if isinstance(whole, dict) else whole
    if not isinstance(records, list):
        raise NhtError("it is not valid JSON Lines, a list of records, or a trainer_state.json.")
    yield from enumerate(records, start=1)


def _loads(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _records(records: Iterator[tuple[int, Any]], wanted: Wanted, raw: Raw) -> Iterator[Batch]:
    while batch := list(islice(records, 2000)):
        for number, record in batch:
            if not isinstance(record, dict):
                raise NhtError(f"record {number:,} is not a valid JSON object. Mend or remove it.")
        rows = [record for _, record in batch]
        if dict in set(map(type, chain.from_iterable(map(dict.values, rows)))):
            rows = list(map(_flat, rows))
        names = sorted(set().union(*rows))
        raw.names = list(dict.fromkeys([*raw.names, *names]))
        columns = {name: [row.get(name) for row in rows] for name in names if wanted(name)}
        yield [number for number, _ in batch], dict(columns)


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    """`{"val": {"acc": 1}}` as `{"val/acc": 1}`."""
    inner = {
        f"{name}/{key}": item
        for name, value in record.items()
        if isinstance(value, dict)
        for key, item in value.items()
    }
    return record | inner


def _gather(raw: Raw, batches: Iterable[Batch], is_label: Wanted, mark: str | None) -> Raw:
    numbers, labels = [], []
    for lines, columns in batches:
        texts = {name: columns.pop(name) for name in list(columns) if is_label(name)}
        labels.append(pd.DataFrame(texts, lines, dtype=object))
        mark = mark or decimal_mark(
            cell for row in zip(*columns.values(), strict=True) for cell in row
        )
        parsed = {}
        for name, cells in columns.items():
            try:
                parsed[name] = parse_all(cells, mark)
            except (ValueError, OverflowError):
                raw.faults.setdefault(name, _first_fault(name, lines, cells, mark))
                parsed[name] = np.zeros(len(cells))
            if "%" in str(next((cell for cell in cells if str(cell).strip()), "")):
                raw.shares.add(name)
        numbers.append(pd.DataFrame(parsed, lines))
    if numbers:
        raw.numbers, raw.labels = pd.concat(numbers), pd.concat(labels)
    return raw


def _first_fault(name: str, lines: Sequence[int], cells: Sequence[Any], mark: str | None) -> str:
    for line, cell in zip(lines, cells, strict=True):
        try:
            parse(cell, mark)
        except (ValueError, OverflowError) as error:
            return f"line {line:,}: {str(cell)[:40]!r} under '{name}' {error}."
    raise AssertionError("every cell parses alone")
