"""Opens one file of a checkpoint. Tensors are mapped, not copied, and no code in it is run."""

import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor

from nhtlib.core.errors import NhtError
from nhtlib.diagnosis.layers import plain_name
from nhtlib.diagnosis.log_columns import listing

# Where a checkpoint usually keeps its weights, from the surest down.
_USUAL = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "module")
_DEEPEST = 3


class UnreadableError(NhtError):
    """A file that holds no weights, or that cannot be opened."""


class Opened(NamedTuple):
    tensors: dict[str, Callable[[], Tensor]]  # by name, without wrappers' prefixes
    rest: dict[str, Any]  # the file's top level, which may have the step and the optimiser
    key: str  # under which the weights were found


class _Inert:
    """Stands in for each class and function that a pickle names, and only keeps its arguments."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.__dict__.update(state if isinstance(state, dict) else {})


def unpickled(path: Path) -> Any:
    """What `torch.save` wrote, through PyTorch's loader for weights only."""
    try:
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


def open_weights(path: Path, key: str | None) -> Opened:
    """`key` says which of several sets of weights to take."""
    if path.suffix.lower() == ".safetensors":
        try:
            file: Any = safe_open(path, "pt")
        except Exception:
            raise UnreadableError("it is cut off, or is no safetensors file") from None
        names = file.keys()
        tensors = {plain_name(name): partial(file.get_tensor, name) for name in names}
        return Opened(dict(tensors), file.metadata() or {}, "")
    content = unpickled(path)
    if not (found := dict(_state_dicts(content))):
        raise UnreadableError("it holds no weights")
    usual = [name for each in _USUAL for name in found if name.partition(".")[0] == each]
    usual = [name for name in usual if name.partition(".")[0] == usual[0].partition(".")[0]]
    likely = [key] if key else usual or [name for name in found if name] or [""]
    if len(likely) > 1 or likely[0] not in found:
        raise NhtError(f"{path.name} has weights under {listing(found)}. Pick one with --weights.")
    # Tied weights are one tensor under two names.
    state = reversed(list(found[likely[0]].items()))
    once = {(t.data_ptr(), t.shape, t.stride()): (name, t) for name, t in state}
    kept = {plain_name(name): tensor.detach for name, tensor in reversed(once.values())}
    return Opened(dict(kept), content if isinstance(content, dict) else {}, likely[0])


def _state_dicts(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, dict[str, Tensor]]]:
    if isinstance(value, _Inert):
        value = dict(_parameters(value))
    if isinstance(value, list | tuple) and len(value) < 10:
        value = {str(place): item for place, item in enumerate(value)}
    if not isinstance(value, Mapping) or "param_groups" in value or len(path) > _DEEPEST:
        return
    tensors = {
        name: item
        for name, item in value.items()
        if isinstance(name, str) and isinstance(item, Tensor) and item.layout == torch.strided
    }
    if any(item.is_floating_point() and item.ndim for item in tensors.values()):
        yield ".".join(path), tensors
    for name, item in value.items():
        if not re.search("optim|rng|random|sched|scaler|callbacks|loops", str(name)):
            yield from _state_dicts(item, (*path, str(name)))


def _parameters(module: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Those of a whole module that was pickled."""
    own, inner = (getattr(module, name, None) for name in ("_parameters", "_modules"))
    if isinstance(own, dict) and isinstance(inner, dict) and prefix.count(".") < 50:
        yield from ((f"{prefix}{name}", tensor) for name, tensor in own.items())
        for name, child in inner.items():
            yield from _parameters(child, f"{prefix}{name}.")
