"""A monitor's rows, in memory and in its file."""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from nhtlib.core.errors import NhtError
from nhtlib.diagnosis.log_json import MONITOR_FORMAT, MONITOR_KEY

Row = dict[str, float]


class Journal:
    """`rows` has one row for each step. A row at an earlier step replaces all after it."""

    def __init__(self, path: Path | None, about: dict[str, Any]) -> None:
        self.rows: list[Row] = []
        self._path = path and path.absolute()  # the working directory may change
        if path is None:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.stat().st_size:
            self._load(path)
        else:
            self._write({MONITOR_KEY: MONITOR_FORMAT, **about})

    def rewind(self, step: float) -> Row:
        """Forget the rows after `step`, and return the last one that is left."""
        while self.rows and self.rows[-1]["step"] > step:
            self.rows.pop()
        return self.rows[-1] if self.rows else {}

    def append(self, row: Row) -> None:
        """If the file cannot take the row, it is left as it was, and OSError is raised."""
        self._remember(row)
        # JSON has no NaN or infinity, so they go as text.
        self._write({name: v if math.isfinite(v) else str(v) for name, v in row.items()})

    def _remember(self, row: Row) -> None:
        if self.rewind(row["step"]).get("step") == row["step"]:
            row = self.rows.pop() | row
        self.rows.append(row)

    def _write(self, record: dict[str, Any]) -> None:
        if not self._path:
            return
        line = json.dumps(record).encode() + b"\n"
        with self._path.open("ab", buffering=0) as file:
            size = file.tell()
            if file.write(line) < len(line):
                file.truncate(size)
                raise OSError(f"{self._path} has no room")

    def _load(self, path: Path) -> None:
        content = path.read_bytes()
        whole = content[: content.rfind(b"\n") + 1]
        try:
            header, *lines = whole.splitlines()
            if json.loads(header)[MONITOR_KEY] != MONITOR_FORMAT:
                raise NhtError(f"a later version of nhtlib wrote {path}. Upgrade nhtlib.")
        except (ValueError, KeyError, TypeError):
            raise NhtError(f"{path} is not an intact monitor log. Give another path.") from None
        for line in lines:
            with suppress(ValueError, KeyError, TypeError, AttributeError):  # a write was cut short
                row = {name: float(value) for name, value in json.loads(line).items()}
                self._remember(row | {"step": int(row["step"])})
        if whole != content:  # the run was killed as it wrote its last line
            with path.open("r+b") as file:
                file.truncate(len(whole))
