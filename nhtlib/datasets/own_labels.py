"""The label, group and split of a user's images: from a table, or from the names of folders."""

import hashlib
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from nhtlib.core.errors import NhtError
from nhtlib.datasets.arrays import MOST_GROUPS, Labels
from nhtlib.datasets.own_table import Row, plain

_SPLIT_WORDS = {"train": 0, "training": 0, "test": 2, "testing": 2}
_SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation", "dev"), 1)
_SPLITS = _SPLIT_WORDS | {"0": 0, "1": 1, "2": 2}
_HELD_OUT = 0.15


class Table(NamedTuple):
    labels: Labels  # its attributes are places in the two lists below
    label_names: list[str]
    group_names: list[str]
    notes: list[str]


def class_folders(folder: Path, images: list[str]) -> tuple[dict[str, Row], list[str]]:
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
    rows = {
        name: Row(str(folder / name), dict(zip(roles, parts, strict=False)))
        for name, parts in above.items()
        if len(parts) >= len(roles) and (roles[0] == "label" or parts[0] in splits)
    }
    if not rows:
        fix = "Put each class's images in a folder, or list their labels in a CSV file, `labels`."
        raise NhtError(f"{folder} has no class folders. {fix}")
    layout = "/".join(f"<{role}>" for role in roles)
    return rows, [f"Read the folders as {layout}/. Each label is one group."]


def labelled(path: Path, by_file: dict[str, Row], notes: list[str]) -> Table:
    """Number the labels, groups and splits that were read from `path`, and hold out images."""
    names = sorted(by_file)
    rows = [by_file[name] for name in names]
    (label_names, label), (group_names, group) = (_coded(rows, r) for r in ("label", "group"))
    if len(label_names) < 2 or len(label_names) * len(group_names) > MOST_GROUPS:
        has = f"{path} has {len(label_names):,} labels and {len(group_names):,} groups"
        needs = f"at least 2 labels, and at most {MOST_GROUPS} pairs of the two"
        raise NhtError(f"{has}. It needs {needs}. {notes[0]}")

    split = np.array(list(map(_split, rows)), np.uint8)
    drawn = {1: "validation", 2: "test"} if "split" not in rows[0].cells else {1: "validation"}
    if not (split == 1).any():
        _hold_out(split, label * len(group_names) + group, names, list(drawn))
        sets = " and for ".join(drawn.values())
        notes.append(f"{_HELD_OUT:.0%} of each group's training images are held out for {sets}.")
    for part, word in enumerate(("training", "validation")):
        for name in np.delete(label_names, label[split == part]).tolist():
            raise NhtError(f"{path}: label {name!r} has no {word} image. Add some, or rename it.")
    attributes = np.stack([label, group], axis=1).astype(np.uint8)
    return Table(Labels(names, attributes, split), label_names, group_names, notes)


def _coded(rows: list[Row], role: str) -> tuple[list[str], np.ndarray]:
    values = [plain(row.cells.get(role, "all")) for row in rows]
    spelt: dict[str, str] = {}
    for row, value in zip(rows, values, strict=True):
        loosely = normalize("NFKC", value).casefold().rstrip(".")
        if (other := spelt.setdefault(loosely, value)) != value:
            raise NhtError(f"{row.at}: {role} {value!r} is {other!r} elsewhere. Use one spelling.")
    places = {spelt[key]: place for place, key in enumerate(sorted(spelt))}
    return list(places), np.array([places[value] for value in values])


def _split(row: Row) -> int:
    if (word := plain(cell := row.cells.get("split", "train")).lower()) not in _SPLITS:
        raise NhtError(f"{row.at}: split is {cell!r}. Use train, val and test, or 0 to 2.")
    return _SPLITS[word]


def _hold_out(split: np.ndarray, group: np.ndarray, names: list[str], parts: list[int]) -> None:
    """Move a share of each group to the splits `parts`, chosen by a hash of each name."""
    for each in np.unique(group):
        rows = np.flatnonzero((group == each) & (split == 0)).tolist()
        rows.sort(key=lambda row: hashlib.sha256(names[row].encode(errors="replace")).digest())
        count = max(1, round(_HELD_OUT * len(rows)))
        for part in parts:
            if len(rows) > count:
                split[rows[:count]], rows = part, rows[count:]
