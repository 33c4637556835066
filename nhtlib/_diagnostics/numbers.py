"""Numbers as people and spreadsheets write them."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
