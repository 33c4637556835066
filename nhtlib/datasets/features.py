"""A backbone's features of a whole data set. Each example's are computed once, and kept."""

import hashlib
import sqlite3
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nhtlib.core.console import progress_bar
from nhtlib.core.errors import NhtError
from nhtlib.core.project import Project, cores
from nhtlib.datasets.backbone import Backbone
from nhtlib.datasets.editions import FEATURES_VERSION
from nhtlib.datasets.pixels import BATCH, Entry, open_image

_LEAST_SIDE = 600  # more than the usual backbones read, and a quarter of a photograph's


def features(
    project: Project, backbone: Backbone, entries: Iterator[Entry], count: int
) -> tuple[NDArray[np.float32], list[bytes]]:
    """A row of features for each of `count` entries, and the hash of each one's content.

    Each goes through the backbone alone and on one core, so that its features depend neither on
    the other examples nor on the number of cores. Every batch is kept as soon as it is done.
    """

    def compute(entry: Entry) -> bytes:
        _, where, content = entry
        text = backbone.reads == "text"
        vector = backbone(content.decode() if text else open_image(where, content, _LEAST_SIDE))
        return vector.tobytes()

    found, digests = np.empty((count, backbone.pin.feature_count), np.float32), [b""] * count
    name = f"{backbone.pin.backbone_sha256[:16]}-{FEATURES_VERSION}.sqlite"
    with (
        _database(project.cache / "features" / name) as kept,
        _one_thread_each() as pool,
        progress_bar(total=count, desc="Features", unit="", delay=2, miniters=1) as bar,
    ):
        while batch := list(islice(entries, BATCH)):
            pending = {}
            for entry in batch:
                digests[row := entry[0]] = hashlib.sha256(entry[2]).digest()
                query = kept.execute("SELECT vector FROM features WHERE sha256 = ?", [digests[row]])
                if stored := query.fetchone():
                    found[row] = np.frombuffer(stored[0], np.float32)
                else:
                    pending[row] = pool.submit(compute, entry)
            new = {row: future.result() for row, future in pending.items()}
            with kept:
                for row, vector in new.items():
                    found[row] = np.frombuffer(vector, np.float32)
                    kept.execute("REPLACE INTO features VALUES (?, ?)", [digests[row], vector])
            bar.update(len(batch))
    return found, digests


@contextmanager
def _database(path: Path) -> Iterator[sqlite3.Connection]:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS features (sha256 PRIMARY KEY, vector)")
            yield database
    except sqlite3.DatabaseError as error:
        raise NhtError(f"cannot use {path}: {error}. If it is damaged, delete it.") from None


@contextmanager
def _one_thread_each() -> Iterator[ThreadPoolExecutor]:
    import torch

    before = torch.get_num_threads()
    pool = ThreadPoolExecutor(cores(), initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)
