"""Sweeps, served from the run store. PyTorch is imported only when a run is missing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nhtlib.core.errors import NhtError
from nhtlib.core.project import Project
from nhtlib.datasets.folder import OwnImages, example_folder, label_images, read_folder
from nhtlib.tasks.spec import make_spec
from nhtlib.tasks.user_code import is_user_code, running_user_code
from nhtlib.tasks.user_problem import Problem
from nhtlib.training.results import Results
from nhtlib.training.sections import train_paper
from nhtlib.training.sweep import grid, read_stored, train, train_all

__all__ = ["Problem", "Results", "count_parameters", "read_images", "train", "train_all"]
__all__ += ["paper_settings", "read_stored", "train_paper"]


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
    return read_folder(project, folder, label_images(folder, table, columns or {}), size, name)


def paper_settings(task: str) -> dict[str, Any]:
    """Return the fields of a built-in task at the paper's settings, or ours where it has none."""
    return dict(make_spec({"task": task}).fields)


def count_parameters(task: str, **fields: Any) -> int:
    """Count a model's parameters, at the paper's settings unless `fields` say otherwise."""
    from nhtlib.tasks.base import initial_model

    in_project = task == "head" or any(map(is_user_code, (task, *fields.values())))
    root = Project.find().root if in_project else Path()
    spec = grid({"task": task, **fields}, {}, root)[0]
    with running_user_code(root, spec.user_code):
        return sum(parameter.numel() for parameter in initial_model(spec).parameters())
