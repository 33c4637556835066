"""The controls and interventions that a run spec can ask for."""

import io

import numpy as np
import pytest
import torch
from helpers import CIFAR, IMAGES, MODULAR, advance, exactly, finish, trainer

from nhtlib.tasks.loop import learning_rate
from nhtlib.tasks.spec import make_spec

# It fits after a few evaluations, and has as many still to come.
FITS = CIFAR | {
    "rho": 0.3,
    "batch_size": 50,
    "steps": 60,
    "evaluations": 12,
    "lr": 0.01,
    "width": 8,
}
FITS |= {"weight_decay": 1.0, "schedule": "constant", "crop_padding": 0}


@pytest.fixture(scope="module")
def plain():
    rows = finish(trainer(FITS)).rows
    fitted = [row["train_acc"] >= 0.99 * row["train_spurious_acc"] for row in rows]
    fit = fitted.index(True)
    assert 1 < fit < len(rows) - 3
    return rows, fit


def at_the_fit(intervention, plain, **fields):
    rows, fit = plain
    running = trainer(FITS | {"intervention": intervention} | fields)
    while len(running.rows) <= fit:
        advance(running)
    assert repr(running.rows) == repr(rows[: fit + 1])  # nothing happens before it
    return running


def sq_norm(running):
    return sum(p.double().square().sum().item() for p in running.model.parameters())


def test_a_share_of_the_images_keeps_their_labels_and_depends_on_the_seed():
    whole = {x.tobytes(): y for x, y in zip(IMAGES.train.images, IMAGES.train.labels, strict=True)}
    shares = []
    for seed in (0, 1):
        kept = trainer(FITS | {"train_fraction": 0.2, "seed": seed}).task.data.train
        shares.append({x.tobytes(): y for x, y in zip(kept.images, kept.labels, strict=True)})
        assert len(shares[-1]) == len(whole) / 5
        assert shares[-1].items() <= whole.items()
    assert shares[0] != shares[1]


def test_a_held_norm_stays_while_the_weights_move(plain):
    running = at_the_fit("hold_norm", plain)
    held, head = sq_norm(running), running.model.head.weight.clone()
    later = finish(running).rows[plain[1] :]
    assert [row["sq_norm"] for row in later] == pytest.approx([held] * len(later), rel=1e-5)
    assert (running.model.head.weight - head).abs().max() > 0.01


def test_shrinking_happens_once_and_scales_v_by_the_share_asked(plain):
    running = at_the_fit("shrink", plain, shrink_to=0.3)
    before = running.rows[-1]["sq_norm"]
    assert sq_norm(running) == pytest.approx(0.3 * before, rel=1e-5)
    assert finish(running).final["sq_norm"] > 0.2 * before


def test_the_step_after_decay_stops_lacks_exactly_the_decay(plain):
    stopped, going = at_the_fit("stop_decay", plain), at_the_fit("none", plain)
    before = going.model.head.weight.clone()
    advance(stopped), advance(going)
    gap = stopped.model.head.weight - going.model.head.weight
    torch.testing.assert_close(gap, FITS["lr"] * FITS["weight_decay"] * before, atol=1e-6, rtol=0)


@pytest.mark.parametrize("intervention", ["hold_norm", "stop_decay", "shrink"])
def test_an_intervention_survives_a_resume_at_the_fit(intervention, plain):
    first, second = at_the_fit(intervention, plain), trainer(FITS | {"intervention": intervention})
    torch.save(first.state_dict(), saved := io.BytesIO())
    second.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    assert exactly(finish(second)) == exactly(finish(first))


def test_the_mean_of_the_cosine_is_constant_and_has_its_sum():
    cosine, mean = (
        [learning_rate(make_spec(FITS | {"schedule": name}), step) for step in range(60)]
        for name in ("cosine", "cosine_mean")
    )
    assert len(set(mean)) == 1
    assert sum(mean) == pytest.approx(sum(cosine), rel=1e-12)


def test_shuffling_leaves_the_border_and_the_test_labels_right():
    task = trainer(CIFAR | {"shuffle_labels": True, "rho": 1}).task
    draws = task.draw(0)[0]
    labels = task.batch(torch.from_numpy(draws))[1].numpy()
    assert np.array_equal(draws[4], labels)
    assert np.mean(labels == IMAGES.train.labels[draws[0]]) < 0.2
    assert np.array_equal(task.data.test.labels, IMAGES.test.labels)

    task = trainer(MODULAR | {"shuffle_labels": True}).task
    right = (task.labels == task.pairs.sum(1) % MODULAR["p"]).numpy()
    assert right[: task.train_size].mean() < 0.3
    assert right[task.train_size :].all()


def test_blank_images_differ_in_their_border_alone():
    task = trainer(CIFAR | {"blank_images": True, "crop_padding": 0}).task
    images = task.batch(torch.from_numpy(task.draw(0)[0]))[0]
    assert len(images[:, :, 1:-1, 1:-1].unique(dim=0)) == 1
    assert len(images.unique(dim=0)) == 10


def test_a_control_enters_the_key_only_when_it_is_used():
    def identity(**fields):
        return make_spec(CIFAR | fields).identity()

    assert identity(intervention="none", shuffle_labels=False, shrink_to=0.1) == identity()
    assert not identity().keys() & {"intervention", "shuffle_labels", "blank_images", "shrink_to"}
    assert identity(intervention="shrink", shrink_to=0.1) != identity(intervention="shrink")
    assert make_spec(identity(intervention="shrink", shrink_to=0.1)).shrink_to == 0.1
