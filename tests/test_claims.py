"""Each rule passes on runs built to meet it, and fails on runs built to break it."""

import math

import numpy as np
import pandas as pd
import pytest

from nhtlib.analysis import (
    Finding,
    judge_correlation,
    judge_modular,
    judge_weight_decay,
    over_seeds,
    summarise,
)
from nhtlib.analysis._findings import verdict

NAN = math.nan


def runs(seeds, **columns):
    one = pd.DataFrame(columns).assign(status="finished")
    return pd.concat([one.assign(seed=seed) for seed in range(seeds)], ignore_index=True)


MODULAR = runs(
    2,
    weight_decay=[0.001, 0.1, 0.5, 1, 5],
    regime=["weak", "intermediate", "intermediate", "intermediate", "strong"],
    t_fit=[900, 900, 900, 900, NAN],
    t_transition=[NAN, 10900, 2900, 1900, NAN],
    delay=[NAN, 10000, 2000, 1000, NAN],
    delay_bound=[19100, 10000, 2000, 1000, NAN],
    **{"last_step": 20000, "v_fit": 4000, "v_transition": 1000, "contraction_r2": 0.99},
    **{"contraction_multiple": 1.4, "frequencies_fit": 40, "frequencies_final": 20},
)
DECAY = runs(
    2,
    weight_decay=[0.001, 0.01, 0.05, 0.1, 0.3, 0.5, 1],
    norm_shape=["growing"] * 2 + ["peak-then-decay"] * 3 + ["decaying"] * 2,
    decay_percent=[0, 1, 5, 10, 21, 42, 64],
    clean_acc=[0.58, 0.58, 0.6, 0.58, 0.55, 0.44, 0.26],
    delay=[900, 1000, 1100, 1000, 900, 1000, 1100],
    delay_bound=[900, 1000, 1100, 1000, 900, 1000, 1100],
    **{"rho": 0.95, "t_fit": 100, "v_fit": 9000, "v_final": 6000, "accuracy_rise": 0.2},
)
RHO = runs(
    4,
    rho=[0.5, 0.8, 0.95, 1],
    clean_acc=[0.782, 0.748, 0.585, 0.102],
    shortcut_acc=[0.4, 0.7, 0.7, 1],
    **{"weight_decay": 0.1, "norm_shape": "peak-then-decay", "decay_percent": 9, "v_final": 1},
)
JUDGES = {
    "modular": (MODULAR, judge_modular),
    "decay": (DECAY, lambda frame: judge_weight_decay(frame, RHO, 287_850)),
    "rho": (RHO, lambda frame: judge_correlation(frame, frame)),
}


def judge(sweep, where=None, **values):
    frame, rules = JUDGES[sweep]
    frame = frame.astype({name: float for name, v in values.items() if not isinstance(v, str)})
    for name, value in values.items():
        frame.loc[frame.eval(where), name] = value
    return {finding.claim: finding.holds for finding in rules(frame)}


@pytest.mark.parametrize("sweep", JUDGES)
def test_runs_that_behave_as_the_paper_says_pass(sweep):
    assert set(judge(sweep).values()) == {True}


