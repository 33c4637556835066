"""What counts as leaving a shortcut: on curves made by hand, and on the published controls."""

import math

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st

from nhtlib.analysis import summarise
from nhtlib.analysis.events import leaving_step
from nhtlib.training import train

NEVER = math.nan
OWN = {"task": "mine.py:task"}


def summary(spec, **columns):
    """A run that is evaluated at steps 0 to 50, and fits at step 20."""
    curves = pd.DataFrame({"run": 0, "step": range(0, 51, 10), "summed_lr": range(6)} | columns)
    curves = curves.assign(sq_norm=1.0, train_acc=columns.get("train_acc", [0.5, 0.9, 1, 1, 1, 1]))
    run = {"run": 0, "status": "finished", "weight_decay": 1} | spec
    return summarise(pd.DataFrame([run]), curves).iloc[0]


@pytest.mark.parametrize(
    ("conflict", "transition", "regime", "waited"),
    [
        ([0.5, 0.1, 0.1, 0.1, 0.4, 0.4], 40, "intermediate", 20),  # exactly half is enough
        ([0.5, 0.1, 0.1, 0.7, 0.1, 0.7], 50, "intermediate", 30),  # only the last exit counts
        ([0.5, 0.1, 0.1, 0.7, 0.7, 0.3], NEVER, "weak", 30),  # it went back
        ([0.5, 0.5, 0.7, 0.1, 0.7, 0.7], NEVER, "nothing to leave", NEVER),
        ([0.5, 0.5, 0.6, 0.3, 0.1, 0.07], NEVER, "moves onto the cue", NEVER),
    ],
)
def test_a_run_leaves_when_it_stops_relying_for_good(conflict, transition, regime, waited):
    groups = {"test_acc/0": 0.8, "test_acc/1": conflict, "test_acc/2": NEVER}
    # At rho = 0.5, half of a test set drawn as in training conflicts.
    mixed = {"task": "cifar", "colored_test": "as_in_training", "rho": 0.5}
    borders = {"conflict_acc": conflict, "clean_acc": 0.5}
    for found in (
        summary(OWN, conflict_acc=conflict, val_acc=0.8),
        summary({"task": "cifar"}, colored_acc=0.8, **borders),
        summary(mixed, colored_acc=(0.8 - 1e-9 + np.array(conflict)) / 2, **borders),
        summary({"task": "celeba"}, test_worst_acc=conflict, **groups),
    ):
        assert found["regime"] == regime
        events = found[["t_transition", "delay_bound"]].tolist()
        assert events == pytest.approx([transition, waited], nan_ok=True)


@pytest.mark.parametrize(
    ("train", "regime", "events"),
    [
        ([0.5, 0.95, 0.96, 0.98, 1, 1], "intermediate", [10, 30]),  # the cue is right on 95%
        ([0.5, 0.6, 0.85, 0.9, 0.93, 0.94], "intermediate", [20, 30]),  # on 80%, with no 99% fit
        ([0.5, 0.95, 0.96, 0.7, 0.6, 0.5], "strong", [NEVER, NEVER]),  # a collapse is no transition
    ],
)
def test_a_users_task_fits_through_a_cue_that_is_sometimes_wrong(train, regime, events):
    conflict = [0.5, 0.26, 0.3, 0.5, 0.65, 0.7]
    found = summary(OWN, train_acc=train, val_acc=train, conflict_acc=conflict)
    assert found["regime"] == regime
    assert found[["t_fit", "t_transition"]].tolist() == pytest.approx(events, nan_ok=True)


def test_a_users_images_are_judged_on_validation_groups_alone():
    groups = {"val_acc/0": 1, "val_acc/1": [0, 0, 0, 1, 1, 1], "test_acc/0": 1, "test_acc/1": 0}
    assert summary({"task": "folder"}, val_worst_acc=0, **groups)["t_transition"] == 30


def test_a_task_with_no_cue_has_to_generalise():
    found = summary(OWN, val_acc=[0, 0, 0.1, 0.9, 0.99, 0.5])
    assert found["t_transition"] == 40
    assert math.isnan(found["relies_at_fit"])


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.integers(0, 8))
def test_the_leaving_step_is_the_first_with_no_reliance_from_it_on(relies, fit):
    free = [step for step in range(len(relies)) if not any(relies[step:])]
    expected = free[0] if free and any(relies[fit : fit + 1]) else NEVER
    assert leaving_step(range(len(relies)), relies, fit) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("control", "regime", "rises"),
    [
        ({"blank_images": True}, "weak", True),
        ({"rho": 0.1}, "nothing to leave", True),
        ({"rho": 1}, "weak", False),
        ({"rho": 0.95}, "weak", True),
    ],
)
def test_no_published_control_has_a_transition(control, regime, rises, monkeypatch):
    monkeypatch.chdir(ROOT)
    found = train({"task": "cifar"} | control, "cpu")
    runs = summarise(found.runs, found.curves)
    assert runs["regime"].tolist() == [regime] * 3
    assert runs["t_transition"].isna().all()
    assert runs["t_clean_rise"].notna().any() == rises  # which is why that is no transition
