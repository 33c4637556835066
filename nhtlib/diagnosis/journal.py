"""A monitor's file: JSON Lines, which may hold several runs one after another."""

import json
from contextlib import suppress
from math import inf, isfinite
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from nhtlib.core.errors import NhtError
from nhtlib.diagnosis.log import Log

_KEY, _FORMAT = "nhtlib_monitor_format", 1
Row = dict[str, float]


class Logged(NamedTuple):
    """One run: its header, and one row for each step."""

    about: dict[str, Any]
    rows: list[Row]

    def rewind(self, step: float) -> Row:
        """Forget the rows after `step`, and return the last one that is left."""
        while self.rows and self.rows[-1]["step"] > step:
            self.rows.pop()
        return self.rows[-1] if self.rows else {}

    def add(self, row: Row) -> None:
        same = self.rewind(row["step"]).get("step") == row["step"]
        self.rows.append(self.rows.pop() | row if same else row)


class Journal:
    """Keeps a monitor's `run`, in memory and in its file. It starts as the file's last run."""

    def __init__(self, path: Path | None, about: dict[str, Any]) -> None:
        self._path = path and path.absolute()  # the working directory may change
        self._about, self.run = {_KEY: _FORMAT, **about}, Logged(about, [])
        if path and path.exists() and path.stat().st_size:
            self.run = read_journal(path)[-1]
            with path.open("r+b") as file:  # the run may have been killed as it wrote a line
                file.truncate(file.read().rfind(b"\n") + 1)
        elif path:
            path.parent.mkdir(parents=True, exist_ok=True)
            self.new_run()

    def new_run(self) -> None:
        self.run = Logged(self._about, [])
        self._write(self._about)

    def append(self, row: Row) -> None:
        """Add a row. If the file cannot take it, it is left as it was, and OSError is raised."""
        self.run.add(row)
        # JSON has no NaN or infinity, so they go as text.
        self._write({name: v if isfinite(v) else str(v) for name, v in row.items()})

    def _write(self, record: dict[str, Any]) -> None:
        if self._path:
            with self._path.open("ab", buffering=0) as file:
                size, line = file.tell(), json.dumps(record).encode() + b"\n"
                if file.write(line) < len(line):
                    file.truncate(size)
                    raise OSError(f"{self._path} has no room")


def is_journal(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return _KEY.encode() in file.readline(100)
    return False


def read_journal(path: Path) -> list[Logged]:
    """Return the runs in a file. One starts at each header, and wherever the step returns to 0."""
    runs: list[Logged] = []
    for line in path.read_bytes().splitlines() if is_journal(path) else []:
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # a write was cut short
            if (record := json.loads(line)).get(_KEY, _FORMAT) != _FORMAT:
                raise NhtError(f"a later version of nhtlib wrote {path}. Upgrade nhtlib.")
            again = record.get("step") == 0 and runs[-1].rows[-1:] and runs[-1].rows[-1]["step"]
            if _KEY in record or again:
                runs.append(Logged(runs[-1].about if again else record, []))
            runs[-1].add({n: int(v) if n == "step" else float(v) for n, v in record.items()})
    if not runs:
        raise NhtError(f"{path} is not an intact monitor log. Give another path.")
    return [run for run in runs if run.rows] or runs[-1:]


def as_log(runs: list[Logged]) -> Log:
    """Join runs into one table, in which they are numbered from 1."""
    tables = [pd.DataFrame(run.rows).assign(run=str(n)) for n, run in enumerate(runs, 1)]
    for table in (table for table in tables if "sq_norm" in table):
        norm, layers = table["sq_norm"], table.filter(regex="^sq_norm/")
        # A monitor counts a layer from when it is unfrozen. That is no growth, so add it before.
        before = layers.bfill().where(layers.ffill().isna())
        table[layers.columns] = layers.fillna(before)
        # Every row has V from the first on, so NaN there is no blank.
        table["sq_norm"] = norm.mask(norm.ffill().notna() & norm.isna(), inf) + before.sum(axis=1)
    settings = dict(runs[0].about) if all(run.about == runs[0].about for run in runs) else {}
    return Log(pd.concat(tables, ignore_index=True), settings=settings)
