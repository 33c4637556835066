"""A frozen pretrained model, the pin of its weights, and its features of a data set.

It comes from the Hugging Face hub or a folder. Only safetensors are read, and no code that comes
with a model is run.
"""

import hashlib
import json
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count
from PIL import Image

from nhtlib.core.console import progress_bar, say
from nhtlib.core.errors import NhtError
from nhtlib.core.files import as_json, file_sha256, replacing
from nhtlib.core.project import Project, offline
from nhtlib.datasets.editions import FEATURES_VERSION
from nhtlib.datasets.pixels import BATCH, open_image

PINS, PINS_FORMAT = "profiles/backbones.json", 1
_FILES = ["*.safetensors", "*.json", "*.txt", "*.model"]  # weights, settings and vocabularies
_READS = {"pixel_values": "images", "input_ids": "text"}


class Pin(NamedTuple):
    """All that a run's key needs to know of a backbone."""

    backbone_sha256: str
    feature_count: int


class Backbone:
    """Maps an example of the `dataset`, an image or a review, to a vector of features."""

    def __init__(self, project: Project, name: str, dataset: str) -> None:
        if missing := [package for package in ("timm", "transformers") if not find_spec(package)]:
            fix = "In the project's folder and environment, run: pip install -e '.[pretrained]'"
            raise NhtError(f"a pretrained backbone needs {' and '.join(missing)}. {fix}")
        self._lock = threading.Lock()
        reads = "text" if dataset == "reviews" else "images"
        say(f"Loading {name}")
        folder = (own := _local(project, name)) or _download(name)
        sha256, known = _weights_hash(name, folder, bool(own)), _pins(project).get(name)
        if known and not own and sha256 != known.backbone_sha256:
            fix = f"If they are damaged, delete {folder.parents[1]}. If the hub has new ones, "
            fix += "remove the entry to train on those."
            raise NhtError(f"the weights of {name} are not those in {PINS}. {fix}")
        try:
            with _quiet():
                self._load(folder, reads)
            sample = Image.new("RGB", (224, 224)) if reads == "images" else "text"
            self.pin = Pin(sha256, len(self(sample)))
        except Exception as error:  # each kind of model fails in its own way
            cause = str(error).strip().partition("\n")[0][:200]
            fix = "Name another backbone: an encoder that timm or transformers has built in."
            raise NhtError(f"cannot use {name} for {reads} ({cause}). {fix}") from None

    def __call__(self, example: Image.Image | str) -> np.ndarray:
        """Return the mean over a text's tokens, or an image's pooled output or else class token.

        It is safe to call from several threads.
        """
        import torch

        with torch.inference_mode():
            if isinstance(example, str):
                with self._lock:  # a tokenizer is not safe between threads
                    tokens = self._prepare(example, truncation=True, return_tensors="pt")
                vector = self._model(**tokens).last_hidden_state.mean(1)
            else:
                output = self._model(**self._prepare(example, return_tensors="pt"))
                pooled = output.get("pooler_output") if self._has_pooler else None
                vector = output.last_hidden_state[:, 0] if pooled is None else pooled
        return np.array(vector.flatten().numpy(), np.float32)

    def _load(self, folder: Path, reads: str) -> None:
        import torch
        from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

        safely: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
        self._model, found = AutoModel.from_pretrained(
            folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **safely
        )
        if (its := _READS.get(self._model.main_input_name, "something else")) != reads:
            raise ValueError(f"it reads {its}, not {reads}")
        # transformers fills a missing layer with random numbers. A classifier has no pooler.
        if lacking := sorted(name for name in found["missing_keys"] if "pooler" not in name):
            raise ValueError(f"it has no weights for {lacking[0]}")
        self._has_pooler = not found["missing_keys"]
        if reads == "images":
            self._prepare = AutoImageProcessor.from_pretrained(folder, **safely)
        else:
            self._prepare = AutoTokenizer.from_pretrained(folder, **safely)
            longest = getattr(self._model.config, "max_position_embeddings", 512)
            self._prepare.model_max_length = min(self._prepare.model_max_length, longest)


def pinned(project: Project, name: str, dataset: str) -> Pin:
    """Return a backbone's pin, made at its first use. A folder that has changed is pinned again."""
    pins, own = _pins(project), _local(project, name)
    if name not in pins or (own and _weights_hash(name, own, True) != pins[name].backbone_sha256):
        pins[name] = Backbone(project, name, dataset).pin
        content = {"format": PINS_FORMAT, "backbones": {n: pins[n]._asdict() for n in sorted(pins)}}
        with replacing(project.root / PINS) as file:
            file.write(as_json(content).encode())
        say(f"Pinned its weights in {PINS}.")
    return pins[name]


