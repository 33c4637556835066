"""Stored runs as tidy tables."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nhtlib.training._spec import ImageSpec, Spec
from nhtlib.training._store import Run

# A run is at the paper's scale when these fields have their defaults.
_SIZE = ("width", "image_size", "border", "crop_padding", "batch_size", "lr", "init_variance")
# What picks the best checkpoint. CIFAR-10 has no validation split.
_CHOSEN_BY = {"modular": "val_acc", "cifar": "clean_acc"}


@dataclass(frozen=True)
class Results:
    """The runs of a sweep.

    Attributes:
        runs: One row per run: `run` (its key), its spec, `status`, `parameters`, `hardware`,
            and the metrics of the reported checkpoint.
        curves: One row per evaluation: `run`, `step` and the metrics.
        varied: The fields of the spec, other than the seed, that differ between the runs.
        scale: The profile, data edition, size and seeds, in words.
        paper_scale: Whether every run has the paper's size and length.
        stand_in: Whether any run was trained on generated stand-in images.
    """

    runs: pd.DataFrame
    curves: pd.DataFrame
    varied: list[str]
    scale: str
    paper_scale: bool
    stand_in: bool


def collect(runs: list[Run], profile: str) -> Results:
    rows, frames = [], {}
    for run in runs:
        record = run.read_record()
        curves = pd.DataFrame(record["curves"], dtype=float).astype({"step": int})
        frames[run.key] = curves
        rows.append(
            {
                "run": run.key,
                **_reported(run.spec, record, curves),
                **run.spec.model_dump(),  # so `lr` is the spec's, not the schedule's last
                "status": record["status"],
                "parameters": record["parameters"],
                "hardware": record["origin"]["hardware"],
            }
        )
    specs = [run.spec for run in runs]
    fields = [name for name in type(specs[0]).model_fields if name != "seed"]
    return Results(
        runs=pd.DataFrame(rows),
        curves=pd.concat(frames, names=["run"]).reset_index(0).reset_index(drop=True),
        varied=[name for name in fields if len({getattr(spec, name) for spec in specs}) > 1],
        scale=_scale(specs, profile),
        paper_scale=all(map(_at_paper_scale, specs)),
        stand_in=any(getattr(spec, "edition", None) == "stand-in" for spec in specs),
    )


def _reported(spec: Spec, record: dict[str, Any], curves: pd.DataFrame) -> dict[Any, Any]:
    if record["status"] == "diverged":
        return dict.fromkeys(curves.columns, float("nan"))
    if spec.checkpoint == "best":
        accuracy = curves[_CHOSEN_BY.get(spec.task, "val_worst_acc")].fillna(0)
        return dict(curves.iloc[int(accuracy.argmax())])
    return dict(record["final"])


def _at_paper_scale(spec: Spec) -> bool:
    fields = type(spec).model_fields
    names = (*_SIZE, "steps") if isinstance(spec, ImageSpec) else ("width", "batch_size")
    return all(getattr(spec, name) == fields[name].default for name in names if name in fields)


def _scale(specs: list[Spec], profile: str) -> str:
    def each(name: str) -> str:
        return _join(f"{value:,}" for value in sorted({getattr(spec, name) for spec in specs}))

    seeds = len({spec.seed for spec in specs})
    if images := [spec for spec in specs if isinstance(spec, ImageSpec)]:
        data = _join(sorted({spec.source.edition.label for spec in images}))
        size = f"{each('image_size')} px, width {each('width')}, {each('steps')} steps"
    else:
        data = f"addition mod {each('p')}"
        size = f"width {each('width')}, up to {each('steps')} steps"
    return f"{profile} profile; {data}; {size}; {seeds} seed{'s' * (seeds > 1)}"


def _join(values: Iterable[str]) -> str:
    return "/".join(values)
