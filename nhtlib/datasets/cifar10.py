"""Reads a copy of CIFAR-10 (Krizhevsky, 2009), packed or unpacked, in any of its layouts."""

import io
import pickle
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nhtlib.core.errors import NhtError
from nhtlib.datasets.archive import files
from nhtlib.datasets.arrays import Images, Split
from nhtlib.datasets.pixels import open_image

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_PIXELS = 3 * 32 * 32


def read_cifar10(path: Path) -> Images:
    """Read Python batches, binary batches, or `{train,test}/<class>/` folders of images."""
    copies: dict[tuple[PurePosixPath, bool], dict[PurePosixPath, bytes]] = defaultdict(dict)
    for name, content in files(path, lambda name: _is_batch(name) or _is_image(name)):
        top = name.parent if _is_batch(name) else name.parents[2]
        copies[top, _is_batch(name)][name] = content
    if not copies:
        raise NhtError(
            f"{path} holds no CIFAR-10: expected data_batch_1 (or data_batch_1.bin), "
            "or train/<class>/ and test/<class>/ folders of images."
        )
    if len(copies) > 1:
        tops = ", ".join(sorted(str(top) for top, _ in copies))
        raise NhtError(f"{path} holds several copies of CIFAR-10 ({tops}). Name one of them.")
    (((_, batched), contents),) = copies.items()
    data = _from_batches(path, contents) if batched else _from_images(path, contents)
    for split_name, split in data._asdict().items():
        for label in np.setdiff1d(range(len(CLASSES)), split.labels):
            raise NhtError(f"{path} has no {split_name} image of class '{CLASSES[label]}'.")
    return data


def _is_batch(name: PurePosixPath) -> bool:
    return name.name.removesuffix(".bin") in _BATCHES


def _is_image(name: PurePosixPath) -> bool:
    pattern = rf"(.*/)?(train|test)/({'|'.join(CLASSES)})/[^/]+\.(jpe?g|png)"
    return re.fullmatch(pattern, str(name).lower()) is not None


def _from_images(path: Path, contents: dict[PurePosixPath, bytes]) -> Images:
    splits = []
    for split in Images._fields:
        names = [name for name in contents if name.parts[-3].lower() == split]
        names.sort(key=lambda name: str(name).lower())
        images = np.empty((len(names), 32, 32, 3), np.uint8)
        for index, name in enumerate(names):
            images[index] = _decode(path / name, contents[name])
        labels = [CLASSES.index(name.parts[-2].lower()) for name in names]
        splits.append(Split(images, np.array(labels, np.int64)))
    return Images(*splits)


def _decode(where: Path, content: bytes) -> NDArray[np.uint8]:
    image = open_image(where, content)
    if image.size != (32, 32):
        raise NhtError(f"{where} is {image.width} x {image.height} pixels, not 32 x 32.")
    return np.asarray(image)


def _from_batches(path: Path, contents: dict[PurePosixPath, bytes]) -> Images:
    names = {name.stem: name for name in contents}
    if missing := [batch for batch in _BATCHES if batch not in names]:
        raise NhtError(f"{path} lacks {', '.join(missing)}. Download or unpack it again.")
    *train, test = (_batch(path / names[batch], contents[names[batch]]) for batch in _BATCHES)
    return Images(Split(*map(np.concatenate, zip(*train, strict=True))), test)


def _batch(where: Path, content: bytes) -> Split:
    try:
        if where.suffix == ".bin":
            records = np.frombuffer(content, np.uint8).reshape(-1, 1 + _PIXELS)
            labels, pixels = records[:, 0].astype(np.int64), records[:, 1:]
        else:
            loaded = _DataOnly(io.BytesIO(content), encoding="bytes").load()
            fields = {k.decode() if isinstance(k, bytes) else k: v for k, v in loaded.items()}
            labels = np.array(fields["labels"], np.int64)
            pixels = fields["data"].array()
            if pixels.shape not in ((len(labels), _PIXELS), (len(labels), 3, 32, 32)):
                raise ValueError(f"its data has shape {pixels.shape}, not {len(labels), _PIXELS}")
        if labels.min() < 0 or labels.max() >= len(CLASSES):
            raise ValueError("a label is not from 0 to 9")
    except Exception as error:  # a damaged pickle can raise almost anything
        raise NhtError(f"{where} is not a CIFAR-10 batch ({error}). Get a fresh copy.") from None
    return Split(np.ascontiguousarray(pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)), labels)


class _Inert:
    """Stands in for the NumPy objects in a pickle, and keeps only what they were given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments  # protocol 5 passes an array whole, in the order of `array`

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if len(state) == 5:  # an array's, under the earlier protocols
            _, shape, dtype, fortran, content = state
            self.arguments = content, dtype, shape, "F" if fortran else "C"

    def array(self) -> NDArray[np.uint8]:
        content, dtype, shape, order, *axes = self.arguments
        if dtype.arguments[0] not in ("u1", b"u1"):
            raise ValueError("its pixels are not unsigned bytes")
        stored = np.frombuffer(content, np.uint8).reshape(shape, order="F" if order == "F" else "C")
        return stored.transpose(axes[0]) if order == "K" else stored


class _DataOnly(pickle.Unpickler):
    """Loads plain data. It imports and calls nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        numpy_names = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
        if module.partition(".")[0] == "numpy" and name in numpy_names:
            return _Inert
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes for Python 2
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
