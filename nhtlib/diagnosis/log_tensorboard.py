"""Reads the scalars in TensorBoard's event files, with its own library and without TensorFlow."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from nhtlib.core.errors import NhtError
from nhtlib.diagnosis.log_cells import Batch, Raw
from nhtlib.diagnosis.log_columns import split_named
from nhtlib.diagnosis.log_files import MAX_BYTES, MAX_LINES

_FRAME_BYTES = 16  # a length and two checksums, round each event


def is_events(path: Path) -> bool:
    return "tfevents" in path.name


def read_events(paths: list[Path], raw: Raw) -> None:
    """Each folder is a run, but for those named for a split, as by Keras and `add_scalars`."""
    if not find_spec("tensorboard"):
        raise NhtError("reading TensorBoard's events needs its library: pip install tensorboard")
    if sum(path.stat().st_size for path in paths) > MAX_BYTES:
        limit = f"{MAX_BYTES / 1e6:.0f} MB"
        raise NhtError(f"its events are past the limit of {limit}. Export the scalars as CSV.")
    raw.gather(_batches(sorted(paths, key=lambda path: path.name), raw))  # names start with a time


def _batches(paths: list[Path], raw: Raw) -> Iterator[Batch]:
    folders, line = {path.parent for path in paths}, 0
    splits = {folder: split_named(folder.name) for folder in folders}
    if len(set(filter(None, splits.values()))) < 2:
        splits = dict.fromkeys(folders, "")
    series: list[tuple[str, str, list[tuple[int, float]]]] = []
    for path in paths:
        split = splits[path.parent]
        run = (path.parent.parent if split else path.parent).name
        for tag, values in _scalars(path, raw).items():
            tag = tag.removeprefix("epoch_")  # Keras
            named = split and "acc" in tag.lower() and not split_named(tag)
            series.append((run, f"{split}/{tag}" if named else tag, values))
    # Events have a step, but many loops give the epoch there, and then it rises by one.
    scored = [steps for _, tag, v in series if "acc" in tag.lower() and (steps := dict(v))]
    by_one = [len(steps) > 2 and max(steps) - min(steps) == len(steps) - 1 for steps in scored]
    clock = "epoch" if scored and all(by_one) else "step"
    ends = [max(steps) for steps, each in zip(scored, by_one, strict=True) if each]
    last = max((max(dict(v)) for _, tag, v in series if raw.wanted(tag)), default=0)
    if ends and last > 2 * min(ends) + 2:
        raise NhtError(
            "some of its scalars seem to be logged by epoch, and others by step. Export them as "
            "CSV, with one column of steps."
        )
    for run, tag, values in series:
        tag = f"logged/{tag}/value" if tag.lower() in ("step", "epoch", "run") else tag
        if tag in raw.places([clock, tag]):
            steps, numbers = np.array(values, float).T
            numbers[np.isnan(numbers)] = np.inf  # nothing is blank here, so it has diverged
            lines = range(line + 1, (line := line + len(values)) + 1)
            if line > MAX_LINES:
                raise NhtError(f"it is past the limit of {MAX_LINES:,} values. Log fewer.")
            yield lines, {clock: steps, "run": [run] * len(values), tag: numbers}


def _scalars(path: Path, raw: Raw) -> dict[str, list[tuple[int, float]]]:
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.util.tensor_util import make_ndarray

    found: dict[str, list[tuple[int, float]]] = {}
    read = 0
    for record in RawEventFileLoader(str(path)).Load():
        read += len(record) + _FRAME_BYTES
        event = Event.FromString(record)
        for value in event.summary.value:
            if value.HasField("simple_value"):
                number = value.simple_value
            elif value.HasField("tensor") and not value.tensor.tensor_shape.dim:
                if (array := make_ndarray(value.tensor)).dtype.kind not in "iuf":
                    continue
                number = array.item()
            else:
                continue
            # Seven digits are all that float32 holds, and 0.99 must not fall short of 0.99.
            found.setdefault(value.tag, []).append((event.step, float(f"{number:.7g}")))
    if read < path.stat().st_size:
        raw.notes.append(f"{path.name} is cut off or damaged; it was read up to byte {read:,}.")
    return found
