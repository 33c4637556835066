"""Batches, borders and metrics against known answers."""

import numpy as np
import pytest
import torch
from helpers import CIFAR, IMAGES, MODULAR, finish, trainer
from torch.nn import functional as F
from torchvision.transforms import functional as vision

from nhtlib.datasets.arrays import stream
from nhtlib.tasks.base import logit_scale
from nhtlib.tasks.cifar import CifarTask, border_colours, refit_accuracy
from nhtlib.tasks.modular import fourier_power


@pytest.mark.parametrize("placement", ["after_crop", "before_crop"])
@pytest.mark.parametrize("size", [16, 32])
def test_a_batch_is_what_torchvision_makes_image_by_image(placement, size):
    options = {"image_size": size, "border": 3, "crop_padding": 4, "border_placement": placement}
    task = trainer(CIFAR | options | {"batch_size": 64}).task
    draws = torch.from_numpy(task.draw(0)[0])
    batch, labels = task.batch(draws)
    assert batch.is_contiguous(memory_format=torch.channels_last)

    def paint(image, colour):
        fill = task.palette[colour].view(3, 1, 1)
        image[:, :3] = image[:, -3:] = image[:, :, :3] = image[:, :, -3:] = fill

    for ours, label, (index, top, left, flip, colour) in zip(batch, labels, draws.T, strict=True):
        pixels = IMAGES.train.images[index].reshape(size, 32 // size, size, 32 // size, 3)
        image = torch.tensor(pixels.mean((1, 3))).float().permute(2, 0, 1)
        if placement == "before_crop":
            paint(image, colour)
        image = vision.crop(vision.pad(image, 4), int(top), int(left), size, size)
        image = vision.hflip(image) if flip else image
        if placement == "after_crop":
            paint(image, colour)
        torch.testing.assert_close(ours, vision.normalize(image, CifarTask.MEAN, CifarTask.STD))
        assert label == IMAGES.train.labels[index]


@pytest.mark.parametrize("rho", [0, 0.5, 0.95, 1])
def test_a_border_is_right_with_probability_rho_and_else_any_other(rho):
    shares = np.bincount(border_colours(np.full(200_000, 3), rho, stream("test")), minlength=10)
    expected = np.where(np.arange(10) == 3, rho, (1 - rho) / 9)
    np.testing.assert_allclose(shares / 200_000, expected, atol=0.004 if 0 < rho < 1 else 0.002)


@pytest.mark.parametrize(("draw", "kept"), [("once", True), ("each_epoch", False)])
def test_an_epoch_shows_every_image_and_keeps_or_redraws_its_colour(draw, kept):
    task = trainer(CIFAR | {"colour_draw": draw, "rho": 0.5, "batch_size": 300}).task
    first, second = (
        dict(zip(d[:, 0].flat, d[:, 4].flat, strict=True)) for d in map(task.draw, [0, 1])
    )
    assert sorted(first) == list(range(2000))
    assert (first == second) == kept


def test_the_four_test_sets_on_a_model_that_reads_only_the_border():
    task = trainer(CIFAR | {"rho": 0.7}).task
    colours = (task.palette - task.mean) / task.std
    task.model.features = lambda x: -torch.cdist(x[:, :, 0, 0], colours)
    task.model.head = torch.nn.Identity()
    row = task.measure(final=True)
    assert (row["colored_acc"], row["shortcut_acc"], row["conflict_acc"]) == (1, 1, 0)
    assert row["clean_acc"] < 0.3
    assert row["train_acc"] == row["train_spurious_acc"] == pytest.approx(0.7, abs=0.1)
    assert (row["train_conflict_acc"], row["follows_border_acc"]) == (0, 1)


def test_conflicting_training_images_are_those_whose_border_misleads():
    task = trainer(CIFAR | {"rho": 0.9, "eval_size": 2000, "crop_padding": 0, "flip": False}).task
    x, y = task.batch(torch.from_numpy(np.hstack(task.draw(0))))  # a whole epoch
    misled = (x[:, :, 0, 0] != ((task.palette - task.mean) / task.std)[y]).any(1)
    with torch.no_grad():
        row, logits = task.measure(final=False), task.model(x[misled])
    assert 150 < misled.sum() < 250
    assert row["train_conflict_acc"] == (logits.argmax(1) == y[misled]).double().mean()
    assert row["train_conflict_loss"] == pytest.approx(
        F.cross_entropy(logits, y[misled]).item(), 1e-6
    )
    assert np.isnan(finish(trainer(CIFAR | {"rho": 1})).final["train_conflict_acc"])


def test_the_distance_is_from_the_initial_weights():
    start, end = trainer(CIFAR).model.conv2.weight, finish(trainer(CIFAR))
    moved = (end.model.conv2.weight - start).square().sum().item()
    assert (end.rows[0]["sq_distance"], end.final["sq_distance/conv2"]) == (0, pytest.approx(moved))


def test_evaluations_fall_on_the_papers_epochs():
    task = trainer(CIFAR | {"steps": 200 * 196, "evaluations": 40}).task
    assert sorted(task.eval_steps) == [196 * epoch for epoch in [1, *range(5, 201, 5)]]


def test_modular_batches_come_from_a_random_half_of_all_pairs():
    task = trainer(MODULAR).task
    assert sorted(task.pairs.tolist()) == [[a, b] for a in range(11) for b in range(11)]
    pairs, labels = task.batch(torch.from_numpy(task.draw(0).reshape(1, -1)))
    assert labels.tolist() == [(a + b) % 11 for a, b in pairs.tolist()]
    assert set(map(tuple, pairs.tolist())) == set(map(tuple, task.pairs[:60].tolist()))


def test_a_modular_run_stops_a_fixed_time_after_its_transition():
    run = finish(trainer(MODULAR | {"steps": 900, "stop_accuracy": 0.01, "stop_after": 40}))
    first = next(row["step"] for row in run.rows if row["val_acc"] >= 0.01)
    assert run.step == first + 40


@pytest.mark.parametrize(("p", "k", "power"), [(97, 30, 1), (12, 6, 2)])
def test_fourier_power_of_two_waves(p, k, power):
    angle = 2 * torch.pi * torch.arange(p).double() / p
    embedding = torch.stack([3 * (2 * angle).sin() + 7, (k * angle).cos()], dim=1)
    expected = np.zeros(p // 2)
    expected[[1, k - 1]] = np.array([9, power]) / (9 + power)
    np.testing.assert_allclose(fourier_power(embedding), expected, atol=1e-12)


def test_logit_scale_ignores_a_shift():
    assert logit_scale(torch.tensor([[3.0, -3.0], [103.0, 97.0]])) == 3


def test_a_refitted_head_finds_the_class_only_if_the_features_hold_it():
    torch.manual_seed(0)
    labels, noise = torch.arange(2000) % 10, torch.randn(2000, 10)
    for features, expected in [(noise, 0.1), (noise + 20 * torch.eye(10)[labels], 1)]:
        found = refit_accuracy(features[:1000], labels[:1000], features[1000:], labels[1000:])
        assert found == pytest.approx(expected, abs=0.03)
