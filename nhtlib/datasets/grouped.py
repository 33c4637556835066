"""Reads the labels of the public data sets that have groups.

They are Waterbirds (Sagawa et al., 2020), CelebA (Liu et al., 2015), and the IMDb reviews that
people revised to flip their label (Kaushik, Hovy and Lipton, 2020; Apache licence 2.0).
"""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from nhtlib.core.errors import NhtError
from nhtlib.datasets.archive import files_in, refuse_web_page
from nhtlib.datasets.arrays import ATTRIBUTES, Labels
from nhtlib.datasets.tables import named, read_cells

_YES_OR_NO = {"1": 1, "0": 0, "-1": 0}
_SPLIT = {"0": 0, "1": 1, "2": 2}


def read_labels(task: str, folder: Path) -> Labels:
    """Read the labels in an unpacked copy. Images are sorted by name, and reviews are not."""
    files = files_in(folder)
    rows = {"waterbirds": _waterbirds, "celeba": _celeba, "reviews": _reviews}[task](folder, files)
    values = rows.to_numpy(np.uint8)
    return Labels(list(rows.index), values[:, :-1].copy(), values[:, -1].copy())


def image_name(path: Path | str) -> str:
    """Identify an image in every layout: by its file name, and the folder just above it."""
    return "/".join(str(path).replace("\\", "/").split("/")[-2:])


def _waterbirds(folder: Path, files: list[Path]) -> pd.DataFrame:
    if not (found := [file for file in files if file.name.lower() == "metadata.csv"]):
        raise NhtError(f"{folder} holds no Waterbirds: expected metadata.csv and species folders.")
    if len(found) > 1:
        raise NhtError(f"{folder} holds several copies, such as {found[1]}. Name one.")
    return _coded(found[0], _table(found[0], ["img_filename", *ATTRIBUTES["waterbirds"], "split"]))


def _celeba(folder: Path, files: list[Path]) -> pd.DataFrame:
    tables = []
    for stem, read in {"list_attr_celeba": _attributes, "list_eval_partition": _partition}.items():
        names = f"{stem}.txt", f"{stem}.csv"
        if not (found := [_coded(file, read(file)) for file in files if file.name in names]):
            raise NhtError(f"{folder} lacks CelebA's {stem}.txt (or .csv). Put it with the images.")
        if not all(map(found[0].equals, found)):
            raise NhtError(f"{folder} holds two {stem} files that differ. Name one copy.")
        tables.append(found[0])
    if len(odd := tables[0].index.symmetric_difference(tables[1].index)):
        some = f"{len(odd):,} images, such as {odd[0]}, are in only one of the two label files"
        raise NhtError(f"{folder}: {some}. One may be cut off: download both again.")
    return tables[0].join(tables[1]).add_prefix("img_align_celeba/", axis=0)


def _attributes(path: Path) -> pd.DataFrame:
    table = _table(path, ["image_id", *ATTRIBUTES["celeba"]])
    if (count := re.match(rb"(\d+)\s*\n", path.read_bytes())) and int(count[1]) != len(table):
        problem = f"has {len(table):,} rows, but its first line says {int(count[1]):,}"
        raise NhtError(f"{path} {problem}. It may be cut off: download it again.")
    return table


def _partition(path: Path) -> pd.DataFrame:
    refuse_web_page(path, "labels")
    rows = read_cells(path, lambda cell: cell in _SPLIT or cell.endswith(".jpg"))  # not a header
    return named(path, rows, ["image_id", "split"])


def _reviews(folder: Path, files: list[Path]) -> pd.DataFrame:
    """A review's text, on one line, takes the place of an image's name."""
    found, tables = {image_name(file): file for file in files}, []
    for revised, source in enumerate(("orig", "new")):
        for split, part in enumerate(("train", "dev", "test")):
            if not (path := found.get(f"{source}/{part}.tsv")):
                raise NhtError(f"{folder} lacks {source}/{part}.tsv. Get a fresh copy.")
            table = _table(path, ["sentiment", "text"])
            label = table["sentiment"].str.lower().map({"negative": 0, "positive": 1})
            for line in table.index[label.isna() | table["text"].eq("")]:
                raise NhtError(f"{path}, line {line} is not Positive or Negative, and a text.")
            texts = [" ".join(text.replace("<br />", " ").split()) for text in table["text"]]
            tables.append(label.to_frame().set_axis(texts).assign(revised=revised, split=split))
    return pd.concat(tables)


def _table(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    """Read these `columns`, whatever their letter case. Their names come back in lower case."""
    refuse_web_page(path, "labels")
    wanted = [name.lower() for name in columns]
    cells = read_cells(path, lambda cell: cell.lower() in wanted)
    header = list(map(str.lower, cells.head(1).to_numpy().flat))
    if "image_id" in wanted and "image_id" not in header:  # CelebA names only its attributes
        header = ["image_id", *filter(None, header)]
    if missing := [name for name in wanted if header.count(name) != 1]:
        raise NhtError(f"{path} has no column named {', '.join(missing[:4])}. Get a fresh copy.")
    return named(path, cells[1:], header)[wanted]


def _coded(path: Path, table: pd.DataFrame) -> pd.DataFrame:
    """Index a table by its first column, the image's name, and turn the others into numbers."""
    names, coded = table.iloc[:, 0].map(image_name), {}
    if names.empty:
        raise NhtError(f"{path} lists no image. Get a fresh copy.")
    for line, name in names[names.duplicated()].items():
        raise NhtError(f"{path}, line {line} lists {name} a second time. Remove one of the rows.")
    for column, cells in table.iloc[:, 1:].items():
        meaning = _SPLIT if column == "split" else _YES_OR_NO
        coded[column] = cells.map(meaning | {f"{key}.0": value for key, value in meaning.items()})
        for line, cell in cells[coded[column].isna()].items():
            valid = " or ".join(meaning)
            raise NhtError(f"{path}, line {line}: {column} is {cell!r}, not {valid}.")
    return pd.DataFrame(coded).set_axis(names).sort_index()