@pytest.mark.parametrize(
    ("sweep", "where", "values", "claim", "holds"),
    [
        ("modular", "seed == 1", {"t_transition": 1300}, "grokking", False),
        ("modular", "seed == 1", {"t_transition": NAN}, "grokking", None),
        ("modular", "weight_decay == 0.1", {"v_fit": 900}, "norm_gap", False),
        ("modular", "seed >= 0", {"contraction_multiple": 0.9}, "contraction", False),
        ("modular", "seed >= 0", {"contraction_r2": 0.96}, "contraction", False),
        ("modular", "weight_decay == 0.5", {"delay": 6000}, "delay_vs_decay", False),
        ("modular", "weight_decay == 0.1", {"delay": NAN}, "delay_vs_decay", None),
        ("modular", "weight_decay == 5", {"regime": "weak"}, "three_regimes", False),
        ("modular", "seed >= 0", {"frequencies_final": 21}, "fourier", False),
        ("modular", "seed == 1", {"frequencies_final": 21}, "fourier", None),
        ("decay", "weight_decay == 1", {"norm_shape": "growing"}, "three_regimes", False),
        ("decay", "weight_decay == 1", {"decay_percent": 2}, "decay_monotone", False),
        ("decay", "weight_decay == 0.01", {"clean_acc": 0.69}, "best_decay", False),
        ("decay", "weight_decay == 0.01 and seed == 0", {"clean_acc": 0.61}, "best_decay", None),
        ("decay", "weight_decay > 0.05", {"delay": NAN}, "delay_law_fails", None),
        ("decay", "weight_decay == 0.1", {"v_fit": 5000}, "norm_gap", False),
        ("decay", "seed >= 0", {"accuracy_rise": 0.04}, "norm_gap", None),
        ("decay", "weight_decay == 0.01", {"clean_acc": 0.75}, "weak_accuracy", False),
        ("decay", "weight_decay == 0.3", {"clean_acc": 0.49}, "middle_accuracy", False),
        ("decay", "weight_decay == 1", {"clean_acc": 0.2}, "strong_accuracy", False),
        ("decay", "weight_decay == 0.01", {"v_final": 3000}, "weak_norm", False),
        ("decay", "weight_decay == 0.3", {"decay_percent": 11}, "middle_decay", False),
        ("decay", "weight_decay == 1", {"decay_percent": 75}, "strong_decay", False),
        ("rho", "rho == 0.8", {"clean_acc": 0.782}, "rho_monotone", False),
        ("rho", "rho == 1", {"clean_acc": 0.16}, "perfect_shortcut", False),
        ("rho", "rho == 1", {"shortcut_acc": 0.9}, "perfect_shortcut", False),
        ("rho", "rho == 0.5", {"clean_acc": 0.72}, "rho_accuracy", False),
        ("rho", "rho == 0.5", {"shortcut_acc": 0.7}, "rho_reliance", False),
        ("rho", "seed == 3", {"norm_shape": "growing"}, "seed_shape", False),
        ("rho", "seed == 3", {"status": "diverged"}, "seed_shape", None),
        ("rho", "seed == 3", {"clean_acc": 0.7}, "seed_spread", False),
    ],
)
def test_a_rule_notices_its_own_failure(sweep, where, values, claim, holds):
    area = "modular" if sweep == "modular" else "cifar"
    assert judge(sweep, where, **values)[f"{area}.{claim}"] is holds


def test_a_delay_that_follows_the_law_or_a_wrong_count_contradicts_the_paper():
    delay = (100 + 10 * DECAY["seed"]) / DECAY["weight_decay"]
    findings = judge_weight_decay(DECAY.assign(delay=delay, delay_bound=delay), RHO, 287_851)
    failed = {finding.claim for finding in findings if not finding.holds}
    assert failed == {"cifar.delay_law_fails", "cifar.parameters"}


@pytest.mark.parametrize("sweep", JUDGES)
def test_runs_that_all_diverged_settle_nothing(sweep):
    found = judge(sweep, "seed >= 0", status="diverged")
    assert {holds for claim, holds in found.items() if claim != "cifar.parameters"} == {None}


@pytest.mark.parametrize(
    ("holds", "kind", "paper_scale", "stand_in", "word"),
    [
        (True, "trend", False, False, "reproduced"),
        (False, "trend", False, False, "not reproduced"),
        (None, "trend", True, False, "inconclusive"),
        (True, "value", False, False, "needs paper scale"),
        (False, "value", True, False, "not reproduced"),
        (True, "trend", True, True, "not run"),
        (True, "exact", False, True, "reproduced"),
    ],
)
def test_a_verdict_respects_the_scale(holds, kind, paper_scale, stand_in, word):
    assert verdict(Finding("claim", holds, ""), kind, paper_scale, stand_in) == word


@pytest.mark.parametrize(("rho", "transition"), [(0.8, 600), (0.1, NAN)])
def test_an_image_run_is_summarised_on_the_summed_rate(rho, transition):
    step = np.arange(0, 1001, 100)
    summed = np.sin(step / 1000)
    curves = pd.DataFrame(
        {"run": "a", "step": step, "summed_lr": summed, "sq_norm": 90 * np.exp(-3 * summed) + 10}
        | {"train_acc": np.where(step >= 200, 0.795, 0.79), "train_spurious_acc": 0.8}
        | {"clean_acc": np.where(step >= 600, 0.5, 0.2)}
    )
    spec = runs(1, run=["a"], task="cifar", rho=rho, border=4, weight_decay=1.5)
    found = summarise(spec, curves).iloc[0]
    expected = {"t_fit": 200, "t_transition": transition, "t_peak": 100, "contraction_multiple": 2}
    assert dict(found[list(expected)]) == pytest.approx(expected, nan_ok=True)


def test_a_table_shows_the_spread_and_how_many_seeds_have_a_value():
    frame = pd.DataFrame({"x": 1, "a": [0.1, 0.3, NAN], "b": NAN, "c": ["u", "v", "u"]})
    (row,) = over_seeds(frame, ["x"], {"a": ".0%", "b": ".0f", "c": ""}).to_dict("records")
    assert row == {"x": 1, "seeds": 3, "a": "20% ± 14 (2 of 3)", "b": "none", "c": "u (2), v (1)"}
