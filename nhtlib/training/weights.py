"""A finished run's weights on disk, as safetensors."""

import hashlib
import json
import pickle
from contextlib import suppress
from functools import partial

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from nhtlib.core.errors import NhtError
from nhtlib.core.files import replacing
from nhtlib.training.store import DamagedError, Run

WEIGHTS_FORMAT = 1
_load_pickled = partial(torch.load, weights_only=True)


def weights_digest(state: dict[str, Tensor]) -> str:
    """Hash a state dict in its own order, as a record's `weights_sha256` does."""
    flat = (value.cpu().contiguous().reshape(-1).view(torch.uint8) for value in state.values())
    return hashlib.sha256(b"".join(value.numpy().tobytes() for value in flat)).hexdigest()


def write_weights(run: Run, state: dict[str, Tensor], record_sha256: str) -> None:
    """Store a state dict, with the checksum of the record that belongs to it."""
    # One entry, because safetensors writes several in a random order.
    about = {"nhtlib": json.dumps({"format": WEIGHTS_FORMAT, "record_sha256": record_sha256})}
    # Copies, because it refuses tied weights.
    copies = {name: _real(value).cpu().contiguous().clone() for name, value in state.items()}
    with replacing(run.weights) as file:
        file.write(save(copies, about))


def read_weights(run: Run) -> tuple[dict[str, Tensor], str]:
    """Return the tensors in a run's file, and the checksum of the record stored with them."""
    try:
        with safe_open(run.weights, "pt") as file:
            about, names = json.loads(file.metadata()["nhtlib"]), file.keys()
            if about["format"] > WEIGHTS_FORMAT:
                raise NhtError(f"{run.weights} has a format newer than this nhtlib. Upgrade it.")
            return {name: file.get_tensor(name) for name in names}, about["record_sha256"]
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise altered(run) from None


def altered(run: Run) -> DamagedError:
    return DamagedError(f"{run.project.show(run.weights)} has been altered or damaged. Restore it.")


def load_weights(run: Run, model: nn.Module) -> bool:
    """Put a run's stored weights into `model`. Return whether they are those of its record."""
    state, cached = model.state_dict(), run.project.cache / "runs" / f"{run.key}.pt"
    with suppress(DamagedError, OSError, RuntimeError, EOFError, KeyError, pickle.UnpicklingError):
        # Releases up to 4eab2aa cached a run's weights with `torch.save`.
        stored = read_weights(run)[0] if run.weights.exists() else _load_pickled(cached)
        for name, value in state.items():
            _real(value).copy_(_real(stored[name]))
        model.load_state_dict(state)  # which hands a module its extra state
        return bool(weights_digest(state) == run.read_record()["weights_sha256"])
    return False


def _real(tensor: Tensor) -> Tensor:
    """View complex numbers as pairs of real ones, which safetensors can hold."""
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor
