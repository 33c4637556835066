"""V for each layer of a run's checkpoints, and their distance from the first."""

import json
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from nhtlib.core.console import progress_bar
from nhtlib.core.errors import NhtError
from nhtlib.diagnosis.checkpoint_files import UnreadableError, open_weights, unpickled
from nhtlib.diagnosis.log import Log, Options
from nhtlib.diagnosis.log_cells import CAUTION
from nhtlib.diagnosis.log_columns import listing
from nhtlib.diagnosis.optimisers import settings_of_groups

UNKNOWN_UNIT = "checkpoint"  # a bare number in a name may be a step or an epoch
_SHARD = re.compile(r"-\d{5}-of-(\d{5,})")
# A state dict does not say which of its tensors are buffers, so these are known by name.
_BUFFER = re.compile(
    r"(^|\.)(running_\w+|(\w+_)?(mean|std|mask|inv_freq|cached)|masked_bias|attn\.bias|pe"
    r"|relative_coords_table|weight_u|_u|_v)$"
)
_STEP_KEYS = ("global_step", "step", "steps", "iteration", "iter", "iter_num", "num_updates")
_IN_NAMES = {
    "step": r"(?:step|iter(?:ation)?|update)s?[-_= ]?(\d+)|^checkpoint-(\d+)$",
    "epoch": r"(?:epoch|(?<![a-z])ep?)[-_= ]?(\d+)",
    UNKNOWN_UNIT: r"(?:^|(?<![a-z\d.])|ckpt|checkpoint|model)(\d+)$",
}
_CHUNK = 2**20  # numbers at a time in double precision


@dataclass
class _Checkpoint:
    name: str
    files: list[Path]  # its shards
    clock: dict[str, float] = field(default_factory=dict)  # by unit
    settings: dict[str, Any] = field(default_factory=dict)
    where: dict[str, Path] = field(default_factory=dict)  # each tensor's shard
    key: str = ""


def read_checkpoints(folder: Path, files: list[Path], options: Options) -> Log:
    """`files` are below `folder`. Those that hold no weights, or have no step, get a note."""
    notes: list[str] = []
    found = list(_described(folder, files, options, notes))
    counts = {unit: sum(unit in each.clock for each in found) for unit in _IN_NAMES}
    unit = max(counts, key=counts.__getitem__)
    if len(found) == 1 and not counts[unit]:
        found[0].clock[unit := UNKNOWN_UNIT] = 1
    if unplaced := [each.name for each in found if unit not in each.clock]:
        notes.append(f"Left out, having no step in name or content: {listing(unplaced)}.")
    found = sorted((each for each in found if unit in each.clock), key=lambda c: c.clock[unit])
    if not found:
        return Log(pd.DataFrame({"step": []}), notes=notes)
    _check_one_run(folder, found)

    opened = lru_cache(maxsize=1)(partial(open_weights, key=options.weights))
    rows: dict[float, dict[str, float]] = {}
    names: dict[float, str] = {}
    with progress_bar(iterable=found, desc="Checkpoints", delay=5, leave=False) as bar:
        for each in bar:
            row, counted, skipped = _measure(each, found[0], opened, options.weights)
            step = each.clock[unit]
            names.setdefault(step, each.name)
            if not math.isclose(rows.setdefault(step, row)["sq_norm"], row["sq_norm"]):
                raise NhtError(
                    f"{names[step]} and {each.name} are both at {unit} {step:,g}, with other "
                    "weights. Keep one kind with --run and a word of its path."
                )
            rows[step] |= {
                n: each.settings[n] for n in ("lr", "weight_decay") if n in each.settings
            }
    curve = pd.DataFrame(rows.values()).assign(step=list(rows))
    listed = curve[["step", "sq_norm", "sq_distance"]].to_dict("records")
    under = f" under '{found[0].key}'" if found[0].key else ""
    left = (
        f" It leaves out {len(skipped):,} buffers and integers, such as {skipped[0]}."
        if skipped
        else ""
    )
    notes.append(
        f"V counts {counted:,} numbers{under} in each of {len(rows):,} checkpoints, frozen ones "
        f"too.{left}"
    )
    settings = {n: v for n, v in found[-1].settings.items() if n not in ("lr", "weight_decay")}
    return Log(curve, {}, notes, unit, settings, checkpoints=listed)


def _described(
    folder: Path, files: list[Path], options: Options, notes: list[str]
) -> Iterator[_Checkpoint]:
    shards, faults = defaultdict[Path, list[Path]](list), defaultdict[str, list[str]](list)
    for path in sorted(files):
        shards[path.with_name(_SHARD.sub("", path.name))].append(path)
    for whole, paths in shards.items():
        found = _Checkpoint(whole.relative_to(folder).as_posix(), paths)
        try:
            if (count := _SHARD.search(paths[0].name)) and int(count[1]) != len(paths):
                raise UnreadableError("a shard is missing")
            for path in paths:
                tensors, rest, found.key = open_weights(path, options.weights)
                found.where |= dict.fromkeys(tensors, path)
        except UnreadableError as error:
            faults[str(error)].append(found.name)
            continue
        found.clock, found.settings = _clock(folder, whole, rest), _settings(whole.parent, rest)
        yield found
    notes += [f"{CAUTION}left out {listing(names)}: {why}." for why, names in faults.items()]


