"""Reads a log in JSON: lines of records, or a history somewhere inside one value."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, repeat
from typing import Any

from nhtlib.analysis.events import shortcut_free
from nhtlib.core.errors import NhtError
from nhtlib.diagnosis.delimited import decoded
from nhtlib.diagnosis.log_cells import Batch, Raw
from nhtlib.diagnosis.log_columns import is_epoch, is_step, split_named

MAX_VALUE_BYTES = 100 * 10**6
MONITOR_KEY, MONITOR_FORMAT = "nhtlib_monitor_format", 1
_BLOCK = 2**18  # characters
_DEEPEST = 4
_CONFIG = r"config|cfg|args|h(yper_?)?params|hyper_?parameters|params|settings|spec"
_SETTINGS = {"lr": "lr", "learning_rate": "lr", "weight_decay": "weight_decay"}
_SETTINGS |= {"wd": "weight_decay", "optimizer": "optimizer", "momentum": "momentum"}

Records = list[dict[str, Any]]


def json_batches(content: bytes, raw: Raw) -> Iterator[Batch]:
    raw.mark = raw.mark or "."
    line, *more = islice((line for line in decoded(content) if not line.isspace()), 2)
    first = _loads(line) if len(line) <= MAX_VALUE_BYTES else None
    if isinstance(first, dict) and (more or MONITOR_KEY in first):
        if first.get(MONITOR_KEY, MONITOR_FORMAT) != MONITOR_FORMAT:
            raise NhtError("a later version of nhtlib wrote it. Upgrade nhtlib.")
        raw.monitored = MONITOR_KEY in first
        raw.settings = _settings(first) if raw.monitored else {}
        yield from _lines(content, raw)
        return
    if len(content) > MAX_VALUE_BYTES:
        limit = f"{MAX_VALUE_BYTES / 1e6:.0f} MB"
        raise NhtError(f"it is past the limit of {limit} for one JSON value. Use JSON Lines.")
    if (whole := first or _loads(decoded(content).read())) is None:
        raise NhtError("it is not valid JSON or JSON Lines. If it is being written, try again.")
    records = _run_record(whole, raw) or _history(whole, raw)
    yield _batch(range(1, len(records) + 1), records, raw, nested=True)


def _run_record(whole: Any, raw: Raw) -> Records:
    """The curves of a record in `data/runs`, or none if this is something else."""
    match whole:
        case {"format": int(), "spec": {"task": str(task)} as spec, "curves": dict(curves)}:
            if whole["format"] > 1:
                raise NhtError("a later version of nhtlib wrote it. Upgrade nhtlib.")
            # A record leaves out the fields that have their defaults.
            raw.settings = {"optimizer": "adamw", "momentum": 0.9} | _settings(spec)
            if (held_out := shortcut_free(task, curves)) in curves:
                raw.columns.setdefault("val_acc", held_out)
            if spec.get("intervention", "none") != "none":
                del raw.settings["weight_decay"]
                raw.notes.append(f"Its norm was changed at the fit, by {spec['intervention']}.")
            records = _rows(curves)
            if whole.get("status") == "diverged":
                records[-1]["sq_norm"] = "inf"
            return records
    return []


def _history(whole: Any, raw: Raw) -> Records:
    """Several histories are the splits of one run if their keys say so, and else several runs."""
    found = dict(_tables(whole, raw))
    if not found:
        raise NhtError("it holds no history: a list of records, or a list for each metric.")
    if isinstance(whole, dict):
        for key, value in [("config", whole), *whole.items()]:
            if re.fullmatch(_CONFIG, key.lower()) and isinstance(value, dict):
                raw.settings |= _settings(value)
    records: Records = []
    for path, table in found.items():
        names = set().union(*table[:100])
        if not any(is_step(n) or is_epoch(n) or n == raw.columns.get("step") for n in names):
            table = [{"epoch": number} | row for number, row in enumerate(table, 1)]
            raw.notes = ["It has no step column, so each entry is taken as an epoch, from 1."]
        if len(found) > 1 and (split := split_named(path[-1])):
            table = [{_of_split(split, name): v for name, v in row.items()} for row in table]
            path = path[:-1]
        records += [row | {"run": "/".join(path)} for row in table] if len(found) > 1 else table
    return records


def _of_split(split: str, name: str) -> str:
    return f"{split}/{name}" if "acc" in name.lower() and not split_named(name) else name


def _tables(
    value: Any, raw: Raw, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Records]]:
    """Each table that has a useful column, with the keys that lead to it."""
    if len(path) > _DEEPEST or not isinstance(value, list | dict):
        return
    if isinstance(value, dict):
        if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
            rows = (row for row in value["data"] if isinstance(row, list))
            value = [dict(zip(map(str, value["columns"]), row, strict=False)) for row in rows]
        elif series := {k: v for k, v in value.items() if raw.wanted(k) and _is_series(v)}:
            if len(series) > 1 or not series.keys() <= _SETTINGS.keys():  # else a list of rates
                yield path, _rows({k: v for k, v in value.items() if _is_series(v)}, series)
            return
        elif value and all(key.isdigit() for key in value):  # pandas, or an entry for each epoch
            value = [{"epoch": k} | v if isinstance(v, dict) else v for k, v in value.items()]
    inner = value.items() if isinstance(value, dict) else enumerate(value[:1000], 1)
    below = [table for key, item in inner for table in _tables(item, raw, (*path, str(key)))]
    records = [row for row in value if isinstance(row, dict)] if isinstance(value, list) else []
    if below:
        yield from below
    elif records and (not path or any(map(raw.wanted, set().union(*records[:100])))):
        yield path, records


def _is_series(value: Any) -> bool:
    """A list of numbers, or numbers by their row as pandas writes them."""
    if isinstance(value, dict) and all(key.isdigit() for key in value):
        value = list(value.values())
    return isinstance(value, list) and len(value) > 1 and not isinstance(value[0], list | dict)


def _rows(columns: dict[str, Any], used: dict[str, Any] | None = None) -> Records:
    """Records from a list for each column. Those that are `used` must be equally long."""
    lengths = {name: len(values) for name, values in (used or columns).items()}
    if len(set(lengths.values())) > 1:
        short, long = (pick(lengths, key=lengths.__getitem__) for pick in (min, max))
        raise NhtError(
            f"'{short}' has {lengths[short]:,} values and '{long}' {lengths[long]:,}, so their "
            "steps are unknown. Save a record for each evaluation, with its step."
        )
    kept = {name: v for name, v in columns.items() if len(v) in lengths.values()}
    lists = (v.values() if isinstance(v, dict) else v for v in kept.values())
    return [dict(zip(kept, row, strict=True)) for row in zip(*lists, strict=True)]


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key in filter(config.__contains__, _SETTINGS):
        name, value = _SETTINGS[key], config[key]
        with suppress(ValueError):  # a number may be text, as YAML leaves 1e-3
            if isinstance(value, str) or name != "optimizer":
                found[name] = value if name == "optimizer" else float(str(value))
    return found


def _lines(content: bytes, raw: Raw) -> Iterator[Batch]:
    stream, start = decoded(content), 1
    while lines := stream.readlines(_BLOCK):
        numbers: Sequence[int] = range(start, start := start + len(lines))
        joined = ",".join(lines)
        records = _loads(f"[{joined}]")  # quicker than one by one
        if records is None or len(records) != len(lines):
            read = {n: _loads(x) for n, x in zip(numbers, lines, strict=True) if not x.isspace()}
            last = None if lines[-1].endswith(("\n", "\r")) else numbers[-1]
            for number in [n for n in read if read[n] is None and (raw.monitored or n == last)]:
                raw.cut_off(number)
                del read[number]
            numbers, records = list(read), list(read.values())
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
    wanted = raw.places(sorted(set().union(*records)), len(records))
    return numbers, {name: list(map(dict.get, records, repeat(name))) for name in wanted}
