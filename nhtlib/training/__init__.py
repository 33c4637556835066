"""Sweeps, served from the run store. PyTorch is imported only when a run is missing."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nhtlib._errors import NhtError as _NhtError
from nhtlib._project import Project as _Project
from nhtlib.training import _plan
from nhtlib.training._grid import grid as _grid
from nhtlib.training._results import Results
from nhtlib.training._results import collect as _collect
from nhtlib.training._spec import ModularSpec as _ModularSpec
from nhtlib.training._spec import make_spec as _make_spec
from nhtlib.training._store import locate as _locate
from nhtlib.training._sweep import fill as _fill

if TYPE_CHECKING:
    from nhtlib.datasets._own import OwnImages

__all__ = ["Results", "count_parameters", "read_images", "train", "train_paper"]


def train(sweep: Mapping[str, Any], profile: str) -> Results:
    """The runs of `sweep` at the scale of `profile`; those not in the store are trained first.

    `sweep` names a `task` and any fields of its run spec, and each list is an axis:

        train({"task": "cifar", "weight_decay": [0.01, 0.1], "seed": 0}, "cpu")

    Raises `NhtError` before any training if a name or a value is wrong.
    """
    project = _Project.find()
    runs = _locate(project, _grid(sweep, _plan.scales(project, profile)))
    _fill(runs, _plan.compute(project))
    return _collect(runs, profile)


def train_paper(profile: str) -> list[Results]:
    """Every run of the sections in `dvc.yaml`, as `params.yaml` has them: one `Results` a task."""
    project = _Project.find()
    sections = _plan.section_runs(project, profile=profile).values()
    runs = list({run.key: run for own in sections for run in own}.values())
    _fill(runs, _plan.compute(project))
    tasks = dict.fromkeys(run.spec.task for run in runs)
    return [_collect([run for run in runs if run.spec.task == task], profile) for task in tasks]


def read_images(
    images: str | Path | None,
    labels: str | Path | None,
    image_size: int = 32,
    columns: Mapping[str, str] | None = None,
) -> "OwnImages":
    """Decode a folder of `images`, which the CSV file `labels` lists, for `train` to use.

    Relative paths start at the project's root. With neither, it gives generated patterns.
    `columns` names the column for any of "file", "label", "group" and "split".

        data = read_images("birds", "birds/labels.csv")
        train(data.fields | {"weight_decay": [0.01, 0.1]}, "cpu")
    """
    from nhtlib.datasets import _own

    size = _make_spec({"task": "folder", "image_size": image_size}).model_dump()["image_size"]
    if images is None and labels is None:
        return _own.example(size)
    if images is None or labels is None:
        raise _NhtError("give both `images`, a folder, and `labels`, a CSV file.")
    project = _Project.find()
    folder, table = (project.root / Path(path).expanduser() for path in (images, labels))
    return _own.read(project, folder, table, size, columns or {})


def count_parameters(task: str, **fields: Any) -> int:
    """The size of a task's model, at the paper's settings unless `fields` say otherwise."""
    import torch

    from nhtlib.training._image_task import image_model
    from nhtlib.training._modular_task import ModularTask

    spec = _make_spec({"task": task, **fields})
    model = (
        ModularTask(spec, torch.device("cpu")).model
        if isinstance(spec, _ModularSpec)
        else image_model(spec)
    )
    return sum(parameter.numel() for parameter in model.parameters())
