"""The monitor's rows, in memory and in a JSON Lines file that is only ever appended to."""

import json
import math
from pathlib import Path

from nhtlib._diagnostics.json_log import MONITOR_FORMAT, MONITOR_KEY
from nhtlib._errors import NhtError

Row = dict[str, float]


class Journal:
    """`rows` has one row for each step. A row at an earlier step replaces all after it."""

    def __init__(self, path: Path | None, head: str) -> None:
        self.rows: list[Row] = []
        self._path = path and path.absolute()  # the working directory may change
        if path is None:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.stat().st_size:
            self._load(path)
        else:
            self._write({MONITOR_KEY: MONITOR_FORMAT, "head": head})

    def rewind(self, step: float) -> Row:
        """Forget the rows after `step`, and return the last one that is left."""
        while self.rows and self.rows[-1]["step"] > step:
            self.rows.pop()
        return self.rows[-1] if self.rows else {}

    def append(self, row: Row) -> None:
        self._remember(row)
        # JSON has no NaN or infinity, so they go as text.
        self._write({name: v if math.isfinite(v) else str(v) for name, v in row.items()})

    def _remember(self, row: Row) -> None:
        if self.rewind(row["step"]).get("step") == row["step"]:
            row = self.rows.pop() | row
        self.rows.append(row)

    def _write(self, record: dict[str, object]) -> None:
        if self._path:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")

    def _load(self, path: Path) -> None:
        content = path.read_bytes()
        whole = content[: content.rfind(b"\n") + 1]
        try:
            header, *records = map(json.loads, whole.splitlines())
            if header[MONITOR_KEY] != MONITOR_FORMAT:
                raise NhtError(f"a later version of nhtlib wrote {path}. Upgrade nhtlib.")
            for record in records:
                row = {name: float(value) for name, value in record.items()}
                self._remember(row | {"step": record["step"]})
        except (ValueError, KeyError, TypeError, AttributeError):
            raise NhtError(f"{path} is not an intact monitor log. Give another path.") from None
        if whole != content:  # the run was killed as it wrote its last line
            with path.open("r+b") as file:
                file.truncate(len(whole))
