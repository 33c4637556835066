"""Reads tables of text as people save them: any usual separator, encoding and line ending."""

import codecs
import csv
import io
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

from nhtlib._errors import NhtError

Line = tuple[int, list[str]]  # its number, and its cells
SEPARATORS = (",", ";", "\t", "|", " ")
_TITLE_LINES = 100


def text(content: bytes) -> TextIO:
    """`content` as UTF-16 if it says so, else as UTF-8 if it is, else as Windows saves it."""
    encoding = "utf-16"
    if not content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        try:
            encoding = "utf-8-sig" if content.isascii() or content.decode() else "utf-8"
        except UnicodeDecodeError:
            encoding = "cp1252"
    return io.TextIOWrapper(io.BytesIO(content), encoding, errors="replace", newline="")


def lines(where: Path, content: bytes, separator: str) -> Iterator[Line]:
    """Each line that is not blank. A `separator` of " " stands for any run of spaces."""
    if separator == " ":
        yield from (
            (n, cells) for n, line in enumerate(text(content), 1) if (cells := line.split())
        )
        return
    reader = csv.reader(text(content), delimiter=separator, skipinitialspace=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader if any(cells))
    except csv.Error as error:
        raise NhtError(
            f"{where}, line {reader.line_num} is not a row of a table: {error}."
        ) from None


def trim(cell: str) -> str:
    return cell.strip(' \t\xa0"\ufeff')


def table(
    where: Path, content: bytes, known: Callable[[str], bool]
) -> tuple[list[str], Iterator[Line]]:
    """The header and the lines below it. The header is the line with the most `known` names."""
    best, separator, header, skipped = (0, 0), ",", list[str](), 0
    for candidate in SEPARATORS:
        start = islice(lines(where, content[: 2**20], candidate), _TITLE_LINES)
        for place, (_, cells) in enumerate(start, start=1):
            names = [trim(cell).removeprefix("#").strip() for cell in cells]
            # Spaces are the last resort: any title splits at them.
            found = sum(map(known, names))
            score = (found > (candidate == " ") and (2 if len(names) > 1 else 1), found)
            if candidate == " " and best[0] == 2:
                break
            if score > best or not header:
                best, separator, header, skipped = score, candidate, names, place
    return header, islice(lines(where, content, separator), skipped, None)
