"""A JSON log, in blocks: JSON Lines, a list, or Hugging Face's `trainer_state.json`."""

import json
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

from nhtlib import _delimited
from nhtlib._diagnostics.raw import Batch, Raw
from nhtlib._errors import NhtError

MAX_VALUE_BYTES = 100 * 10**6
MONITOR_KEY, MONITOR_FORMAT = "nhtlib_monitor_format", 1
_BLOCK = 2**18  # characters


def batches(content: bytes, raw: Raw) -> Iterator[Batch]:
    raw.mark = raw.mark or "."
    line = next(line for line in _delimited.text(content) if not line.isspace())
    first = _loads(line) if len(line) <= MAX_VALUE_BYTES else None
    if isinstance(first, dict) and "log_history" not in first:
        if first.get(MONITOR_KEY, MONITOR_FORMAT) != MONITOR_FORMAT:
            raise NhtError("a later version of nhtlib wrote it. Upgrade nhtlib.")
        raw.rewinds = MONITOR_KEY in first
        yield from _lines(content, raw)
        return
    if len(content) > MAX_VALUE_BYTES:
        limit = f"{MAX_VALUE_BYTES / 1e6:.0f} MB"
        raise NhtError(f"it is past the limit of {limit} for one JSON value. Use JSON Lines.")
    whole = first or _loads(_delimited.text(content).read())
    records = whole.get("log_history") if isinstance(whole, dict) else whole
    if not isinstance(records, list):
        raise NhtError("it is not valid JSON Lines, a list of records, or a trainer_state.json.")
    yield _batch(range(1, len(records) + 1), records, raw, nested=True)


def _lines(content: bytes, raw: Raw) -> Iterator[Batch]:
    stream, start = _delimited.text(content), 1
    while lines := stream.readlines(_BLOCK):
        numbers: Sequence[int] = range(start, start := start + len(lines))
        joined = ",".join(lines)
        records = _loads(f"[{joined}]")  # quicker than one by one
        if records is None or len(records) != len(lines):
            filled = {n: line for n, line in zip(numbers, lines, strict=True) if not line.isspace()}
            numbers, records = list(filled), list(map(_loads, filled.values()))
            if records and records[-1] is None and not lines[-1].endswith(("\n", "\r")):
                raw.cut_off(numbers.pop())
                records.pop()
        yield _batch(numbers, records, raw, nested=joined.count("{") > len(records))


def _loads(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _batch(numbers: Sequence[int], records: list[Any], raw: Raw, nested: bool) -> Batch:
    if set(map(type, records)) - {dict}:
        number = next(n for n, r in zip(numbers, records, strict=True) if type(r) is not dict)
        raise NhtError(f"record {number:,} is not a valid JSON object. Mend or remove it.")
    for record in records if nested else ():  # {"val": {"acc": 1}} gains "val/acc"
        for name in [name for name, value in record.items() if type(value) is dict]:
            record |= {f"{name}/{key}": item for key, item in record[name].items()}
    names = sorted(set().union(*records))
    raw.names = list(dict.fromkeys([*raw.names, *names]))
    wanted = filter(raw.wanted, names)
    return numbers, {name: list(map(dict.get, records, repeat(name))) for name in wanted}
