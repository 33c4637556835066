"""Reads whatever `diagnose` is given. A folder's logs and checkpoints are joined by step."""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from nhtlib.core.errors import NhtError
from nhtlib.diagnosis.log import Log, Options, finished, in_steps, tidy
from nhtlib.diagnosis.log_cells import Raw
from nhtlib.diagnosis.log_columns import MEASURED, listing
from nhtlib.diagnosis.log_files import read_file, read_frame
from nhtlib.diagnosis.log_json import MONITOR_KEY
from nhtlib.diagnosis.log_tensorboard import is_events, read_events

MAX_FILES, MAX_CHECKPOINT_FILES, MAX_CHECKPOINT_BYTES = 100_000, 2000, 500 * 10**9
_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".pth.tar")
_BESIDE = r"optimi[sz]er|scheduler|rng_state|random_states|scaler|training_args|.*optim_states"
_OWN_LOG = r"(.*[-_])?(log|metric|history|result|progress|summary)s?\.(csv|tsv|jsonl?|txt)"


def read_log(source: Any, options: Options) -> Log:
    """`source` is a path, a DataFrame, or a monitor."""
    is_path = isinstance(source, str | os.PathLike)
    try:
        if not is_path:
            log = _read(partial(_read_object, source), options)
        elif (path := Path(source)).is_dir():
            log = _read_folder(path, list(_walk(path)), options)
        elif path.is_file() and (is_events(path) or _is_checkpoint(path)):
            log = _read_folder(path.parent, [path], options)
        else:
            log = _read(partial(read_file, path), options)
        return finished(log, options)
    except NhtError as error:
        raise NhtError(f"{source if is_path else 'the log'}: {error}") from None


def _read(fill: Callable[[Raw], None], options: Options, alone: bool = True) -> Log:
    fill(raw := Raw(dict(options.columns), options.decimal))
    return in_steps(tidy(raw, options, alone), options)


def _read_object(source: Any, raw: Raw) -> None:
    frame = source if isinstance(source, pd.DataFrame) else getattr(source, "history", None)
    if not isinstance(frame, pd.DataFrame):
        raise NhtError(f"give a path, a DataFrame or a NormMonitor, not {source!r:.60}.")
    if frame is not source:
        raw.monitored, raw.settings = True, dict(getattr(source, "_settings", {}))
    read_frame(frame, raw)


def _walk(folder: Path) -> Iterator[Path]:
    count = 0
    for parent, below, names in os.walk(folder):
        below[:] = sorted(name for name in below if not name.startswith((".", "__")))
        if (count := count + len(names) + len(below)) > MAX_FILES:
            raise NhtError(f"it is past the limit of {MAX_FILES:,} files. Give one run's folder.")
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(Path.is_file, paths)


