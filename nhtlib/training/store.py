"""The run store: a record for each finished run, and working files for the others."""

import base64
import hashlib
import json
import math
import re
import uuid
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from nhtlib.core.errors import NhtError
from nhtlib.core.files import replacing
from nhtlib.core.project import Project
from nhtlib.tasks.spec import TASKS, Spec, make_spec
from nhtlib.training.fingerprint import OWN, certified_name, user_fingerprint

if TYPE_CHECKING:
    from torch import Tensor

RECORD_FORMAT = 1
CHECKPOINT_FORMAT = 1
WEIGHTS_FORMAT = 1
_LIVE_ROWS = 200

# Records and checkpoints open with their format and a checksum of the rest, as the start of JSON.
_SEAL = re.compile(rb'\{"format": (\d+), "sha256": "([0-9a-f]{64})",')

Weights = dict[str, "Tensor"]
State = Literal["absent", "intact", "damaged"]


@dataclass(frozen=True)
class Run:
    """One run's place in the store. Make it with `locate`."""

    project: Project
    spec: Spec
    code: str  # the fingerprint of what trains it; a record calls it `maths`

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides the run's curves. Where it is trained is no part of it."""
        data = self.spec.source.pin if self.spec.source else None
        return {"spec": self.spec.identity(), "data": data, "maths": self.code}

    @cached_property
    def key(self) -> str:
        digest = hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()
        own = self.spec.source and self.spec.source.task == "folder"  # which git leaves out
        return f"{'folder' if own else self.spec.task.rpartition(':')[2]}-{digest[:16]}"

    @property
    def record(self) -> Path:
        return self.project.runs / f"{self.key}.json"

    @property
    def weights(self) -> Path:
        return self.project.weights / f"{self.key}.safetensors"

    @property
    def publishes_weights(self) -> bool:
        """Whether it is an image run at the paper's size, which takes hours to train again."""
        return self.spec.source is not None and self.spec.at_paper_scale

    def working(self, kind: Literal["checkpoint", "lock", "step", "live", "pt"]) -> Path:
        """A file in the ignored cache. `step` and `live` show progress; `pt` is the weights."""
        return self.project.cache / "runs" / f"{self.key}.{kind}"

    def record_state(self) -> State:
        try:
            self._record_body()
        except FileNotFoundError:
            return "absent"
        except DamagedError:
            return "damaged"
        return "intact"

    def read_record(self) -> dict[str, Any]:
        return dict(json.loads(b"{" + self._record_body()))

    def stored_checksum(self) -> str:
        return hashlib.sha256(self._record_body()).hexdigest()

    def record_checksum(self, summary: dict[str, Any], rows: list[dict[str, float]]) -> str:
        """The checksum that `write_record` will give these results."""
        return hashlib.sha256(self._format(summary, rows)).hexdigest()

    def write_record(self, summary: dict[str, Any], rows: list[dict[str, float]]) -> None:
        """Store the run. A damaged record is set aside first."""
        if self.record.exists():
            aside = self.project.cache / "damaged" / f"{self.key}.{uuid.uuid4().hex[:8]}.json"
            aside.parent.mkdir(parents=True, exist_ok=True)
            aside.write_bytes(self.record.read_bytes())
        write_sealed(self.record, RECORD_FORMAT, self._format(summary, rows))

    def write_weights(self, weights: Weights, record_sha256: str) -> None:
        """Publish a state dict, with the checksum of the record that belongs to it."""
        from safetensors.torch import save

        # One entry, because safetensors writes several in a random order.
        about = {"nhtlib": json.dumps({"format": WEIGHTS_FORMAT, "record_sha256": record_sha256})}
        with replacing(self.weights) as file:
            file.write(save(weights, about))

    def read_weights(self) -> tuple[Weights, str]:
        """What `write_weights` was given."""
        from safetensors import SafetensorError, safe_open

        where = self.project.show(self.weights)
        try:
            with safe_open(self.weights, "pt") as file:
                about, names = json.loads(file.metadata()["nhtlib"]), file.keys()
                if about["format"] > WEIGHTS_FORMAT:
                    raise NhtError(f"{where} has a format newer than this nhtlib. Upgrade it.")
                return {name: file.get_tensor(name) for name in names}, about["record_sha256"]
        except (SafetensorError, KeyError, TypeError, ValueError):
            raise NhtError(f"{where} has been altered or damaged. Restore it.") from None

    def checkpoint_state(self) -> State:
        if self.read_checkpoint() is not None:
            return "intact"
        return "damaged" if self.working("checkpoint").exists() else "absent"

    def read_checkpoint(self) -> bytes | None:
        """The saved training state, or None if there is no intact one for this run."""
        with suppress(FileNotFoundError, DamagedError):
            body = _read_sealed(self.working("checkpoint"), CHECKPOINT_FORMAT)
            key, _, state = body.partition(b"\n")
            if key == self.key.encode():
                return state
        return None

    def write_checkpoint(self, state: bytes) -> None:
        body = f"{self.key}\n".encode() + state
        write_sealed(self.working("checkpoint"), CHECKPOINT_FORMAT, body)

    def progress(self) -> int:
        """About how many steps an unfinished run has taken, wherever it is training."""
        try:
            return min(int(self.working("step").read_text()), self.spec.steps)
        except (OSError, ValueError):
            return 0

    def write_live(self, saved_step: int, rows: list[dict[str, float]]) -> None:
        """For whoever watches: the checkpoint's step, and a few of the curves so far."""
        kept = rows[:: math.ceil(len(rows) / _LIVE_ROWS)]
        names = [name for name in rows[0] if name in ("step", "sq_norm") or name.endswith("_acc")]
        curves = {name: [row[name] for row in kept] for name in names}
        self.working("live").write_text(json.dumps({"saved_step": saved_step, "curves": curves}))

    def read_live(self) -> dict[str, Any]:
        """What `write_live` wrote, or nothing if that is absent or being written."""
        try:
            return dict(json.loads(self.working("live").read_bytes()))
        except (OSError, ValueError):
            return {}

    def saved_step(self) -> int:
        """The step from which an unfinished run goes on."""
        if self.checkpoint_state() != "intact":
            return 0
        return int(self.read_live().get("saved_step", self.progress()))

    def _format(self, summary: dict[str, Any], rows: list[dict[str, float]]) -> bytes:
        """A record's body, with one field or curve to a line."""
        fields = {"key": self.key, **self.identity, **summary}
        fields["final"] = {name: _number(value) for name, value in fields["final"].items()}
        curves = {name: [_number(row[name]) for row in rows] for name in rows[0]}
        return f'{_lines(fields)},\n"curves": {{\n{_lines(curves)}\n}}}}\n'.encode()

    def _record_body(self) -> bytes:
        body = _read_sealed(self.record, RECORD_FORMAT, text=True)
        if not body.startswith(f'"key":"{self.key}"'.encode()):
            raise DamagedError(f"{self.record} is damaged: it holds another run.")
        return body


