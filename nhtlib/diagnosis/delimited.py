"""Reads tables of text as people save them: any usual separator, encoding and line ending."""

import codecs
import csv
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

from nhtlib.core.errors import NhtError

Line = tuple[int, list[str]]  # its number, and its cells
_SEPARATORS = (",", ";", "\t", "|", " ")
_TITLE_LINES = 100


def decoded(content: bytes) -> TextIO:
    """`content` as UTF-16 if it says so, else as UTF-8 if it is, else as Windows saves it."""
    encoding = "utf-16"
    if not content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        try:
            if not content.isascii():  # a quick test, which spares most logs a decoded copy
                content.decode()
            encoding = "utf-8-sig"
        except UnicodeDecodeError:
            encoding = "cp1252"
    return io.TextIOWrapper(io.BytesIO(content), encoding, errors="replace", newline="")


def split_lines(where: Path, content: bytes, separator: str, above: int = 0) -> Iterator[Line]:
    """Each line that is not blank, numbered from `above` + 1.

    A `separator` of " " stands for any run of spaces.
    """
    if separator == " ":
        yield from (
            (n, cells)
            for n, line in enumerate(decoded(content), above + 1)
            if (cells := line.split())
        )
        return
    reader = csv.reader(decoded(content), delimiter=separator, skipinitialspace=True)
    try:
        yield from ((above + reader.line_num, cells) for cells in reader if any(cells))
    except csv.Error as error:
        raise NhtError(
            f"{where}, line {above + reader.line_num} is not a row of a table: {error}."
        ) from None


def _trim(cell: str, separator: str) -> str:
    """Quotes are part of the text, as in 12", unless they are a pair that `csv` had no sight of."""
    text = cell.strip(" \t\xa0\ufeff")
    unseen = separator == " " or not cell.startswith('"')
    return text[1:-1].strip() if unseen and len(text) > 1 and text[0] == text[-1] == '"' else text


def find_header(where: Path, content: bytes, known: Callable[[str], bool]) -> tuple[Line, str]:
    """The line near the top that has the most `known` names, and its separator."""
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise NhtError(f"{where} is a spreadsheet or an archive, not text. Save it as CSV.")
    best, found, separator = (0, 0), (0, list[str]()), ","
    for candidate in _SEPARATORS:
        # Spaces are the last resort, since any title splits at them.
        if candidate == " " and best[0] == 2:
            break
        lines: list[Line] = []
        with suppress(NhtError):  # under the wrong separator, a wide row is one overlong cell
            lines.extend(islice(split_lines(where, content[: 2**20], candidate), _TITLE_LINES))
        for number, cells in lines:
            names = [_trim(cell, candidate).removeprefix("#").strip() for cell in cells]
            count = sum(map(known, names))
            score = (min(2, len(names)) if count > (candidate == " ") else 0, count)
            if score > best or not found[1]:
                best, found, separator = score, (number, names), candidate
    return found, separator
