"""A user's table of labels: which column is what, and which image each line means."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from unicodedata import normalize

from nhtlib.core.delimited import Line, find_header, table_rows
from nhtlib.core.errors import NhtError, unknown

MAX_BYTES = 100 * 10**6
_SPELLINGS = {
    "file": r"(image|img)?(file(name|path)?|path)|(image|img)(id|name)?",
    "label": r"(class)?label|class(name)?|y|target|category",
    "group": r"(sub)?group|attribute|spurious|domain|environment|place|background",
    "split": r"(data)?split|partition|(sub)?set",
}


class Row(NamedTuple):
    at: str  # where an error can send the user
    cells: dict[str, str]  # by role


def table_of_files(
    path: Path, images: Iterable[str], given: Mapping[str, str]
) -> tuple[dict[str, Row], list[str]]:
    """The row of each of the `images` that is listed, and notes on how the table was read."""
    rows, notes = _rows(path, given)
    images, by_file, lines = list(images), {}, dict[str, int]()
    # A name is first sought as it is written, then in any letter case.
    spellings = partial(normalize, "NFC"), lambda name: normalize("NFC", name.casefold())
    finders = [_Finder(images, spelling) for spelling in spellings]
    for line, cells in rows:
        at, cell = f"{path}, line {line}", cells["file"]
        found = next(filter(None, (find(cell) for find in finders)), [])
        if not found:
            raise NhtError(f"{at}: the folder has no image {cell!r}. Correct or remove the line.")
        if len(found) > 1:
            first, second, *_ = sorted(found)
            raise NhtError(f"{at}: {cell!r} could be {first} or {second}. Give its whole path.")
        if (other := lines.setdefault(name := found[0], line)) != line:
            raise NhtError(f"{path}, lines {other} and {line} both list {name}. Remove one.")
        by_file[name] = Row(at, cells)
    return by_file, notes


def plain(cell: str) -> str:
    """A spreadsheet may save 1 as 1.0, and macOS an accent apart from its letter. 1,000 stays."""
    return re.sub(r"^(-?\d+)[.,](?!000$)0+$", r"\1", " ".join(normalize("NFC", cell).split()))


def _rows(
    path: Path, given: Mapping[str, str]
) -> tuple[list[tuple[int, dict[str, str]]], list[str]]:
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise NhtError(f"{path} is not a file of up to {MAX_BYTES / 1e6:.0f} MB. Give a CSV file.")
    content = path.read_bytes()
    (top, header), separator = find_header(
        path, content, lambda name: name in given.values() or bool(_role(name))
    )
    lines = [line for line in table_rows(path, content, separator, top) if line[1] != header]
    places = _places(path, header, given)
    one_hot = [] if "label" in places else _one_hot(header, lines, places)
    if "file" not in places or not ("label" in places or one_hot):
        raise _unclear(path, header, "label" if "file" in places else "file", "no")
    rows = []
    for line, cells in lines:
        if any(cells[len(header) :]):
            raise NhtError(
                f"{path}, line {line} has {len(cells)} values under {len(header)} names. "
                "Put quotes round any value that holds the separator."
            )
        row = {role: "".join(cells[place : place + 1]) for role, place in places.items()}
        if one_hot:
            for place in (place for place in one_hot if _tick(cells, place) is None):
                raise NhtError(f"{path}, line {line}: {header[place]!r} is neither 0 nor 1.")
            ticked = [header[place] for place in one_hot if _tick(cells, place)]
            if len(ticked) != 1:
                raise NhtError(
                    f"{path}, line {line} has a 1 in {len(ticked)} of the columns of classes, not "
                    "in one. Correct it, or name one column, as in columns = {'label': 'NAME'}."
                )
            row["label"] = ticked[0]
        for role in (role for role, cell in row.items() if not cell):
            raise NhtError(f"{path}, line {line} has no {role}. Fill it in, or remove the line.")
        rows.append((line, row))
    if not rows:
        raise NhtError(f"{path} lists no image. Add a line for each, below the header.")
    taken = [f"{header[place]!r} as the {role}" for role, place in places.items()]
    taken += [f"{len(one_hot)} columns of 0 and 1 as the label"] if one_hot else []
    used = {*places.values(), *one_hot}
    unused = ", ".join(repr(name) for n, name in enumerate(header) if name and n not in used)
    return rows, [f"Read {', '.join(taken)}.", *([f"Not used: {unused}."] if unused else [])]


def _one_hot(header: list[str], lines: list[Line], taken: dict[str, int]) -> list[int]:
    """The places of the columns that hold 0 and 1, but for a few slips, if there are several."""
    free = [place for place, name in enumerate(header) if name and place not in taken.values()]
    slips = {place: sum(_tick(cells, place) is None for _, cells in lines) for place in free}
    found = [place for place in free if slips[place] <= len(lines) / 10]
    return found if len(found) > 1 else []


def _tick(cells: list[str], place: int) -> bool | None:
    """Whether a cell is 1 or 0, however that is written; None if it is neither. A blank is 0."""
    cell = "".join(cells[place : place + 1]).lower() or "0"
    try:
        return {1.0: True, 0.0: False}[float({"true": "1", "false": "0"}.get(cell, plain(cell)))]
    except (ValueError, KeyError):
        return None


def _role(name: str) -> str | None:
    letters = re.sub(r"[\W_]", "", name.lower())
    return next((r for r, pattern in _SPELLINGS.items() if re.fullmatch(pattern, letters)), None)


def _places(path: Path, header: list[str], given: Mapping[str, str]) -> dict[str, int]:
    for role in given.keys() - _SPELLINGS.keys():
        raise NhtError(f"columns: {unknown('role', role, _SPELLINGS)}")
    places: dict[str, int] = {}
    for role in _SPELLINGS:
        free = [name for name in header if name not in given.values() and _role(name) == role]
        if role == "file":  # an id is the file's name only if nothing else is
            free = [name for name in free if not name.lower().endswith("id")] or free
        name = given.get(role) or next((name for name in free if name.lower() == role), None)
        if role in given and name not in header:
            raise NhtError(f"{path}: {unknown('column', name, header)}")
        found = [n for n, each in enumerate(header) if each in ([name] if name else free)]
        if len(found) > 1:
            raise _unclear(path, header, role, len(found))
        if found:
            places[role] = found[0]
    return places


def _unclear(path: Path, header: list[str], role: str, count: int | str) -> NhtError:
    among = ", ".join(repr(each[:40]) for each in header[:20]) or "none"
    return NhtError(
        f"{path} has {count} columns that could be the {role}; its columns are {among}. "
        f"Name one, as in columns = {{'{role}': 'NAME'}}."
    )


class _Finder:
    """Gives the images whose path is a cell's, or ends with it, or which it ends with."""

    def __init__(self, images: Iterable[str], spelling: Callable[[str], str]) -> None:
        self._spelling = spelling
        self._whole, self._ending = (defaultdict[str, list[str]](list) for _ in range(2))
        for image in images:
            self._whole[spelling(image)].append(image)
            for ending in _endings(spelling(image)):
                for form in {ending, ending.rpartition(".")[0]}:  # tables often omit ".jpg"
                    self._ending[form].append(image)

    def __call__(self, cell: str) -> list[str]:
        first, *shorter = _endings(self._spelling(cell.replace("\\", "/"))) or ["/"]
        found = [self._whole.get(first), self._ending.get(first), *map(self._whole.get, shorter)]
        return next(filter(None, found), [])


def _endings(path: str) -> list[str]:
    parts = PurePosixPath(path).parts
    return ["/".join(parts[start:]) for start in range(len(parts))]