def _pins(project: Project) -> dict[str, Pin]:
    try:
        content = json.loads((project.root / PINS).read_bytes())
        if content["format"] > PINS_FORMAT:
            raise NhtError(f"{PINS} has a format newer than this nhtlib. Upgrade it.")
        return {name: Pin(**entry) for name, entry in content["backbones"].items()}
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise NhtError(f"{PINS} is damaged. Restore it, or delete it to pin again.") from None


def _local(project: Project, name: str) -> Path | None:
    folder = project.root / Path(name).expanduser()
    return folder if name and folder.is_dir() else None


def _download(name: str) -> Path:
    """Download a model into the hub's own cache, and return its folder."""
    from huggingface_hub import errors, snapshot_download

    wanted: dict[str, Any] = {"allow_patterns": _FILES, "ignore_patterns": ["*/*"]}
    try:
        return Path(snapshot_download(name, local_files_only=offline(), **wanted))
    except (errors.HFValidationError, errors.RepositoryNotFoundError):
        problem = "is neither a folder nor a public model on the Hugging Face hub"
        fix = "Check its spelling, as in 'timm/resnet18.a1_in1k'."
        raise NhtError(f"the backbone {name!r} {problem}. {fix}") from None
    except Exception as error:  # the hub's client and its HTTP library share no base class
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        cause = f"the hub answered HTTP {status}" if status else "the hub cannot be reached"
        cause = "NHT_OFFLINE is set" if offline() else cause
        fix = "Check its name and the network, or give a folder that holds the model."
        raise NhtError(f"cannot download {name}: {cause}. {fix}") from None


def _weights_hash(name: str, folder: Path, with_settings: bool) -> str:
    """Hash the weights as the hub does, `with_settings` too for a folder that a user can edit."""
    if not any(folder.glob(_FILES[0])):
        raise NhtError(f"{name} has no .safetensors file. Save it with `save_pretrained`.")
    patterns = _FILES if with_settings else _FILES[:1]
    digests = [file_sha256(path) for pattern in patterns for path in sorted(folder.glob(pattern))]
    return hashlib.sha256("".join(digests).encode()).hexdigest() if digests[1:] else digests[0]


@contextmanager
def _quiet() -> Iterator[None]:
    """transformers would report the classifier that it leaves out, and draw bars of its own."""
    from transformers.utils import logging as messages

    level, bars = messages.get_verbosity(), messages.is_progress_bar_enabled()
    messages.set_verbosity_error()
    messages.disable_progress_bar()
    try:
        yield
    finally:
        messages.set_verbosity(level)
        if bars:
            messages.enable_progress_bar()


_LEAST_SIDE = 600  # more than the usual backbones read, and a quarter of a photograph's


def features(
    project: Project, backbone: Backbone, examples: Sequence[Path | str]
) -> tuple[np.ndarray, list[bytes]]:
    """Return the features of these image files or texts, (count, features), and a hash of each.

    Each goes through the backbone alone and on one core, so that its features depend neither on
    the other examples nor on the number of cores. Every batch is kept as soon as it is done.
    """
    import torch

    def compute(example: Path | str) -> bytes:
        opened = open_image(example, _LEAST_SIDE) if isinstance(example, Path) else example
        return backbone(opened).tobytes()

    contents = (each.read_bytes() if isinstance(each, Path) else each.encode() for each in examples)
    digests = [hashlib.sha256(content).digest() for content in contents]
    path = project.cache / f"features/{backbone.pin.backbone_sha256[:16]}-{FEATURES_VERSION}.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(cpu_count(), initializer=torch.set_num_threads, initargs=(1,))
    try:
        with closing(sqlite3.connect(path, timeout=60)) as kept, pool:
            kept.execute("CREATE TABLE IF NOT EXISTS features (sha256 PRIMARY KEY, vector)")
            known = {digest for (digest,) in kept.execute("SELECT sha256 FROM features")}
            new = [pair for pair in zip(digests, examples, strict=True) if pair[0] not in known]
            for at in progress_bar(iterable=range(0, len(new), BATCH), unit_scale=BATCH, delay=2):
                keys, batch = zip(*new[at : at + BATCH], strict=True)
                rows = list(zip(keys, pool.map(compute, batch), strict=True))
                kept.executemany("REPLACE INTO features VALUES (?, ?)", rows)
                kept.commit()
            query = "SELECT vector FROM features WHERE sha256 = ?"
            vectors = [kept.execute(query, [digest]).fetchone()[0] for digest in digests]
    except sqlite3.DatabaseError as error:
        raise NhtError(f"cannot use {path}: {error}. If it is damaged, delete it.") from None
    finally:
        torch.set_num_threads(threads)
    return np.stack([np.frombuffer(vector, np.float32) for vector in vectors]), digests
