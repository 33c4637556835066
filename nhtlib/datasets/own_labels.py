"""The label, group and split of a user's images: from a table, or from the names of folders."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from nhtlib.core.errors import NhtError, unknown
from nhtlib.datasets.arrays import MOST_GROUPS, Labels
from nhtlib.datasets.tables import named, read_cells

_SPLIT_WORDS = {"train": 0, "training": 0, "test": 2, "testing": 2}
_SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation", "dev"), 1)
_SPLITS = _SPLIT_WORDS | {"0": 0, "1": 1, "2": 2}
_HELD_OUT, _DEFAULTS = 0.15, {"group": "all", "split": "train"}


# A table with a row for each image, by name, and notes on how it was read. Its columns are `label`,
# perhaps `group` and `split`, and `at`, where an error can send the user.
Rows = tuple[pd.DataFrame, list[str]]


class Table(NamedTuple):
    labels: Labels  # its attributes are places in the two lists below
    label_names: list[str]
    group_names: list[str]
    notes: list[str]


def class_folders(folder: Path, images: list[str]) -> Rows:
    """Label `images` by their folders: `<class>/`, `<split>/<class>/` or `<class>/<split>/`."""
    above = {name: PurePosixPath(name).parts[:-1] for name in images}
    while len(tops := {parts[0] for parts in above.values() if parts}) == 1:
        above = {name: parts[1:] for name, parts in above.items()}  # as a ZIP file unpacks
    # A lone `train` may be a class, beside `bus`.
    splits = {top for top in tops if top.lower() in _SPLIT_WORDS}
    seconds = {parts[1].lower() for parts in above.values() if parts[1:]}
    roles = ["label"]
    if len(splits) > 1:
        roles = ["split", "label"]
    elif seconds and seconds <= _SPLIT_WORDS.keys():
        roles = ["label", "split"]
    rows = {name: parts[: len(roles)] for name, parts in above.items() if len(parts) >= len(roles)}
    rows = {name: row for name, row in rows.items() if roles[0] == "label" or row[0] in splits}
    if not rows:
        fix = "Put each class's images in a folder, or list their labels in a CSV file, `labels`."
        raise NhtError(f"{folder} has no class folders. {fix}")
    table = pd.DataFrame(rows.values(), list(rows), roles).assign(at=[folder / n for n in rows])
    return table, [f"Read the folders as <{'>/<'.join(roles)}>/. Each label is one group."]


def labelled(path: Path, rows: pd.DataFrame, notes: list[str]) -> Table:
    """Number the labels, groups and splits that were read from `path`, and hold out images."""
    drawn = {1: "validation"} if "split" in rows else {1: "validation", 2: "test"}
    names = sorted(rows.index)
    rows = rows.loc[names].assign(**{n: v for n, v in _DEFAULTS.items() if n not in rows})
    (label_names, label), (group_names, group) = (_coded(rows, r) for r in ("label", "group"))
    if len(label_names) < 2 or len(label_names) * len(group_names) > MOST_GROUPS:
        has = f"{path} has {len(label_names):,} labels and {len(group_names):,} groups"
        needs = f"at least 2 labels, and at most {MOST_GROUPS} pairs of the two"
        raise NhtError(f"{has}. It needs {needs}. {notes[0]}")

    words = rows["split"].map(plain).str.lower()
    for at, cell in rows.loc[~words.isin(_SPLITS), ["at", "split"]].to_numpy():
        raise NhtError(f"{at}: split is {cell!r}. Use train, val and test, or 0 to 2.")
    split = np.array(words.map(_SPLITS), np.uint8)
    if not (split == 1).any():
        _hold_out(split, label * len(group_names) + group, names, list(drawn))
        sets = " and for ".join(drawn.values())
        notes.append(f"{_HELD_OUT:.0%} of each group's training images are held out for {sets}.")
    for part, word in enumerate(("training", "validation")):
        for name in np.delete(label_names, label[split == part]).tolist():
            raise NhtError(f"{path}: label {name!r} has no {word} image. Add some, or rename it.")
    attributes = np.stack([label, group], axis=1).astype(np.uint8)
    return Table(Labels(names, attributes, split), label_names, group_names, notes)


def _coded(rows: pd.DataFrame, role: str) -> tuple[list[str], np.ndarray]:
    """Return the sorted values of a column, and each row's place among them."""
    values = rows[role].map(plain)
    loosely = values.str.normalize("NFKC").str.casefold().str.rstrip(".")
    first = values.groupby(loosely).transform("first")
    for name, value in values[values != first].items():
        problem = f"{role} {value!r} is {first[name]!r} elsewhere"
        raise NhtError(f"{rows['at'][name]}: {problem}. Use one spelling.")
    return list(values.groupby(loosely).first()), pd.factorize(loosely, sort=True)[0]


def _hold_out(split: np.ndarray, group: np.ndarray, names: list[str], parts: list[int]) -> None:
    """Move a share of each group to the splits `parts`, chosen by a hash of each name."""
    for each in np.unique(group):
        rows = np.flatnonzero((group == each) & (split == 0)).tolist()
        rows.sort(key=lambda row: hashlib.sha256(names[row].encode(errors="replace")).digest())
        count = max(1, round(_HELD_OUT * len(rows)))
        for part in parts:
            if len(rows) > count:
                split[rows[:count]], rows = part, rows[count:]