def _is_checkpoint(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and not re.match(_BESIDE, path.name)


def _read_folder(folder: Path, files: list[Path], options: Options) -> Log:
    files, options = _of_one_run(folder, files, options)
    weights = list(filter(_is_checkpoint, files))
    size = sum(path.stat().st_size for path in weights)
    if len(weights) > MAX_CHECKPOINT_FILES or size > MAX_CHECKPOINT_BYTES:
        raise NhtError(
            f"its checkpoints are past the limit of {MAX_CHECKPOINT_FILES:,} files and "
            f"{MAX_CHECKPOINT_BYTES / 1e9:.0f} GB. Link a few into a folder of their own."
        )
    logs, notes = list[Log](), list[str]()
    for paths in _logs(folder, files, notes):
        name = "TensorBoard's events" if is_events(paths[0]) else paths[0].relative_to(folder)
        fill = partial(read_events, paths) if is_events(paths[0]) else partial(read_file, paths[0])
        try:
            logs.append(_read(fill, options, alone=False))
        except NhtError as error:
            raise NhtError(f"{name}: {error}") from None
        notes.append(f"The log is {name}." if len(logs[-1].curve) else f"{name} has no steps.")
    if options.run and not logs:
        raise NhtError(f"--run: no path in it has the word {options.run!r}.")
    if weights:
        from nhtlib.diagnosis.checkpoints import read_checkpoints  # which needs PyTorch

        logs.append(_on_the_logs_clock(read_checkpoints(folder, weights, options), logs, options))
    joined = _joined(logs, notes)
    for role in options.columns.keys() - joined.columns.keys():
        raise NhtError(f"--column {role}: no log has it. There are {listing(joined.unused)}.")
    if not joined.curve.filter(MEASURED).count().any():
        columns = f" Name a column with --column: {listing(joined.unused)}." * bool(joined.unused)
        found = " ".join(
            ["it holds no checkpoint and no log with a norm or an accuracy.", *joined.notes]
        )
        raise NhtError(found + columns)
    return joined


def _of_one_run(folder: Path, files: list[Path], options: Options) -> tuple[list[Path], Options]:
    """`run` may be a word of the paths. It then picks among the checkpoints, and among the logs."""
    names = {path: path.relative_to(folder).as_posix() for path in files}
    versions = {path: re.search(r"(^|/)(version_\d+)/", name) for path, name in names.items()}
    word = re.compile(rf"(?<![^\W_]){re.escape(options.run or '')}(?![^\W_])")
    if options.run and (named := {path for path in files if word.search(names[path])}):
        # What lies in a folder with no such file belongs to another run, unless it is at the top.
        homes = {parent for path in named for parent in path.parents}
        shared = {p for p in files if p.parent in homes and not _is_checkpoint(p)}
        files = [path for path in files if path in named | shared]
        options = options.model_copy(update={"run": None})
    if len(found := {match[2] for path in files if (match := versions[path])}) > 1:
        raise NhtError(f"it holds several runs: {listing(found)}. Pick one with --run.")
    return files, options


def _logs(folder: Path, files: list[Path], notes: list[str]) -> Iterator[list[Path]]:
    """The files of any monitor's log, and then of the trainer's, in the best form that there is."""
    monitored = [path for path in files if path.suffix == ".jsonl" and _is_monitors(path)]
    states = [path for path in files if path.name == "trainer_state.json"]
    latest = {}  # each checkpoint has the whole log so far
    for path in sorted(states, key=lambda path: path.stat().st_size):
        in_checkpoint = path.parent.name.startswith("checkpoint-") and path.parent != folder
        latest[path.parent.parent if in_checkpoint else path.parent] = path
    tables = [*latest.values()] or [path for path in files if path.name == "metrics.csv"]
    for kind in (monitored, tables):
        if len(kind) > 1:
            names = [str(path.relative_to(folder)) for path in kind]
            raise NhtError(f"it holds several runs: {listing(names)}. Pick one with --run.")
        yield from [kind] if kind else []
    if not tables and (events := list(filter(is_events, files))):
        yield events
    elif not tables and not monitored:
        own = [path for path in files if re.fullmatch(_OWN_LOG, path.name.lower())]
        if len(own) > 1:
            notes.append(f"None of {listing([path.name for path in own])} is read: keep only one.")
        yield from [own] if len(own) == 1 else []


def _is_monitors(path: Path) -> bool:
    with path.open("rb") as file:
        return MONITOR_KEY.encode() in file.read(100)


def _on_the_logs_clock(weights: Log, logs: list[Log], options: Options) -> Log:
    lightning = weights.settings.pop("lightning", False)
    for log in (log for log in logs if len(log.curve) and len(weights.curve)):
        if lightning and log.unit == "step" and "summed_lr" not in log.columns:
            log.curve["step"] += 1  # it logs the index of a step, and saves the count of them
        if weights.unit == "checkpoint":
            last, logged = weights.curve["step"].max(), log.curve["step"].max()
            weights.unit = log.unit if logged / 2 <= last <= logged * 1.1 + 1 else weights.unit
    in_steps(weights, options)
    for row, step in zip(weights.checkpoints, weights.curve["step"], strict=True):
        row["step"] = step
    return weights


def _joined(logs: list[Log], notes: list[str]) -> Log:
    """Each series comes whole from the first log that has it, so that no two kinds of V mix."""
    joined, series = Log(pd.DataFrame(), notes=notes), dict[str, pd.Series]()
    if len(units := {log.unit for log in logs if len(log.curve)}) > 1:
        raise NhtError(
            f"its files count in different ways: by {' and by '.join(sorted(units))}. "
            "Say how many steps one is with --steps-per-epoch."
        )
    # Checkpoints have every layer, so they come before any norm in a trainer's log.
    for log in sorted(logs, key=lambda log: ("summed_lr" not in log.columns, not log.checkpoints)):
        has_norm = "sq_norm" in series
        for name, values in log.curve.set_index("step").items():
            sparse_rate = name == "lr" and log.checkpoints and any("lr" in x.columns for x in logs)
            if values.count() and not sparse_rate and not (has_norm and name.startswith("sq_")):
                series.setdefault(name, values)
                if name == "lr" and log.checkpoints:
                    notes.append("The rate is known only at the checkpoints, so sums are rough.")
        joined.columns, joined.settings = (
            log.columns | joined.columns,
            log.settings | joined.settings,
        )
        joined.notes += log.notes
        joined.unused += log.unused
        joined.checkpoints += log.checkpoints
    joined.curve = pd.DataFrame(series).sort_index().rename_axis("step").reset_index()
    joined.unit = units.pop() if units else "step"
    return joined
