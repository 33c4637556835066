"""Reads the labels of Waterbirds (Sagawa et al., 2020) and CelebA (Liu et al., 2015)."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nhtlib.core.delimited import Line, decoded, find_header, table_rows
from nhtlib.core.errors import NhtError
from nhtlib.datasets.archive import files, is_web_page
from nhtlib.datasets.arrays import ATTRIBUTES

_YES_OR_NO = {"1": 1, "0": 0, "-1": 0}
_SPLIT = {"0": 0, "1": 1, "2": 2}
_CELEBA_FILES = ("list_attr_celeba", "list_eval_partition")

_Rows = dict[str, bytes]  # an image's name, and its values


class Labels(NamedTuple):
    """A row for each image, sorted by name, so that the order of a file's rows does not matter."""

    names: list[str]  # `<folder>/<file>`
    attributes: NDArray[np.uint8]
    split: NDArray[np.uint8]


def read_labels(task: str, path: Path) -> Labels:
    """The labels in a copy, which is a folder or an archive."""
    rows = _waterbirds(path) if task == "waterbirds" else _celeba(path)
    names = sorted(rows)
    table = np.frombuffer(b"".join(map(rows.__getitem__, names)), np.uint8).reshape(len(names), -1)
    return Labels(names, table[:, :-1].copy(), table[:, -1].copy())


def image_name(path: PurePosixPath) -> str:
    """What identifies an image in every layout: its file name, and the folder just above it."""
    return "/".join(path.parts[-2:])


def _waterbirds(path: Path) -> _Rows:
    found = list(files(path, lambda name: name.name.lower() == "metadata.csv"))
    if not found:
        raise NhtError(f"{path} holds no Waterbirds: expected metadata.csv and species folders.")
    if len(found) > 1:
        tops = ", ".join(sorted(str(name) for name, _ in found))
        raise NhtError(f"{path} holds several copies of Waterbirds ({tops}). Name one of them.")
    where, content = path / found[0][0], found[0][1]
    columns = ("img_filename", *ATTRIBUTES["waterbirds"], "split")
    header, lines = named_table(where, content, columns)
    return _rows(where, lines, header, columns, [_YES_OR_NO, _YES_OR_NO, _SPLIT])


def _celeba(path: Path) -> _Rows:
    found: dict[str, _Rows] = {}
    for name, content in files(
        path, lambda name: name.stem in _CELEBA_FILES and name.suffix in (".txt", ".csv")
    ):
        rows = (_attributes if name.stem == _CELEBA_FILES[0] else _partition)(path / name, content)
        if found.setdefault(name.stem, rows) != rows:
            raise NhtError(f"{path} holds two {name.stem} files that differ. Name one copy.")
    if missing := [f"{stem}.txt (or .csv)" for stem in _CELEBA_FILES if stem not in found]:
        raise NhtError(f"{path} lacks CelebA's {' and '.join(missing)}. Put them with the images.")
    attributes, partition = (found[stem] for stem in _CELEBA_FILES)
    if odd := attributes.keys() ^ partition.keys():
        raise NhtError(
            f"{path}: {len(odd):,} images, such as {min(odd)}, are in only one of the two label "
            "files. One may be cut off: download both again."
        )
    return {f"img_align_celeba/{name}": row + partition[name] for name, row in attributes.items()}


def _attributes(where: Path, content: bytes) -> _Rows:
    names = ATTRIBUTES["celeba"]
    header, lines = named_table(where, content, names)
    if "image_id" not in header:  # the official file names only the attributes
        header = ["image_id", *filter(None, header)]
    rows = _rows(where, lines, header, ("image_id", *names), [_YES_OR_NO] * len(names))
    promised = re.match(rb"(\d+)\s*\n", content)
    if promised and int(promised[1]) != len(rows):
        raise NhtError(
            f"{where} has {len(rows):,} rows, but its first line says {int(promised[1]):,}. "
            "It may be cut off: download it again."
        )
    return rows


def _partition(where: Path, content: bytes) -> _Rows:
    columns = ["image_id", "partition"]
    if "image_id" in decoded(content[:4096]).read().lower():
        header, lines = named_table(where, content, columns)
    else:  # the official file has no header, so its splits have to show the separator
        _, separator = _start(where, content, lambda cell: cell in _SPLIT or cell.endswith(".jpg"))
        header, lines = columns, table_rows(where, content, separator, 0)
    return _rows(where, lines, header, columns, [_SPLIT])


def _start(where: Path, content: bytes, known: Callable[[str], bool]) -> tuple[Line, str]:
    if is_web_page(content):
        raise NhtError(
            f"{where} is a web page, not labels: the server sent an error or quota page. "
            "Download it again."
        )
    return find_header(where, content, known)


def named_table(
    where: Path, content: bytes, names: Sequence[str]
) -> tuple[list[str], Iterator[Line]]:
    """The header that has the column `names`, in lower case, and the lines below it."""
    wanted = {name.lower() for name in names}
    (top, cells), separator = _start(where, content, lambda cell: cell.lower() in wanted)
    header = [cell.lower() for cell in cells]
    if missing := [name for name in names if name.lower() not in header]:
        raise NhtError(f"{where} has no column named {', '.join(missing[:4])}. Get a fresh copy.")
    return header, table_rows(where, content, separator, top)


def _rows(
    where: Path,
    lines: Iterator[Line],
    header: list[str],
    columns: Sequence[str],
    meanings: list[dict[str, int]],
) -> _Rows:
    """The first of `columns` names the image, and each of the others has one of `meanings`."""
    first, *places = (header.index(name.lower()) for name in columns)
    rows: _Rows = {}
    for number, cells in lines:
        at = f"{where}, line {number}"
        if len(cells) <= max(first, *places) or any(cells[len(header) :]):
            raise NhtError(f"{at} has {len(cells)} values, not {len(header)}. Get a fresh copy.")
        name = image_name(PurePosixPath(cells[first].replace("\\", "/")))
        if name in rows:
            raise NhtError(f"{at} lists {name} a second time. Remove one of the rows.")
        values = bytearray()
        for column, place, meaning in zip(columns[1:], places, meanings, strict=True):
            if (value := meaning.get(cells[place].removesuffix(".0"))) is None:
                raise NhtError(f"{at}: {column} is {cells[place]!r}, not {' or '.join(meaning)}.")
            values.append(value)
        rows[name] = bytes(values)
    if not rows:
        raise NhtError(f"{where} lists no image. Get a fresh copy.")
    return rows


def label_fingerprint(labels: Labels) -> str:
    return hashlib.sha256(labels.attributes.tobytes() + labels.split.tobytes()).hexdigest()[:16]
