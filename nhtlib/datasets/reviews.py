"""Reads IMDb reviews, and the same reviews revised by people to flip the label.

They are by Kaushik, Hovy and Lipton (2020), under the Apache licence 2.0.
"""

from pathlib import Path, PurePosixPath

import numpy as np

from nhtlib.core.errors import NhtError
from nhtlib.datasets.archive import files
from nhtlib.datasets.grouped import Labels, image_name, named_table

# Each file's `revised` attribute and split, in the order in which they are joined.
_FILES = {
    f"{folder}/{name}.tsv": (revised, split)
    for revised, folder in enumerate(("orig", "new"))
    for split, name in enumerate(("train", "dev", "test"))
}
_SENTIMENTS = ("negative", "positive")


def read_reviews(path: Path) -> Labels:
    """The reviews in a folder or an archive. Their texts, without line breaks, are the `names`."""

    def wanted(name: PurePosixPath) -> bool:
        return image_name(name) in _FILES

    found = {image_name(name): (path / name, content) for name, content in files(path, wanted)}
    texts, rows = [], []
    for name, (revised, split) in _FILES.items():
        if name not in found:
            raise NhtError(f"{path} lacks the reviews' {name}. Get a fresh copy.")
        header, lines = named_table(*found[name], ("Sentiment", "Text"))
        for number, cells in lines:
            row = dict(zip(header, cells, strict=False))
            sentiment, text = row.get("sentiment", "").lower(), row.get("text", "")
            if sentiment not in _SENTIMENTS or not text or any(cells[len(header) :]):
                at = f"{found[name][0]}, line {number}"
                raise NhtError(f"{at} is not Positive or Negative, and a text. Get a fresh copy.")
            texts.append(" ".join(text.replace("<br />", " ").split()))
            rows.append((_SENTIMENTS.index(sentiment), revised, split))
    table = np.array(rows, np.uint8).reshape(-1, 3)
    return Labels(texts, table[:, :2].copy(), table[:, 2].copy())
