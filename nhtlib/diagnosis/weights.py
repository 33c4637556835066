"""Opens the files of one checkpoint. Tensors are mapped, not copied, and no code in it is run."""

import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from nhtlib.core.errors import NhtError
from nhtlib.diagnosis.log import listing
from nhtlib.diagnosis.names import plain_name

State = dict[str, torch.Tensor]
SHARD = re.compile(r"-\d{5}-of-(\d{5,})")
# Where a checkpoint usually keeps its weights, from the surest down. Under weight averaging,
# Lightning has the average as `state_dict`, and the trained ones under the first of these.
_USUAL = "current_model_state state_dict model_state_dict model_state model net network module"


class UnreadableError(NhtError):
    """A file that holds no weights, or that cannot be opened."""


class _Inert:
    """Stands in for each class and function that a pickle names, and does nothing."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


def unpickled(path: Path) -> Any:
    """Load a safetensors file, or what `torch.save` wrote, with PyTorch's loader for weights."""
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        # Files from before PyTorch 1.6 can be neither mapped nor searched for classes.
        zipped = zipfile.is_zipfile(path)
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipped else []
        harmless: list[Any] = [(_stand_in(name), name) for name in named]
        with torch.serialization.safe_globals(harmless), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=zipped)
    except Exception:  # a damaged pickle can raise anything
        raise UnreadableError("it is cut off, is no checkpoint, or needs its own code") from None


def _stand_in(name: str) -> Any:
    """The loader fills in only real dictionaries."""
    if name == "collections.defaultdict":
        return lambda *_: {}
    return OrderedDict if name.endswith("Dict") and not name.startswith("torch.") else _Inert


def open_weights(shards: list[Path], key: str | None) -> tuple[State, dict[str, Any], str]:
    """Return the weights under `key` or a usual one, all else in the file, and the key used."""
    if (count := SHARD.search(shards[0].name)) and int(count[1]) != len(shards):
        raise UnreadableError("a shard is missing")
    parts = (part for part in map(unpickled, shards) if isinstance(part, dict))
    content = {name: value for part in parts for name, value in part.items()}
    if not (found := dict(_state_dicts(content))):
        raise UnreadableError("it holds no state dict")
    usual = ([name for name in found if name.split(".")[0] == each] for each in _USUAL.split())
    likely = [key] if key else next(filter(None, usual), [*filter(None, found)]) or [""]
    if likely[1:] or likely[0] not in found:
        raise NhtError(f"it has weights under {listing(found)}. Pick one with --weights.")
    # Tied weights are one tensor under two names.
    once = {(t.data_ptr(), t.shape): (n, t) for n, t in reversed(found[likely[0]].items())}
    return {plain_name(n): t.detach() for n, t in reversed(once.values())}, content, likely[0]


def _state_dicts(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, State]]:
    if isinstance(value, dict) and "param_groups" not in value and len(path) < 4:
        dense = {str(n): t for n, t in value.items() if getattr(t, "layout", 0) == torch.strided}
        if any(tensor.is_floating_point() and tensor.ndim for tensor in dense.values()):
            yield ".".join(path), dense
        for name, item in value.items():
            if not re.search("optim|rng|random|sched|scaler|callbacks|loops", str(name)):
                yield from _state_dicts(item, (*path, str(name)))
