"""The figure of what a network sees."""

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from nhtlib.core.console import label
from nhtlib.core.errors import NhtError
from nhtlib.datasets.arrays import Data, Grouped, stand_in
from nhtlib.datasets.cache import on_disk
from nhtlib.report.plots import WIDTH
from nhtlib.tasks.spec import ImageSpec, Spec
from nhtlib.training.results import Results

_COLUMNS, _ROWS = 10, 4
# The fields that change how a training image looks, or what it is called.
_LOOKS = ["edition", "image_size", "crop_padding", "flip", "rho", "border", "palette"]
_LOOKS += ["border_placement", "blank_images", "shuffle_labels", "target", "spurious"]
_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"


def draw_inputs(results: Results, real: bool) -> tuple[Figure, str, bool]:
    """A row for each way in which the runs' images differ; a caption; and if they are real.

    They are if asked and the data is on disk. Otherwise they are made from one generated picture.
    """
    from nhtlib.tasks.examples import examples

    varied = [name for name in _LOOKS if name in results.varied]
    runs = [results._stored[key] for key in results.runs["run"]]
    if not all(isinstance(run.spec, ImageSpec) for run in runs):
        raise NhtError("`inputs` shows images, and these runs have none.")
    by_row: dict[str, Spec] = {}
    for run in runs:
        row = "\n".join(f"{name}\n{label(run.spec.fields[name]):.12}" for name in varied)
        by_row.setdefault(row, run.spec)
    rows = list(by_row.items())[:_ROWS]
    sources = {spec.source for _, spec in rows if spec.source}
    found = {source: on_disk(runs[0].project, source) if real else None for source in sources}
    real = all(data is not None for data in found.values())

    figure = Figure(figsize=(WIDTH, height := 0.65 + 0.82 * len(rows)))
    grid = figure.add_gridspec(len(rows), _COLUMNS + 1, wspace=0.06, hspace=0.06)
    grid.update(left=0.005, right=0.995, bottom=0.3 / height, top=1 - 0.34 / height)
    picture = _picture()
    for number, (row, spec) in enumerate(rows):
        assert spec.source
        data = found[spec.source] if real else None
        images, kinds = examples(spec, data or _made_of(picture, spec), _COLUMNS)
        cells = [
            (image, _title(spec, kind, real)) for image, kind in zip(images, kinds, strict=True)
        ]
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


def _title(spec: Spec, kind: int, real: bool) -> str:
    if spec.task == "cifar":
        named = real and spec.fields["edition"] != "stand-in"
        return _CLASSES.split()[kind] if named else f"class {kind}"
    if not real:
        return ""
    if spec.task == "folder":
        return f"row {kind + 1}"
    first, second = divmod(kind, 2)
    if spec.task == "waterbirds":
        return f"{('land', 'water')[first]}bird\non {('land', 'water')[second]}"
    signs = [(first, spec.fields["target"]), (second, spec.fields["spurious"])]
    return "\n".join(f"{'' if has else 'not '}{name:.10}" for has, name in signs)


def _made_of(picture: Image.Image, spec: Spec) -> Data:
    """The stand-in data set, with `picture` as each of its images."""
    assert spec.source
    data, side = stand_in(spec.task, 4), spec.source.size
    pixels = np.asarray(picture.resize((side, side), Image.Resampling.BICUBIC))
    if isinstance(data, Grouped):
        return data._replace(images=np.repeat(pixels[None], len(data.images), axis=0))
    images = np.repeat(pixels[None], len(data.train.images), axis=0)
    return data._replace(train=data.train._replace(images=images))


def _picture() -> Image.Image:
    """A boat at sea. It is lopsided, so that a flip shows."""
    picture = Image.new("RGB", (256, 256), "#a8d4f0")
    draw = ImageDraw.Draw(picture)
    draw.ellipse((186, 34, 230, 78), "#f7d046")
    draw.rectangle((0, 176, 256, 256), "#2b6a99")
    draw.polygon([(116, 36), (116, 156), (44, 156)], "#fbfbf6")
    draw.polygon([(126, 70), (126, 156), (176, 156)], "#c8442f")
    draw.rectangle((118, 32, 123, 166), "#3a2a1c")
    draw.polygon([(36, 164), (206, 164), (176, 200), (60, 200)], "#6b4423")
    return picture