def locate(project: Project, specs: list[Spec]) -> list[Run]:
    """The distinct runs that `specs` ask for, in order, under the source now on disk."""
    ours, theirs = cache(certified_name), cache(partial(user_fingerprint, project.root))
    return [
        Run(project, spec, ours(spec.task if spec.task in TASKS else OWN) + theirs(spec.user_code))
        for spec in dict.fromkeys(specs)
    ]


def weights_digest(weights: Weights) -> str:
    """The hash that a record holds of a state dict."""
    import torch

    numbers = (value.reshape(-1).view(torch.uint8).numpy().tobytes() for value in weights.values())
    return hashlib.sha256(b"".join(numbers)).hexdigest()


def packed(predictions: Mapping[str, bytes]) -> dict[str, str]:
    """Each split's predicted labels, a byte apiece, as a record holds them."""
    return {name: base64.b64encode(zlib.compress(p)).decode() for name, p in predictions.items()}


def predictions_in(record: dict[str, Any], split: str) -> pd.Series:
    """The labels that a record's run predicted, by `group`, `label` and `number` in the group."""
    final = record["final"]
    counts = [count for name, count in final.items() if name.startswith(f"{split}_count/")]
    group = np.repeat(range(len(counts)), counts)
    label = group // record["spec"].get("group_count", 2)
    number = np.concatenate([np.arange(count) for count in counts])
    index = pd.MultiIndex.from_arrays([group, label, number], names=["group", "label", "number"])
    content = (
        zlib.decompress(base64.b64decode(record["predictions"][split])) if any(counts) else b""
    )
    return pd.Series(np.frombuffer(content, np.uint8), index)


def stored_run(project: Project, path: Path) -> Run:
    """The run whose record is `path`. Raises `NhtError` unless that is intact and in its place."""
    with suppress(DamagedError, ValueError, KeyError, AttributeError):
        record = json.loads(b"{" + _read_sealed(path, RECORD_FORMAT, text=True))
        run = Run(project, make_spec(record["spec"]), record["maths"])
        if run.record == path and run.key == record["key"]:
            return run
    raise NhtError(f"{project.show(path)} has been altered or damaged. Restore or remove it.")


def _number(value: float) -> float | None:
    """Seven digits, which is all that float32 holds. JSON has no NaN or infinity."""
    if isinstance(value, int):
        return value
    return float(f"{value:.7g}") if math.isfinite(value) else None


def _lines(fields: dict[str, Any]) -> str:
    compact = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
    return ",\n".join(f"{compact(name)}:{compact(value)}" for name, value in fields.items())


class DamagedError(NhtError):
    """A stored file is not what was written."""


def write_sealed(path: Path, version: int, body: bytes) -> None:
    with replacing(path) as file:
        checksum = hashlib.sha256(body).hexdigest()
        file.write(f'{{"format": {version}, "sha256": "{checksum}",\n'.encode())
        file.write(body)


def _read_sealed(path: Path, version: int, text: bool = False) -> bytes:
    """The body. A `text` file may have gained Windows line ends and a byte-order mark."""
    content = path.read_bytes()
    if text:
        content = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").rstrip() + b"\n"
    first, _, body = content.partition(b"\n")
    seal = _SEAL.fullmatch(first)
    if seal and int(seal[1]) > version:
        raise NhtError(f"{path} has format {int(seal[1])}, newer than this nhtlib. Upgrade it.")
    if not seal or hashlib.sha256(body).hexdigest() != seal[2].decode():
        raise DamagedError(f"{path} is damaged: it does not match its checksum.")
    return body