MAX_BYTES = 100 * 10**6
_NAME_ONE = "name one column, as in columns = {'%s': 'NAME'}."
_SPELLINGS = {
    "file": r"(image|img)?(file(name|path)?|path)|(image|img)(id|name)?",
    "label": r"(class)?label|class(name)?|y|target|category",
    "group": r"(sub)?group|attribute|spurious|domain|environment|place|background",
    "split": r"(data)?split|partition|(sub)?set",
}


def table_of_files(path: Path, images: Iterable[str], given: Mapping[str, str]) -> Rows:
    """Label those of the `images` that a CSV file lists. `given` maps roles to its columns.

    A cell names the image whose path is its text, or ends with it, or is the end of it. It is first
    sought as it is written, and then in any letter case.
    """
    (rows, notes), lines = _rows(path, given), dict[str, int]()
    index = defaultdict[tuple[bool, str, str], list[str]](list)
    for image, folded in product(images, (False, True)):
        index[folded, "whole", (endings := _endings(image, folded))[0]].append(image)
        for form in {*endings, *(each.rpartition(".")[0] for each in endings)}:  # without ".jpg"
            index[folded, "end", form].append(image)
    for line, cell in rows["file"].items():
        at, keys = f"{path}, line {line}", []
        for folded in (False, True):
            first, *shorter = _endings(cell.replace("\\", "/"), folded) or ["/"]
            keys += [(folded, "whole", first), (folded, "end", first)]
            keys += [(folded, "whole", each) for each in shorter]
        if not (found := sorted(next(filter(None, map(index.get, keys)), []))):
            raise NhtError(f"{at}: the folder has no image {cell!r}. Correct or remove the line.")
        if found[1:]:
            raise NhtError(f"{at}: {cell!r} could be {found[0]} or {found[1]}. Give its full path.")
        if (other := lines.setdefault(found[0], line)) != line:
            raise NhtError(f"{path}, lines {other} and {line} both list {found[0]}. Remove one.")
    return rows.assign(at=[f"{path}, line {n}" for n in rows.index]).set_axis(list(lines)), notes


def _endings(path: str, folded: bool) -> list[str]:
    """List `a/b/c` as `a/b/c`, `b/c` and `c`, in lower case if `folded`."""
    parts = PurePosixPath(normalize("NFC", path.casefold() if folded else path)).parts
    return ["/".join(parts[start:]) for start in range(len(parts))]


def plain(cell: str) -> str:
    """Undo what saving does to a cell: 1 may become 1.0, and an accent may leave its letter."""
    return re.sub(r"^(-?\d+)[.,](?!000$)0+$", r"\1", " ".join(normalize("NFC", cell).split()))


def _rows(path: Path, given: Mapping[str, str]) -> Rows:
    """Return a table with a column for each role that the file has, and notes on reading it."""
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise NhtError(f"{path} is not a file of up to {MAX_BYTES / 1e6:.0f} MB. Give a CSV file.")
    cells = read_cells(path, lambda name: name in given.values() or bool(_role(name)))
    header = [name.removeprefix("#").strip() for name in cells.head(1).to_numpy().flat]
    places = _places(path, header, given)
    if "file" not in places:
        raise _unclear(path, header, "file", "no")
    table = named(path, cells[cells.ne(cells.iloc[0]).any(axis=1)], header)  # it may recur
    if table.empty:
        raise NhtError(f"{path} lists no image. Add a line for each, below the header.")
    rows = table.iloc[:, list(places.values())].set_axis(list(places), axis=1)
    spare = [n for n, name in enumerate(header) if name and n not in places.values()]
    others = table.iloc[:, spare]
    taken = [f"{header[place]!r} as the {role}" for role, place in places.items()]
    if "label" not in places:
        rows["label"], used = _one_hot(path, header, others)
        others = others.drop(columns=used)
        taken.append(f"{len(used)} columns of 0 and 1 as the label")
    for line, role in _where(rows.eq("")):
        raise NhtError(f"{path}, line {line} has no {role}. Fill it in, or remove the line.")
    unused = ", ".join(map(repr, others.columns))
    return rows, [f"Read {', '.join(taken)}.", *([f"Not used: {unused}."] if unused else [])]


def _one_hot(path: Path, header: list[str], table: pd.DataFrame) -> tuple[pd.Series, list[str]]:
    """Return each row's label from several columns of 0 and 1, and those columns' names."""
    words = table.map(lambda cell: plain(cell).lower())
    ticks = words.replace({"true": "1", "false": "0", "": "0"}).apply(
        pd.to_numeric, errors="coerce"
    )
    ticks = ticks.loc[:, ticks.isin([0, 1]).mean().to_numpy() >= 0.9]  # but for a few slips
    if ticks.shape[1] < 2:
        raise _unclear(path, header, "label", "no")
    for line, name in _where(~ticks.isin([0, 1])):
        raise NhtError(f"{path}, line {line}: {name!r} is neither 0 nor 1.")
    for line, count in ticks.sum(axis=1).loc[lambda ones: ones != 1].items():
        problem = f"line {line} has a 1 in {count:.0f} of the columns of classes, not in one"
        raise NhtError(f"{path}, {problem}. Correct it, or {_NAME_ONE % 'label'}")
    return ticks.idxmax(axis=1), list(ticks.columns)


def _where(flags: pd.DataFrame) -> list[tuple[int, str]]:
    """List the line and the column of each true cell."""
    return [(flags.index[row], flags.columns[n]) for row, n in np.argwhere(flags.to_numpy())]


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
    problem = f"{path} has {count} columns that could be the {role}; its columns are {among}"
    return NhtError(f"{problem}. Please {_NAME_ONE % role}")
