"""Sweeps, served from the run store. PyTorch is imported only when a run is missing."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nhtlib.core.errors import NhtError
from nhtlib.core.project import Project, cores
from nhtlib.datasets.folder import OwnImages, example_folder, read_folder
from nhtlib.tasks.spec import make_spec
from nhtlib.tasks.user_code import Problem, is_user_code, running_user_code
from nhtlib.training.compute import Compute, origin, peak_memory
from nhtlib.training.dispatch import train_missing
from nhtlib.training.pool import Pool
from nhtlib.training.results import Results, collect, joint_scale
from nhtlib.training.sections import (
    compute,
    grid,
    note_idle_repeats,
    paper_sweeps,
    scales,
    section_runs,
)
from nhtlib.training.store import locate

__all__ = ["Problem", "Results", "count_parameters", "read_images", "train", "train_all"]
__all__ += ["paper_settings", "read_stored", "train_paper"]


def train(sweep: Mapping[str, Any], profile: str) -> Results:
    """The runs of `sweep` at the scale of `profile`; those not in the store are trained first.

    `sweep` names a `task` and any fields of its run spec, and each list is an axis:

        train({"task": "cifar", "weight_decay": [0.01, 0.1], "seed": 0}, "cpu")

    `task`, `model` and `optimizer` may name your own function as "FILE.py:FUNCTION".
    Raises `NhtError` before any training if a name or a value is wrong.
    """
    return train_all([sweep], profile)[0]


def train_all(sweeps: Iterable[Mapping[str, Any]], profile: str) -> list[Results]:
    """The `Results` of each sweep. All are checked first, and what they lack trains together."""
    project = Project.find()
    if isinstance(sweeps, Mapping):
        raise NhtError("`train_all` takes a list of sweeps. For one sweep, call `train`.")
    scale, grids = scales(project, profile), []
    for sweep in sweeps:
        grids.append(grid(sweep, scale, project.root))
        note_idle_repeats(sweep, grids[-1])
    runs = {run.spec: run for run in locate(project, [spec for own in grids for spec in own])}
    train_missing(list(runs.values()), compute(project))
    return [collect([runs[spec] for spec in own], profile) for own in grids]


def train_paper(profile: str) -> list[Results]:
    """Every run of the sections in `dvc.yaml`, as `params.yaml` has them: one `Results` a task."""
    project = Project.find()
    scale = scales(project, profile)
    specs = [spec for sweep in paper_sweeps(project) for spec in grid(sweep, scale, project.root)]
    runs = list({run.key: run for run in locate(project, specs)}.values())
    train_missing(runs, compute(project))
    tasks = dict.fromkeys(run.spec.task for run in runs)
    return [collect([run for run in runs if run.spec.task == task], profile) for task in tasks]


def read_stored(sweep: Mapping[str, Any], profile: str) -> Results | None:
    """Those runs of `sweep` that the store already has, or None if it has none. It never trains.

    Raises `NhtError` if one of their records is damaged.
    """
    project = Project.find()
    runs = locate(project, grid(sweep, scales(project, profile), project.root))
    stored = [run for run in runs if run.record.exists()]
    return collect(stored, profile) if stored else None


def read_images(
    images: str | Path | None,
    labels: str | Path | None = None,
    image_size: int = 32,
    columns: Mapping[str, str] | None = None,
    backbone: str | Path | None = None,
) -> OwnImages:
    """Prepare a folder of `images` for `train`: class folders, or as the CSV file `labels` lists.

    With a `backbone`, a name on the Hugging Face hub or a folder, runs train a linear head on its
    frozen features. Without one, they train a network from scratch at `image_size`.
    `columns` names the table's column for any of "file", "label", "group" and "split".
    Relative paths start at the project's root. With no `images`, it gives generated patterns.

        data = read_images("birds", backbone="timm/resnet18.a1_in1k")
        train(data.fields | {"weight_decay": [0, 0.1, 1]}, "cpu")
    """
    size = make_spec({"task": "folder", "image_size": image_size}).fields["image_size"]
    name = str(backbone) if backbone else None
    if images is None:
        if labels is not None:
            raise NhtError("give `images` too: the folder whose images `labels` lists.")
        return example_folder(size, name)
    project = Project.find()
    table = project.root / Path(labels).expanduser() if labels else None
    folder = project.root / Path(images).expanduser()
    return read_folder(project, folder, table, columns or {}, size, name)


def paper_settings(task: str) -> dict[str, Any]:
    """The fields of a built-in task's run at the paper's settings, or ours where it has none."""
    return dict(make_spec({"task": task}).fields)


def count_parameters(task: str, **fields: Any) -> int:
    """The size of a task's model, at the paper's settings unless `fields` say otherwise."""
    from nhtlib.tasks.base import model_apart

    in_project = task == "head" or any(map(is_user_code, (task, *fields.values())))
    root = Project.find().root if in_project else Path()
    spec = grid({"task": task, **fields}, {}, root)[0]
    with running_user_code(root, spec.user_code):
        return sum(parameter.numel() for parameter in model_apart(spec).parameters())
