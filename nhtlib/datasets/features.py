"""Computes a backbone's features of a data set, and keeps each by a hash of its input."""

import hashlib
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
from joblib import cpu_count

from nhtlib.core.console import progress_bar
from nhtlib.core.errors import NhtError
from nhtlib.core.project import Project
from nhtlib.datasets.backbone import Backbone
from nhtlib.datasets.editions import FEATURES_VERSION
from nhtlib.datasets.pixels import BATCH, LEAST_SIDE, open_image


def features(
    project: Project, backbone: Backbone, examples: Sequence[Path | str]
) -> tuple[np.ndarray, list[bytes]]:
    """Return the features of these image files or texts, (count, features), and a hash of each.

    Each goes through the backbone alone and on one core, so that its features depend neither on
    the other examples nor on the number of cores. Every batch is kept as soon as it is done.
    """
    import torch

    def compute(example: Path | str) -> bytes:
        opened = open_image(example, LEAST_SIDE) if isinstance(example, Path) else example
        return backbone(opened).tobytes()

    contents = (each.read_bytes() if isinstance(each, Path) else each.encode() for each in examples)
    digests = [hashlib.sha256(content).digest() for content in contents]
    version = FEATURES_VERSION[backbone.reads]
    path = project.cache / f"features/{backbone.pin.backbone_sha256[:16]}-{version}.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(cpu_count(), initializer=torch.set_num_threads, initargs=(1,))
    try:
        with closing(sqlite3.connect(path, timeout=60)) as kept, pool:
            kept.execute("CREATE TABLE IF NOT EXISTS features (sha256 PRIMARY KEY, vector)")
            known = {digest for (digest,) in kept.execute("SELECT sha256 FROM features")}
            new = [pair for pair in zip(digests, examples, strict=True) if pair[0] not in known]
            for at in progress_bar(iterable=range(0, len(new), BATCH), unit_scale=BATCH, delay=2):
                keys, batch = zip(*new[at : at + BATCH], strict=True)
                rows = list(zip(keys, pool.map(compute, batch), strict=True))
                kept.executemany("REPLACE INTO features VALUES (?, ?)", rows)
                kept.commit()
            query = "SELECT vector FROM features WHERE sha256 = ?"
            vectors = [kept.execute(query, [digest]).fetchone()[0] for digest in digests]
    except sqlite3.DatabaseError as error:
        raise NhtError(f"cannot use {path}: {error}. If it is damaged, delete it.") from None
    finally:
        torch.set_num_threads(threads)
    return np.stack([np.frombuffer(vector, np.float32) for vector in vectors]), digests
