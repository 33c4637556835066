"""Gathers a log's cells into columns of numbers, however people and spreadsheets wrote them."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nhtlib.core.errors import NhtError
from nhtlib.diagnosis.log_columns import is_candidate, is_step, names_a_run

CAUTION = "Caution: "  # starts a note that is shown before the findings
MAX_COLUMNS, MAX_CELLS = 50_000, 25 * 10**6
Batch = tuple[Sequence[int], dict[str, Any]]  # line numbers, and the cells by column
_MISSING = {"", "-", "--", "nan", "na", "n/a", "#n/a", "null", "none", "<na>"}
# Cells that show which mark is the decimal one. "1,234" and "1.234" could have either.
_PROOF = {
    mark: re.compile(
        rf"""\s*[-+−]?(
            (0?|\d{{4,}}|\d+([{other}]\d{{3}})+) [{mark}] \d+            # no group before the mark
            | [\d{other}'\ ]*\d [{mark}] (\d\d?|\d{{4,}}|\d+[eE].+|\d+\s*%)  # or none after it
        )\s*%?\s*""",
        re.VERBOSE,
    )
    for mark, other in (",.", ".,")
}
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(([.,' \xa0\u202f])\d{3})(\2\d{3})*")


@dataclass
class Raw:
    """A log as it is being read. `numbers` and `labels` are indexed by line."""

    columns: dict[str, str]  # the roles that the user or the format has settled
    mark: str | None  # the decimal mark, once it is known
    monitored: bool = False  # in a monitor's log, a step back is known to be a restart
    semicolons: bool = False  # which come with a dot between thousands
    names: list[str] = field(default_factory=list)
    numbers: pd.DataFrame = field(default_factory=pd.DataFrame)
    labels: pd.DataFrame = field(default_factory=pd.DataFrame)
    faults: dict[str, str] = field(default_factory=dict)  # why a column cannot be used
    shares: set[str] = field(default_factory=set)  # columns whose cells have a percent sign
    notes: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)  # such as the optimiser, if it is named

    _kept: set[str] = field(default_factory=set)

    def wanted(self, name: str) -> bool:
        return name in self.columns.values() or is_candidate(name)

    def is_label(self, name: str) -> bool:
        """Whether a column may name a run, and so holds text."""
        return name == self.columns["run"] if "run" in self.columns else names_a_run(name)

    def places(self, header: list[str], rows: int = 0) -> dict[str, int]:
        """Where each wanted column is under a `header`, which may not be the log's first."""
        self.names = list(dict.fromkeys([*self.names, *header]))
        places: dict[str, int] = {}
        for place, name in enumerate(header):
            if self.wanted(name) and places.setdefault(name, place) != place:
                self.faults[name] = f"it has two columns named '{name}'. Rename one."
        self._kept.update(places)
        self.check_size(rows)
        return places

    def check_size(self, rows: int) -> None:
        if len(self.names) > MAX_COLUMNS or rows * len(self._kept) > MAX_CELLS:
            raise NhtError(
                f"it is past the limit of {MAX_COLUMNS:,} columns, or of {MAX_CELLS:,} cells in "
                "the columns that could be of use. Keep fewer rows or columns."
            )

    def cut_off(self, line: int) -> None:
        self.notes.append(f"Line {line:,} is cut off, and was left out.")

    def gather(self, batches: Iterable[Batch]) -> None:
        numbers, labels, count = [], [], 0
        for lines, columns in batches:
            self.check_size(count := count + len(lines))
            texts = {name: columns.pop(name) for name in list(columns) if self.is_label(name)}
            rows = zip(*columns.values(), strict=True)
            self.mark = self.mark or decimal_mark(cell for row in rows for cell in row)
            parsed = {name: self._parsed(name, lines, cells) for name, cells in columns.items()}
            index = pd.Index(np.array(lines, int))
            numbers.append(pd.DataFrame(parsed, index))
            labels.append(pd.DataFrame(texts, index, dtype=object))
        if numbers:
            self.numbers, self.labels = pd.concat(numbers), pd.concat(labels)

    def _parsed(self, name: str, lines: Sequence[int], cells: Any) -> np.ndarray:
        if isinstance(cells, np.ndarray):
            return cells
        if "%" in str(next((cell for cell in cells if str(cell).strip()), "")):
            self.shares.add(name)
        if self.mark is None and (self.semicolons or is_step(name)):
            for line, cell in zip(lines, cells, strict=True):
                if isinstance(cell, str) and re.fullmatch(r"\s*[1-9]\d{0,2}\.\d{3}\s*", cell):
                    fault = f"line {line:,}: {cell!r} under '{name}' may have a decimal point or a"
                    self.faults.setdefault(name, f"{fault} thousands one. Say with --decimal.")
        try:
            return parse_all(cells, self.mark)
        except (ValueError, OverflowError):
            for line, cell in zip(lines, cells, strict=True):
                try:
                    parse(cell, self.mark)
                except (ValueError, OverflowError) as error:
                    fault = f"line {line:,}: {str(cell)[:40]!r} under '{name}' {error}."
                    self.faults.setdefault(name, fault)
                    break
            return np.zeros(len(cells))


def decimal_mark(cells: Iterable[object]) -> str | None:
    """The mark that the first telling cell has, or None if no cell tells."""
    texts = (cell for cell in cells if isinstance(cell, str) and len(cell) < 64)
    return next((mark for cell in texts for mark in ",." if _PROOF[mark].fullmatch(cell)), None)


def parse(cell: object, mark: str | None) -> float:
    """NaN for a blank, and a share of 1 for a percentage. Raises ValueError with the cause."""
    if cell is None or (isinstance(cell, int | float) and not isinstance(cell, bool)):
        return math.nan if cell is None else float(cell)
    text = str(cell).strip().removeprefix("'").replace("−", "-")
    if text.lower() in _MISSING:
        return math.nan
    if text.endswith("%"):
        return float(f"{parse(text[:-1], mark) / 100:.15g}")
    if tensor := re.fullmatch(r"tensor\(([^,]*).*\)", text):
        return float(tensor[1])
    whole, point, fraction = text.partition(mark or ".")
    if _GROUPED.fullmatch(whole):
        if mark is None and not point and "," in whole and whole.count(",") == 1:
            raise ValueError("may have a decimal comma or a thousands one. Say with --decimal")
        whole = re.sub(r"[^-\d]", "", whole)
    elif mark == "," and "." in whole:
        raise ValueError("has a decimal point, but other cells have a decimal comma. Use one")
    try:
        return float(f"{whole}.{fraction}" if point else whole)
    except ValueError:
        raise ValueError("is not a number. Correct it, or leave it blank") from None


def parse_all(cells: Sequence[Any], mark: str | None) -> NDArray[np.float64]:
    """`parse` for a column, with quick ways for plain numbers, with or without blanks."""
    with suppress(ValueError, TypeError):
        plain = cells
        if mark == ",":
            joined = "\n".join(cells)
            plain = [] if "." in joined else joined.replace(",", ".").split("\n")
        if len(plain) == len(cells):
            with suppress(ValueError, TypeError):
                return np.fromiter(map(float, plain), float, len(plain))
            return np.array([math.nan if c == "" or c is None else float(c) for c in plain])
    known = {cell: parse(cell, mark) for cell in set(map(str, cells))}
    return np.array([known[str(cell)] for cell in cells])