def _clock(folder: Path, path: Path, rest: dict[str, Any]) -> dict[str, float]:
    """The step and the epoch, from the content, else the file's name, else its folder's."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        state = json.loads(path.with_name("trainer_state.json").read_bytes())
        rest = rest | {"global_step": state["global_step"]}
    found = {}
    for unit, keys in (("step", _STEP_KEYS), ("epoch", ["epoch"])):
        for key in reversed(keys):
            with suppress(KeyError, ValueError, TypeError, RuntimeError):
                found[unit] = float(rest[key])
    for name in (path.stem, *([path.parent.name] if path.parent != folder else [])):
        for unit, pattern in _IN_NAMES.items():
            if (match := re.search(pattern, name.lower())) and not name.startswith("version_"):
                found.setdefault(unit, float(match[match.lastindex or 1]))
    return {unit: value for unit, value in found.items() if 0 <= value < 1e15}


def _settings(folder: Path, rest: dict[str, Any]) -> dict[str, Any]:
    """From the optimiser's state in the checkpoint, or the Trainer's files beside it."""
    found: dict[str, Any] = {"lightning": True} if "pytorch-lightning_version" in rest else {}
    states = [each for v in rest.values() for each in (v if isinstance(v, list) else [v])]
    with suppress(UnreadableError):
        if (beside := folder / "optimizer.pt").exists():
            states.append(unpickled(beside))
        elif (beside := folder / "training_args.bin").exists():
            arguments = unpickled(beside)
            name = getattr(getattr(arguments, "optim", None), "arguments", [""])[0]
            if isinstance(decay := getattr(arguments, "weight_decay", None), int | float):
                found |= {"weight_decay": decay, "optimizer": str(name), "momentum": 0.0}
    groups = [g for s in states if isinstance(s, dict) for g in s.get("param_groups", ())]
    with suppress(AttributeError, TypeError, ValueError):  # they may be of any optimiser's making
        found |= settings_of_groups(groups) if groups else {}
    return found


def _check_one_run(folder: Path, found: list[_Checkpoint]) -> None:
    homes = Counter[Path]()
    for home, count in Counter(each.files[0].parent for each in found).items():
        own_folder = count <= 2 and re.search(r"\d$", home.name)  # as checkpoint-500 is
        homes[home.parent if own_folder else home] += count
    if len(runs := [os.path.relpath(home, folder) for home, n in homes.items() if n > 1]) > 1:
        raise NhtError(f"it has checkpoints in {listing(runs)}. Pick one with --run.")


def _measure(
    checkpoint: _Checkpoint, first: _Checkpoint, opened: Any, key: str | None
) -> tuple[dict[str, float], int, list[str]]:
    """Its row, the count of the numbers in it, and the names that were left out."""
    row = defaultdict[str, float](float, sq_norm=0.0, sq_distance=0.0)
    counted, skipped = 0, []
    other = f"{checkpoint.name} and {first.name} are of different models: they differ in "
    advice = ". Keep one kind with --run and a word of its path."
    for name in checkpoint.where.keys() ^ first.where.keys():
        if not _is_buffer(name, first) and not _is_buffer(name, checkpoint):
            raise NhtError(other + name + advice)
    for path in checkpoint.files:
        for name, load in open_weights(path, key).tensors.items():
            if _is_buffer(name, checkpoint) or not _is_weight(tensor := load()):
                skipped.append(name)
                continue
            start = opened(first.where[name]).tensors[name]()
            if start.shape != tensor.shape:
                raise NhtError(other + name + advice)
            layer, counted = name.rpartition(".")[0] or name, counted + tensor.numel()
            for kind, value in zip(("sq_norm", "sq_distance"), _sums(tensor, start), strict=True):
                row[kind] += value
                row[f"{kind}/{layer}"] += value
    row["sq_norm"] = row["sq_norm"] if math.isfinite(row["sq_norm"]) else math.inf
    return dict(row), counted, skipped


def _is_buffer(name: str, checkpoint: _Checkpoint) -> bool:
    spectral = name.endswith("weight_v") and f"{name[:-1]}u" in checkpoint.where
    return spectral or bool(_BUFFER.search(name))


def _is_weight(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _sums(tensor: Tensor, start: Tensor) -> tuple[float, float]:
    """The squared norm, and the squared distance from `start`."""
    real = (torch.view_as_real(t) if t.is_complex() else t for t in (tensor, start))
    norm = distance = 0.0
    for now, then in zip(*(t.flatten().split(_CHUNK) for t in real), strict=True):
        now, moved = now.double(), now.double() - then.double()
        norm, distance = norm + float(now @ now), distance + float(moved @ moved)
    return norm, distance
