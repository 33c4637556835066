"""The simulations against closed forms and PyTorch, and the rules that judge them."""

from itertools import islice

import numpy as np
import pytest
import torch
from helpers import tagged
from rules import judge_theory
from scipy import optimize

from nhtlib import NhtError

theory = tagged("01_theory", "simulations")


@pytest.mark.parametrize(
    ("name", "optimiser", "options"),
    [
        ("sgd", torch.optim.SGD, {}),
        ("momentum", torch.optim.SGD, {"momentum": 0.9}),
        ("adam", torch.optim.Adam, {}),
        ("adamw", torch.optim.AdamW, {}),
    ],
)
def test_each_optimiser_is_pytorchs_at_twice_the_decay(name, optimiser, options):
    theta = torch.tensor([1.0, -2.0], dtype=torch.float64)
    (ours,) = islice(theory.descend(np.sin, theta.numpy().copy(), 0.01, 0.3, name), 49, 50)
    plain = optimiser([theta], lr=0.01, weight_decay=0.6, **options)
    for _ in range(50):
        theta.grad = theta.sin()
        plain.step()
    np.testing.assert_allclose(ours, theta, rtol=1e-10)


def test_the_linear_model_has_the_norms_and_curvature_that_it_claims():
    model = theory.Linear(np.array([3.0]))
    assert model.error(model.shortcut) == pytest.approx(0, abs=1e-15)
    np.testing.assert_allclose(model.structured[0], np.linalg.lstsq(model.inputs, [0.1])[0])
    assert np.log((model.shortcut**2).sum() / (model.structured**2).sum()) == pytest.approx(3)
    hessian = [model.gradient(model.structured + step)[0] for step in np.eye(2)]
    np.testing.assert_allclose(np.linalg.eigvalsh(hessian), [0, theory.CURVATURE], atol=1e-9)


def test_contraction_follows_its_closed_form():
    found = theory.contraction(0.02, 0.1, 0.3, 1500)
    kept = (1 - 2 * 0.02 * 0.1) ** 2
    floor = 0.02**2 * 0.3 / (1 - kept)
    expected = floor + (1 - floor) * kept ** found["step"]
    assert (abs(found["mean"] - expected) <= 4 * found["error"] + 1e-12).all()
    assert (found["error"] < 0.02 * found["mean"]).all()
    np.testing.assert_allclose(found["bound"][1:], 0.998 * found["bound"][:-1] + 0.02**2 * 0.3)


def test_the_transition_step_follows_its_closed_form():
    runs = theory.escapes([0.001, 0.002], [0.5, 4], [2, 9], 10_000)
    # In units of V_st: the part of the weights that fits settles, and the rest only decays.
    settled = (theory.CURVATURE / (theory.CURVATURE + 2 * runs["weight_decay"])) ** 2
    rate = -2 * np.log1p(-2 * runs["lr"] * runs["weight_decay"])
    expected = np.ceil(np.log(np.expm1(runs["log_ratio"]) / (2 - settled)) / rate)
    np.testing.assert_array_equal(runs["t_transition"], expected)


def test_a_run_fits_only_below_the_decay_at_which_the_ridge_bias_passes_the_tolerance():
    edge = theory.CURVATURE * theory.TOLERANCE / (1 - theory.TOLERANCE) / 2
    runs = theory.escapes([0.001], [0.99 * edge, 1.01 * edge], [4], 2000, start=0.9)
    assert runs["t_fit"].notna().tolist() == [True, False]


def test_layers_follow_their_closed_form():
    shares = np.array([0.2, 0.8])
    last = theory.layers(shares, 0.002, 0.4, 6, 1000).tail(2)
    model = theory.Linear(np.array([6.0]), tuple(shares))
    theta = model.structured * theory.CURVATURE / (theory.CURVATURE + 0.8)
    theta += (model.shortcut - model.structured) * (1 - 0.002 * 0.8) ** 1000
    np.testing.assert_allclose(last["sq_norm"], (theta.reshape(2, 2) ** 2).sum(1))
    signal = (model.shortcut * model.inputs).reshape(2, 2).sum(1)
    np.testing.assert_allclose(signal / signal.sum(), shares)


def test_the_counterexample_stops_where_the_pull_meets_the_slope():
    rest = optimize.brentq(lambda x: 0.02 * x - np.sin(np.pi * x) / np.pi, 2.6, 3)
    last = theory.counterexample(0.01, 0.01, 20).iloc[-1]
    assert (last["theta"], last["predicted"]) == pytest.approx((rest, 20), rel=1e-5)
    assert round(rest, 2) == 2.94


def test_a_bad_value_is_named():
    with pytest.raises(NhtError, match=r"'weight_decay' is \[0\]"):
        theory.escapes([0.1], [0], [1], 10)


@pytest.fixture(scope="module")
def tables():
    sgd = theory.escapes([0.001], [0.4, 4], [4], 5000)
    return {
        "noisy": theory.contraction(0.02, 0.1, 0.1, 2000),
        "delays": theory.escapes([0.0002, 0.002], [0.5, 5], [2, 20], 60_000),
        "optimisers": sgd.drop(columns="optimiser").merge(
            theory.escapes([1e-3], [1], [1], 1, theory.OPTIMISERS)["optimiser"], how="cross"
        ),
        "regimes": theory.escapes([0.001], [0.2, 3, 30], [4], 1000, start=0.9),
        "layered": theory.layers([0.3, 0.7], 0.002, 1, 6, 2000),
        "trapped": theory.counterexample(0.1, 0.1, 20),  # strong enough to cross the hill
    }


@pytest.mark.parametrize(
    ("table", "change", "claim", "holds"),
    [
        ("noisy", "bound = bound / 5", "contraction", False),
        ("noisy", "floor = floor / 5", "noise_floor", False),
        ("delays", "delay = delay * lr ** 0.2", "delay_law", False),
        ("delays", "log_ratio = log_ratio + 1", "delay_law", None),
        ("optimisers", "delay = 100", "lower_bound", False),
        ("regimes", "weight_decay = 1 / weight_decay", "three_regimes", False),
        ("layered", "share = 1 - share", "layer_order", False),
        ("trapped", "escaped = False", "sufficiency", False),
    ],
)
def test_a_rule_notices_its_own_failure(tables, table, change, claim, holds):
    before, after = (
        {finding.claim: finding.holds for finding in judge_theory(**given)}[f"theory.{claim}"]
        for given in (tables, tables | {table: tables[table].eval(change)})
    )
    assert before is (None if claim == "sufficiency" else True)
    assert after is holds


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nosie": 1}, "unknown parameter 'nosie'. Did you mean 'noise'"),
        ({"lr": 1e39}, "'lr' is 1e.39: it must hold one number"),
        ({"lr": [0.1]}, "it must hold one number"),
        ({"steps": 2.5}, "one whole number"),
        ({"noise": "0.1"}, "'noise' is '0.1'"),
        ({"lr": 20}, "must be below 1"),
    ],
)
def test_a_mistake_in_a_simulations_parameters_is_named(change, message):
    with pytest.raises(NhtError, match=message):
        theory.contraction(**{"lr": 0.02, "weight_decay": 0.1, "noise": 0.1, "steps": 5} | change)


def test_one_number_does_for_a_list_and_a_missing_one_is_named():
    assert theory.escapes(0.002, 4, 2, 2e3).equals(theory.escapes([0.002], [4], [2], 2000))
    with pytest.raises(NhtError, match="'patience' is missing"):
        theory.counterexample(lr=0.01, weight_decay=0.01)
