"""Decodes the images that a label file lists, in parallel and a few at a time."""

import hashlib
import io
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from nhtlib._errors import NhtError
from nhtlib.datasets._archive import files
from nhtlib.datasets._labels import Labels, image_name

# A copy is recognised by its pixels at this size, whatever size it is wanted at.
THUMBNAIL = 32
SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP")
_BATCH = 256


class Decoded(NamedTuple):
    fingerprint: str  # of the labels and of every thumbnail
    frames: set[tuple[int, int]]  # the widths and heights that the files have


def open_image(where: Path, content: bytes) -> Image.Image:
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            if image.mode.startswith(("I", "F")):  # Pillow would clip these to white
                raise NhtError(f"{where} has more than 8 bits a pixel. Convert it to 8.")
            return image.convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise NhtError(f"{where} is not a readable image. Get a fresh copy.") from None


def decode(
    path: Path,
    labels: Labels,
    size: int = THUMBNAIL,
    to: Path | None = None,
    name_of: Callable[[PurePosixPath], str] = image_name,
) -> Decoded:
    """Read every image, and if asked write them `to` a NumPy file, each squashed to `size`.

    The file is written image by image, so memory does not grow with the data set.
    """
    digests, frames = [b""] * len(labels.names), set()
    header = {"descr": "|u1", "fortran_order": False, "shape": (len(digests), size, size, 3)}
    with open(to or os.devnull, "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        start = file.tell()
        for row, frame, digest, pixels in _images(path, labels, size, name_of):
            digests[row] = digest
            frames.add(frame)
            file.seek(start + row * len(pixels))
            file.write(pixels)
    whole = hashlib.sha256(b"".join([label_fingerprint(labels).encode(), *digests]))
    return Decoded(whole.hexdigest()[:16], frames)


def label_fingerprint(labels: Labels) -> str:
    return hashlib.sha256(labels.attributes.tobytes() + labels.split.tobytes()).hexdigest()[:16]


def _images(
    path: Path, labels: Labels, size: int, name_of: Callable[[PurePosixPath], str]
) -> Iterator[tuple[int, tuple[int, int], bytes, bytes]]:
    """Each image's row, frame, thumbnail hash and pixels, in the order in which they are stored."""
    waiting = {name: row for row, name in enumerate(labels.names)}

    def one(entry: tuple[int, PurePosixPath, bytes]) -> tuple[int, tuple[int, int], bytes, bytes]:
        row, name, content = entry
        image = open_image(path / name, content)
        pixels = {
            side: image.resize((side, side), Image.Resampling.BICUBIC).tobytes()
            for side in {THUMBNAIL, size}
        }
        return row, image.size, hashlib.sha256(pixels[THUMBNAIL]).digest(), pixels[size]

    found = files(path, lambda name: name_of(name) in waiting, inner="img_align_celeba.zip")
    entries = ((waiting.pop(name_of(name)), name, content) for name, content in found)
    # Threads suffice, because Pillow lets go of the interpreter while it decodes and resizes.
    with ThreadPoolExecutor() as pool, tqdm(total=len(waiting), delay=5, leave=False) as bar:
        while batch := list(islice(entries, _BATCH)):
            yield from pool.map(one, batch)
            bar.update(len(batch))
    if waiting:
        raise NhtError(
            f"{path} lacks {len(waiting):,} of the {len(labels.names):,} images that its labels "
            f"list, such as {min(waiting)}. Download or unpack it again."
        )
