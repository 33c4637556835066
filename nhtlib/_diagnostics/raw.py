"""Gathers batches of cells into columns of numbers, under the log's own names."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from nhtlib._diagnostics.numbers import decimal_mark, parse, parse_all

Wanted = Callable[[str], bool]
Batch = tuple[Sequence[int], dict[str, Any]]  # line numbers, and the cells by column


@dataclass
class Raw:
    """A log as it is being read. `numbers` and `labels` are indexed by line."""

    wanted: Wanted
    is_label: Wanted  # whether a column may name a run, and so holds text
    mark: str | None  # the decimal mark, once it is known
    rewinds: bool = False  # whether a step back is known to be a restart, as in a monitor's log
    names: list[str] = field(default_factory=list)
    numbers: pd.DataFrame = field(default_factory=pd.DataFrame)
    labels: pd.DataFrame = field(default_factory=pd.DataFrame)
    faults: dict[str, str] = field(default_factory=dict)  # why a column cannot be used
    shares: set[str] = field(default_factory=set)  # columns whose cells have a percent sign
    notes: list[str] = field(default_factory=list)

    def places(self) -> dict[str, int]:
        """Where each wanted column is."""
        places = {name: place for place, name in enumerate(self.names) if self.wanted(name)}
        for name in places:
            if self.names.count(name) > 1:
                self.faults[name] = f"it has two columns named '{name}'. Rename one."
        return places

    def cut_off(self, line: int) -> None:
        self.notes.append(f"Line {line:,} is cut off, and was left out.")

    def gather(self, batches: Iterable[Batch]) -> None:
        numbers, labels = [], []
        for lines, columns in batches:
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
