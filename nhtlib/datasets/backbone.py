"""A frozen pretrained model, from the Hugging Face hub or a folder, and the pin of its weights.

Only safetensors are read, and no code that comes with a model is run.
"""

import hashlib
import json
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nhtlib.core.console import say
from nhtlib.core.errors import NhtError
from nhtlib.core.files import replacing
from nhtlib.core.project import Project, offline

PINS_FORMAT = 1
_FILES = ["*.safetensors", "*.json", "*.txt", "*.model"]  # weights, settings and vocabularies
_READS = {"pixel_values": "images", "input_ids": "text"}


class Pin(NamedTuple):
    """All that a run's key needs to know of a backbone."""

    backbone_sha256: str
    feature_count: int


class Backbone:
    """Gives one vector for each of the things that it `reads`: "images" or "text"."""

    def __init__(self, project: Project, name: str, reads: str) -> None:
        if missing := [package for package in ("timm", "transformers") if not find_spec(package)]:
            raise NhtError(
                f"a pretrained backbone needs {' and '.join(missing)}. In the project's folder and "
                "environment, run: pip install -e '.[pretrained]'"
            )
        self.name, self.reads, self._lock = name, reads, threading.Lock()
        say(f"Loading {name}")
        own = _local(project, name)
        with _quiet():
            folder = own or _download(name)
            sha256, known = _weights_hash(name, folder, bool(own)), _pins(project).get(name)
            if known and not own and sha256 != known.backbone_sha256:
                raise NhtError(
                    f"the weights of {name} are not those in {project.show(project.backbones)}. "
                    f"If they are damaged, delete {folder.parents[1]}. If the hub has new ones, "
                    "remove the entry to train on those."
                )
            try:
                self._load(folder, reads)
                sample = Image.new("RGB", (224, 224)) if reads == "images" else "text"
                self.pin = Pin(sha256, len(self(sample)))
            except NhtError:
                raise
            except Exception as error:  # each kind of model fails in its own way
                cause = str(error).strip().partition("\n")[0][:200]
                raise NhtError(
                    f"cannot use {name} as a backbone for {reads} ({cause}). "
                    "Name an encoder that timm or transformers has built in."
                ) from None

    def __call__(self, example: Image.Image | str) -> NDArray[np.float32]:
        """An image's pooled output, or the mean over a text's tokens. Threads may share it."""
        import torch

        if isinstance(example, str):
            with self._lock:  # a tokenizer is not safe between threads
                inputs = self._prepare(example, truncation=True, return_tensors="pt")
        else:
            inputs = self._prepare(example, return_tensors="pt")
        with torch.inference_mode():
            output = self._model(**inputs)
        if isinstance(example, str):
            vector = output.last_hidden_state.mean(1)
        elif self._has_pooler and output.get("pooler_output") is not None:
            vector = output.pooler_output
        else:
            vector = output.last_hidden_state[:, 0]  # a vision transformer's class token
        return np.array(vector.flatten().numpy(), np.float32)

    def _load(self, folder: Path, reads: str) -> None:
        import torch
        from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

        safely: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
        self._model, found = AutoModel.from_pretrained(
            folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **safely
        )
        if (its := _READS.get(self._model.main_input_name, "something else")) != reads:
            raise NhtError(f"{self.name} reads {its}, not {reads}. Name another backbone.")
        # transformers fills a missing layer with random numbers. A classifier has no pooler.
        if lacking := sorted(name for name in found["missing_keys"] if "pooler" not in name):
            raise NhtError(f"{self.name} has no weights for {lacking[0]}. Name another backbone.")
        self._has_pooler = not found["missing_keys"]
        if reads == "images":
            self._prepare = AutoImageProcessor.from_pretrained(folder, **safely)
        else:
            self._prepare = AutoTokenizer.from_pretrained(folder, **safely)
            longest = getattr(self._model.config, "max_position_embeddings", 512)
            self._prepare.model_max_length = min(self._prepare.model_max_length, longest)


def pinned(project: Project, name: str, reads: str) -> Pin:
    """The pin of a backbone, made at its first use. A folder that has changed is pinned again."""
    pins, own = _pins(project), _local(project, name)
    if name not in pins or (own and _weights_hash(name, own, True) != pins[name].backbone_sha256):
        pins[name] = Backbone(project, name, reads).pin
        content = {"format": PINS_FORMAT, "backbones": {n: pins[n]._asdict() for n in sorted(pins)}}
        with replacing(project.backbones) as file:
            file.write(json.dumps(content, indent=1).encode() + b"\n")
        say(f"Pinned its weights in {project.show(project.backbones)}.")
    return pins[name]


def _pins(project: Project) -> dict[str, Pin]:
    where = project.show(project.backbones)
    try:
        content = json.loads(project.backbones.read_bytes())
        if content["format"] > PINS_FORMAT:
            raise NhtError(f"{where} has a format newer than this nhtlib. Upgrade it.")
        return {name: Pin(**entry) for name, entry in content["backbones"].items()}
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise NhtError(f"{where} is damaged. Restore it, or delete it to pin again.") from None


def _local(project: Project, name: str) -> Path | None:
    folder = project.root / Path(name).expanduser()
    return folder if name and folder.is_dir() else None


def _download(name: str) -> Path:
    """The model's folder in the hub's own cache."""
    from huggingface_hub import errors, snapshot_download

    wanted: dict[str, Any] = {"allow_patterns": _FILES, "ignore_patterns": ["*/*"]}
    try:
        return Path(snapshot_download(name, local_files_only=offline(), **wanted))
    except (errors.HFValidationError, errors.RepositoryNotFoundError):
        raise NhtError(
            f"the backbone {name!r} is neither a folder nor a public model on the Hugging Face "
            "hub. Check its spelling, as in 'timm/resnet18.a1_in1k'."
        ) from None
    except Exception as error:  # the hub's client and its HTTP library share no base class
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        cause = f"the hub answered HTTP {status}" if status else "the hub cannot be reached"
        raise NhtError(
            f"cannot download {name}: {'NHT_OFFLINE is set' if offline() else cause}. Check its "
            "name and the network, or give a folder that holds the model as the backbone."
        ) from None


def _weights_hash(name: str, folder: Path, with_settings: bool) -> str:
    """For one file of weights, the SHA-256 that the hub shows. A user may also edit settings."""
    if not any(folder.glob(_FILES[0])):
        raise NhtError(f"{name} has no .safetensors file. Save it with `save_pretrained`.")
    digests = []
    for pattern in _FILES if with_settings else _FILES[:1]:
        for path in sorted(folder.glob(pattern)):
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return (
        digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """transformers would report the classifier that it leaves out, and draw bars of its own."""
    from transformers.utils import logging as theirs

    level, bars = theirs.get_verbosity(), theirs.is_progress_bar_enabled()
    theirs.set_verbosity(logging.ERROR)
    theirs.disable_progress_bar()
    try:
        yield
    finally:
        theirs.set_verbosity(level)
        if bars:
            theirs.enable_progress_bar()
