"""Opens image files, and decodes a whole data set of them."""

import hashlib
import io
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from nhtlib.core.console import progress_bar
from nhtlib.core.errors import NhtError
from nhtlib.core.project import cores
from nhtlib.datasets.archive import files
from nhtlib.datasets.grouped import Labels, image_name, label_fingerprint

# A copy is recognised by its pixels at this size, whatever size it is wanted at.
THUMBNAIL = 32
BACKGROUND = (128, 128, 128)  # behind transparent pixels, so that black and white both show
BATCH = 32  # files in memory at a time
# Pillow would run Ghostscript on the first, and only recognises the others.
_NOT_OPENED = ("EPS", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
_UNREADABLE = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)

Entry = tuple[int, Path, bytes]  # an example's row, where it is from, and its content


@cache
def _formats() -> list[str]:
    Image.init()
    return [name for name in Image.ID if name not in _NOT_OPENED]


def is_image(path: Path) -> bool:
    """By its suffix, or else by its first bytes."""
    if not path.is_file():
        return False
    if Image.registered_extensions().get(path.suffix.lower()) in _formats():
        return True
    try:
        with Image.open(path, formats=_formats()):
            return True
    except _UNREADABLE:
        return False


def open_image(where: Path, content: bytes, least: int = 0) -> Image.Image:
    """Upright, in 8-bit RGB. A large JPEG is reduced as it is read, to no side under `least`."""
    try:
        with Image.open(io.BytesIO(content), formats=_formats()) as file:
            if least:
                file.draft(None, (least, least))
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith(("I", "F")):  # Pillow would clip these to white
                image = _eight_bits(np.nan_to_num(np.asarray(image, np.float32)))
            if not image.has_transparency_data:
                return image.convert("RGB")
            background = Image.new("RGBA", image.size, BACKGROUND)
            return Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")
    except Image.DecompressionBombError:
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0) / 1e6
        raise NhtError(f"{where} has over {most:.0f} million pixels. Scale it down.") from None
    except _UNREADABLE:
        raise NhtError(f"{where} is not a readable image. Replace or remove it.") from None


def _eight_bits(values: np.ndarray) -> Image.Image:
    """A deep image rarely fills its range, so it is stretched from its darkest to its lightest."""
    low, high = values.min(), values.max()
    return Image.fromarray(((values - low) * (255 / (high - low or 1))).round().astype(np.uint8))


def image_files(
    path: Path, labels: Labels, name_of: Callable[[PurePosixPath], str] = image_name
) -> Iterator[Entry]:
    """The files that `labels` lists, in the order in which they are stored."""
    waiting = {name: row for row, name in enumerate(labels.names)}
    for name, content in files(path, lambda n: name_of(n) in waiting, "img_align_celeba.zip"):
        yield waiting.pop(name_of(name)), path / name, content
    if waiting:
        raise NhtError(
            f"{path} lacks {len(waiting):,} of the {len(labels.names):,} images that its labels "
            f"list, such as {min(waiting)}. Download or unpack it again."
        )


class Decoded(NamedTuple):
    fingerprint: str  # of the labels and of every thumbnail
    frames: set[tuple[int, int]]  # the widths and heights that the files have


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

    def one(entry: Entry) -> tuple[int, tuple[int, int], bytes, bytes]:
        image = open_image(*entry[1:])
        pixels = {
            side: image.resize((side, side), Image.Resampling.BICUBIC).tobytes()
            for side in {THUMBNAIL, size}
        }
        return entry[0], image.size, hashlib.sha256(pixels[THUMBNAIL]).digest(), pixels[size]

    digests, frames = [b""] * len(labels.names), set()
    header = {"descr": "|u1", "fortran_order": False, "shape": (len(digests), size, size, 3)}
    entries = image_files(path, labels, name_of)
    # Threads suffice, because Pillow lets go of the interpreter while it decodes and resizes.
    with (
        open(to or os.devnull, "wb") as file,
        ThreadPoolExecutor(cores()) as pool,
        progress_bar(total=len(digests), delay=5, leave=False) as bar,
    ):
        np.lib.format.write_array_header_1_0(file, header)
        start = file.tell()
        while batch := list(islice(entries, BATCH)):
            for row, frame, digest, pixels in pool.map(one, batch):
                digests[row] = digest
                frames.add(frame)
                file.seek(start + row * len(pixels))
                file.write(pixels)
            bar.update(len(batch))
    return Decoded(joint_fingerprint(labels, digests), frames)


def joint_fingerprint(labels: Labels, digests: list[bytes]) -> str:
    """Of the `labels`, and of a hash of each example."""
    return hashlib.sha256(b"".join([label_fingerprint(labels).encode(), *digests])).hexdigest()[:16]
