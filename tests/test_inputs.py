"""The figure of what a network sees."""

import numpy as np
import pytest
from helpers import CIFAR, GROUPS, IMAGES, MODULAR, trainer

from nhtlib import NhtError
from nhtlib.datasets.arrays import groups, stand_in
from nhtlib.datasets.editions import Source
from nhtlib.report.inputs import _on_disk, draw_inputs
from nhtlib.tasks.spec import make_spec
from nhtlib.training import train

STILL = {"crop_padding": 0, "flip": False}


def test_each_class_is_shown_with_its_border_round_one_of_its_images():
    spec = make_spec(CIFAR | STILL | {"rho": 1})
    images, classes = trainer(spec.fields).task.examples(IMAGES.train.labels, 10)
    assert classes.tolist() == list(range(10))
    assert [bytes(image[0, 3]).hex() for image in images] == spec.palette.split()
    small = IMAGES.train.images[:, ::4, ::4]  # its blocks are 8 pixels wide, so this is their mean
    for image, kind in zip(images, classes, strict=True):
        own = small[IMAGES.train.labels == kind]
        assert (own[:, 1:-1, 1:-1] == image[1:-1, 1:-1]).all(axis=(1, 2, 3)).any()


def test_each_group_is_shown_by_its_own_training_images():
    data = stand_in("waterbirds", 8)
    task = trainer(GROUPS | STILL).task
    images, kinds = task.examples(task.group, 10)
    assert kinds.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    rows = [np.flatnonzero((data.images == image).all(axis=(1, 2, 3)))[0] for image in images]
    assert groups(data.attributes, "waterbirds", ["y", "place"])[rows].tolist() == kinds.tolist()
    assert not data.split[rows].any()


def test_a_report_gets_the_generated_picture_even_with_the_data_on_disk(project):
    results = train(CIFAR | {"rho": [0.5, 1]}, "smoke")
    shown = {}
    for asked in (True, False):
        figure, caption, real = draw_inputs(results, asked)
        assert real == asked == ("generated picture" not in caption)
        shown[real] = [axes.images[0].get_array() for axes in figure.axes if axes.images]
    assert len(shown[True]) == len(shown[False]) == 20
    sky = list(bytes.fromhex("a8d4f0"))
    assert all((image == sky).all(axis=2).any() for image in shown[False])
    assert not any((image == sky).all(axis=2).any() for image in shown[True])
    with pytest.raises(NhtError, match="these runs have none"):
        draw_inputs(train(MODULAR, "smoke"), True)


def test_looking_for_examples_downloads_nothing(project, monkeypatch):
    monkeypatch.setattr("nhtlib.datasets.cache.downloads", lambda *_: pytest.fail("downloaded"))
    assert not _on_disk(project, Source("cifar", "official"))
