"""The figure of what a network sees."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from nhtlib.core.console import label
from nhtlib.core.errors import NhtError
from nhtlib.core.project import Project
from nhtlib.datasets.arrays import Data, Grouped, stand_in
from nhtlib.datasets.cache import load, prepare
from nhtlib.datasets.cifar10 import CLASSES
from nhtlib.datasets.editions import Source
from nhtlib.report.plots import WIDTH
from nhtlib.tasks.spec import ImageSpec, Spec
from nhtlib.training.results import Results

_COLUMNS, _ROWS = 10, 4
_PICTURE = Path(__file__).with_name("boat.png")  # our own drawing, lopsided so that a flip shows
# The fields that change how a training image looks, or what it is called.
_LOOKS = ["edition", "image_size", "crop_padding", "flip", "rho", "border", "palette"]
_LOOKS += ["border_placement", "blank_images", "shuffle_labels", "target", "spurious"]


def draw_inputs(results: Results, real: bool) -> tuple[Figure, str, bool]:
    """Draw a row of images for each way that the runs differ; return it, a caption, and `real`.

    They are real if asked and the data is on disk, or else made from one generated picture.
    """
    import torch

    varied = [name for name in _LOOKS if name in results.varied]
    runs = [results._stored[key] for key in results.runs["run"]]
    if not all(isinstance(run.spec, ImageSpec) for run in runs):
        raise NhtError("`inputs` shows images, and these runs have none.")
    by_row: dict[str, Any] = {}
    for run in runs:
        row = "\n".join(f"{name}\n{label(run.spec.fields[name]):.12}" for name in varied)
        by_row.setdefault(row, run.spec)
    rows = list(by_row.items())[:_ROWS]
    real = real and all(_on_disk(runs[0].project, spec.source) for _, spec in rows)

    figure = Figure(figsize=(WIDTH, height := 0.65 + 0.82 * len(rows)))
    grid = figure.add_gridspec(len(rows), _COLUMNS + 1, wspace=0.06, hspace=0.06)
    grid.update(left=0.005, right=0.995, bottom=0.3 / height, top=1 - 0.34 / height)
    picture = Image.open(_PICTURE)
    for number, (row, spec) in enumerate(rows):
        data = load(runs[0].project, spec.source) if real else _made_of(picture, spec)
        task = spec.task_class()(spec, torch.nn.Identity(), data, torch.device("cpu"))
        every = task.data.train.labels if spec.task == "cifar" else task.group
        images, kinds = task.examples(every, _COLUMNS)
        cells = zip(images, [_title(spec, kind, real) for kind in kinds], strict=True)
        first = None if real or varied else picture
        for column, (image, title) in enumerate([(first, "generated"), *cells]):
            axes = figure.add_subplot(grid[number, column])
            axes.set_axis_off()
            if image is None:
                axes.text(0.95, 0.5, row, ha="right", va="center", fontsize=8)
                continue
            axes.imshow(image, interpolation="nearest" if column else "antialiased")
            axes.set_title("" if number else title, loc="center", fontsize=7, pad=3)
    caption = "Training images as the network gets them, augmentation included."
    if rows[0][1].task == "cifar":
        caption += " There is one of each class, whose colour the border has with probability ρ."
    if rows[0][1].task == "folder" and real:
        caption += " Each is marked with its row in the table of groups."
    if not real:
        caption += " A generated picture stands in for the data set's. In JupyterLab, with the data"
        caption += " on disk, this figure shows real examples."
    return figure, caption, real


def _on_disk(project: Project, source: Source) -> bool:
    """Tell whether an edition is cached, or there is a copy to read. Nothing is downloaded."""
    with suppress(NhtError):
        prepare(project, source, download=False)
        return True
    return False


def _title(spec: Spec, kind: int, real: bool) -> str:
    if spec.task == "cifar":
        named = real and spec.fields["edition"] != "stand-in"
        return CLASSES[kind] if named else f"class {kind}"
    if not real:
        return ""
    if spec.task == "folder":
        return f"row {kind + 1}"
    first, second = divmod(kind, 2)
    if spec.task == "waterbirds":
        return f"{('land', 'water')[first]}bird\non {('land', 'water')[second]}"
    signs = [(first, spec.fields["target"]), (second, spec.fields["spurious"])]
    return "\n".join(f"{'' if has else 'not '}{name:.10}" for has, name in signs)


def _made_of(picture: Image.Image, spec: ImageSpec) -> Data:
    """The stand-in data set, with `picture` as each of its images."""
    data, side = stand_in(spec.task, 4), spec.source.size
    pixels = np.asarray(picture.resize((side, side), Image.Resampling.BICUBIC))
    if isinstance(data, Grouped):
        return data._replace(images=np.repeat(pixels[None], len(data.images), axis=0))
    images = np.repeat(pixels[None], len(data.train.images), axis=0)
    return data._replace(train=data.train._replace(images=images))
