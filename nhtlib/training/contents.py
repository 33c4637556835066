"""Hashes all that an object holds: its tensors, its plain values, and the code of a user's own.

It looks inside containers, a user's classes and functions, and the objects of PyTorch and NumPy.
Any other object, such as a logger, counts by the name of its class alone.
"""

import hashlib
import re
import sys
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nhtlib.tasks.user_code import file_of, is_installed
from nhtlib.training.fingerprint import source_hash

_OPENED = {"torch", "numpy", "random", "builtins", "collections", "functools", "itertools"}
_OPENED |= {"types", "argparse"}


class Contents(NamedTuple):
    sha256: str  # of everything
    plain: str  # of all but the floating-point arrays, which machines may round differently
    floats: list[np.ndarray]


def contents(*objects: object) -> Contents:
    plain, floats, waiting = hashlib.sha256(), [], list(objects)
    seen: dict[int, tuple[int, object]] = {}  # it keeps each object alive, so that ids stay apart
    while waiting:
        value = waiting.pop()
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            plain.update(f"{value!r},".encode())
        elif id(value) in seen and not isinstance(value, tuple):
            waiting.append(f"object {seen[id(value)][0]} again")
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            plain.update(f"{value.dtype}{value.shape}".encode())
            if value.dtype.kind in "fc":
                floats.append(value.ravel())
            else:
                plain.update(value.ravel().data)
        else:
            seen.setdefault(id(value), (len(seen), value))
            waiting += ["end", *_parts(value), type(value).__name__]
    whole = plain.copy()
    for array in floats:
        whole.update(array.data)
    return Contents(whole.hexdigest(), plain.hexdigest(), floats)


def _parts(value: Any) -> Iterable[object]:
    """List what an object is made of."""
    match value:
        case Tensor() if value.layout != torch.strided:
            sparse = value.detach().to_sparse_coo().coalesce()
            return *sparse.shape, sparse.indices(), sparse.values()
        case Tensor():
            wide = value.float() if value.dtype == torch.bfloat16 else value  # NumPy has no bf16
            return value.requires_grad, str(value.dtype), wide.numpy(force=True)
        case np.ndarray() | np.generic():
            return [value.tolist()]
        case dict() | types.MappingProxyType():
            # PyTorch numbers its hooks in the order of their making, so only names count as keys.
            kept = [(k if type(k) is str else "", v) for k, v in value.items() if not _idle(k, v)]
            return sorted(kept, key=lambda entry: entry[0])
        case list() | tuple():
            return value
        case set() | frozenset():
            return sorted(value, key=repr)
        case types.MethodType():
            return value.__func__, value.__self__
        case types.GeneratorType():
            return [value.gi_frame and dict(value.gi_frame.f_locals)]
        case types.FunctionType() if not is_installed(file := value.__code__.co_filename):
            named = {name: value.__globals__.get(name) for name in sorted(_names(value.__code__))}
            cells = [c.cell_contents for c in value.__closure__ or () if c != types.CellType()]
            source = source_hash(Path(file)) if Path(file).is_file() else ""
            return value.__name__, source, named, cells, value.__defaults__, value.__kwdefaults__
        case types.ModuleType():
            return [value.__name__ if is_installed(file_of(value)) else vars(value)]
        case type() if _is_users(value):
            return value.__name__, value.__bases__, vars(value)
        case type() | types.FunctionType() | types.BuiltinFunctionType() | staticmethod():
            return value.__name__, getattr(value, "__wrapped__", None)
        case nn.Module() | torch.optim.Optimizer():
            return type(value), vars(value)
    if not _is_users(type(value)) and type(value).__module__.partition(".")[0] not in _OPENED:
        return []
    try:  # what pickling would save, which for a random generator is its state
        return type(value), value.__reduce_ex__(4)
    except TypeError:
        return [re.sub(r"0x[0-9a-f]+", "", repr(value))]


def _idle(name: object, value: object) -> bool:
    """Tell whether an entry is unset, or is Python's bookkeeping. Versions differ in those."""
    empty = value is None or value is False or (isinstance(value, dict | list | set) and not value)
    return empty or (type(name) is str and name.startswith("__") and not callable(value))


def _is_users(kind: type) -> bool:
    """Tell whether a class is a user's. One that `runpy` loaded has no module left."""
    module = sys.modules.get(kind.__module__)
    return module is None or not is_installed(file_of(module))


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)
