"""Each rule passes on runs built to meet it, and fails on runs built to break it."""

import ast
import builtins
import dis
import inspect
import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, finished_runs
from rules import (
    CLAIMS,
    OF,
    judge_architectures,
    judge_celeba,
    judge_controls,
    judge_correlation,
    judge_layers,
    judge_modular,
    judge_phase,
    judge_scaling,
    judge_separation,
    judge_waterbirds,
    judge_weight_decay,
)

from nhtlib.analysis import Ruling, paper_values

held_out_delays = OF["modular_arithmetic"].held_out_delays
six_predictions = OF["separation"].six_predictions

NAN = math.nan


def verdict(ruling, paper_scale, stand_in):
    return replace(ruling.by, kind="trend").verdict(ruling, paper_scale, stand_in)


def amendment(ruling, paper_scale):
    return "{amended}. First rule: {first_verdict}".format(
        **ruling.by.amendment(ruling, paper_scale)
    )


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
    **{"v_init": 5000, "v_peak": 4500},
)
DECAY = runs(
    2,
    weight_decay=[0.001, 0.01, 0.05, 0.1, 0.3, 0.5, 1],
    norm_shape=["growing"] * 2 + ["peak-then-decay"] * 3 + ["decaying"] * 2,
    decay_percent=[0, 1, 5, 10, 21, 42, 64],
    v_first=[1] * 5 + [9] * 2,
    **{"v_peak": 9, "rebound_percent": 0},
    clean_acc=[0.58, 0.58, 0.6, 0.58, 0.55, 0.44, 0.26],
    t_clean_rise=[1000, 1100, 1200, 1100, 1000, 1100, 1200],
    relies_at_end=[0, 0, 0, 1, 0, 0, 0],
    **{"last_step": 9000, "train_acc": 1},
    **{"rho": 0.95, "t_fit": 100, "v_fit": 9000, "v_final": 6000, "accuracy_rise": 0.2},
)
RHO = runs(
    4,
    rho=[0.5, 0.8, 0.95, 1],
    clean_acc=[0.782, 0.748, 0.585, 0.102],
    shortcut_acc=[0.4, 0.7, 0.7, 1],
    relies_at_end=[0, 0, 0, 1],
    train_acc=1,
    norm_shape=["peak-then-decay"] * 3 + ["decaying"],
    **{"weight_decay": 0.1, "decay_percent": 9, "v_final": 1},
)
SCALING = runs(
    2,
    p=[50, 100, 200, 100, 100],
    lr=[1e-3, 1e-3, 1e-3, 5e-4, 2e-3],
    **{"weight_decay": 1, "width": 128, "t_fit": 900, "v_transition": 1000, "v_init": 1},
).eval("""
    run = index
    v_fit = 40 * p * 1.01 ** seed
    delay = log(v_fit / v_transition) / lr
    delay_bound = delay
""")
LAYERS = runs(
    4,
    **{"run": ["a"], "weight_decay": 0.1, "rho": 0.95, "head_t_peak": 60, "conv1_t_peak": 80},
    **{"head_decay_percent": 45, "conv1_decay_percent": 31, "slope": -1},
)
# Our best cell has half the paper's margin over chance, so the bands are halved too.
PLANE = runs(
    2,
    relies_at_end=0,
    weight_decay=[0.001, 0.01, 0.05, 0.1, 0.3, 0.5, 1] * 4,
    rho=np.repeat([0.5, 0.8, 0.95, 1], 7),
    clean_acc=np.repeat([0.441, 0.38, 0.25, 0.1], 7),
)
ARCH = runs(
    2,
    model=["simple_cnn", "resnet18_groupnorm", *["resnet18"] * 3, *["resnet18_batchnorm"] * 3],
    weight_decay=[0.1, 0.1, *[0.01, 0.1, 1] * 2],
    clean_acc=[0.616, 0.505, 0.6, 0.698, 0.495, 0.739, 0.781, 0.747],
    decay_percent=[20, 67, 4, 60, 90, 4, 66, 97],
    v_peak=[2222, *[43690] * 7],
    **{"rho": 0.95, "norm_shape": "peak-then-decay", "t_peak": 550, "steps": 2000},
)
COUNTS = dict.fromkeys(ARCH["model"], 11_173_962) | {"resnet18": 11_164_362}
BIRDS = runs(
    2,
    weight_decay=[0.0001, 0.001, 0.01, 0.1, 0.3, 1],
    v_final=[937, 930, 900, 800, 600, 276],
    decay_percent=[0, 0, 0, 0, 6.7, 56.3],
    test_worst_acc=[0.072, 0.08, 0.093, 0.082, 0.08, 0.08],
)
FACES = runs(
    2,
    weight_decay=[0.001, 0.1, 1],
    v_final=[20198, 2971, 546],
    norm_shape=["growing", "growing", "decaying"],
    test_acc=[0.909, 0.905, 0.902],
    test_worst_acc=[0.891, 0.88, 0.87],
    **{"sq_norm/head": [0.65, 2.21, 2.33], "sq_norm/conv1": 1, "falling_intervals": 4},
    **{
        "target": "Smiling",
        "spurious": "Blond_Hair",
        "v_peak": 9,
        "v_first": 9,
        "decay_percent": 0,
    },
)
# One sweep that meets all six predictions, and that serves for each domain.
SIX = runs(
    2,
    weight_decay=[0.01, 0.1, 0.5, 1, 5],
    v_final=[9, 7, 5, 3, 1],
    regime=["weak", *["intermediate"] * 3, "strong"],
    norm_shape=["growing", *["peak-then-decay"] * 3, "decaying"],
    delay=[NAN, 100, 20, 10, NAN],
    **{name: [0, 1, 1, 1, 0] for name in ("val_acc", "clean_acc", "test_worst_acc")},
    **{
        "head_decay_percent": 2,
        "conv1_decay_percent": 1,
        "token_decay_percent": 1,
        "separation": 1,
    },
)
SCORES = {"modular": 1, "cifar": 0.6, "celeba": -0.1, "waterbirds": 0}
DOMAINS = pd.concat(
    [SIX.assign(task=t, separation=s) for t, s in SCORES.items()], ignore_index=True
)
SAMPLES = runs(
    2, rho=[0.8, 0.95, 0.1, 0.1], train_fraction=[1, 1, 0.2, 0.05], clean_acc=[0.4, 0.3, 0.5, 0.4]
)
SCALES = runs(3, task="modular", init_scale=[0.5, 1, 2, 4], v_fit=[10, 100, 1000, 10000])
SCALES["delay"] = 500 * np.log(SCALES["v_fit"]) + SCALES["seed"]


def separation(frame):
    return judge_separation(six_predictions(dict(iter(frame.groupby("task")))))


def layer_curves(frame):
    step = np.arange(11)
    head = 20 + frame["slope"].iloc[0] * abs(step - 3)
    return pd.DataFrame({"run": "a", "step": step, "sq_norm/head": head, "sq_norm/conv1": 2})


def scaling(frame):
    frame = frame.assign(t_fit=frame["t_fit"].where(frame["status"] == "finished"))
    frame = frame.assign(delay_bound=frame["delay"].where(frame["t_fit"].notna()))
    return judge_scaling(frame, frame[frame["p"] == 100], frame[frame["lr"] == 1e-3])


JUDGES = {
    "scaling": (SCALING, scaling),
    "layers": (LAYERS, lambda frame: judge_layers(frame, layer_curves(frame))),
    "plane": (PLANE, lambda frame: judge_phase(frame, paper_scale=False)),
    "arch": (ARCH, lambda frame: judge_architectures(frame, COUNTS)),
    "faces": (FACES, lambda frame: judge_celeba(frame, 286_818)),
    "domains": (DOMAINS, separation),
    "samples": (SAMPLES, lambda frame: judge_controls(frame, SCALES)[:1]),
    "scales": (SCALES, lambda frame: judge_controls(SAMPLES, frame)[1:]),
    "birds": (BIRDS, judge_waterbirds),
    "modular": (MODULAR, judge_modular),
    "decay": (DECAY, lambda frame: judge_weight_decay(frame, RHO, 287_850)),
    "rho": (RHO, lambda frame: judge_correlation(frame, frame)),
}


def judge(sweep, where=None, **values):
    frame, rules = JUDGES[sweep]
    frame = frame.astype({name: float for name, v in values.items() if not isinstance(v, str)})
    if values:
        chosen = frame.eval(where)
        assert chosen.any()
        frame.loc[chosen, list(values)] = list(values.values())
    findings = rules(frame)
    answers = {finding.claim.partition(".")[2]: finding.holds for finding in findings}
    assert len(answers) == len(findings)
    return answers


def test_runs_that_behave_as_the_paper_says_pass_every_claim():
    found = {f.claim: f.holds for frame, rules in JUDGES.values() for f in rules(frame)}
    # Each of these has a file of its own.
    elsewhere = ("theory.", "practice.", "cue.", "margin.", "geometry.", "pretrained.")
    elsewhere += ("mechanism.", "unify.", "language.", "transfer.", "remedies.", "cifar.redrawn")
    elsewhere += ("growth.", "study.", "cifar.decay_adds", "control.resnet")
    assert found == {name: True for name in CLAIMS if not name.startswith(elsewhere)}


@pytest.mark.parametrize(
    ("kept", "judged"),
    [
        ("weight_decay == 0.1", {"peak_then_decay", "groupnorm_anomaly", "accuracy", "peak"}),
        ("model == 'resnet18_batchnorm'", {"batchnorm_decay"}),
        ("model != 'resnet18_groupnorm'", {"batchnorm_decay", "batchnorm_helps", "inverted_u"}),
    ],
)
def test_a_claim_on_architectures_waits_only_for_the_runs_that_its_rule_reads(kept, judged):
    answers = judge_architectures(ARCH.query(kept), COUNTS)[1:]
    assert {found.claim.removeprefix("arch.") for found in answers if found.holds} == judged
    assert all(found.holds or found.lacking for found in answers)


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
def test_a_table_joined_from_many_columns_is_judged_without_a_warning():
    frame, rules = JUDGES["arch"]
    extra = [pd.Series(0.0, frame.index, name=f"extra_{number}") for number in range(120)]
    assert {found.holds for found in rules(pd.concat([frame, *extra], axis=1))} == {True}


def test_a_second_value_of_another_setting_is_judged_apart():
    narrow = MODULAR.assign(width=96, delay=3 * MODULAR["delay"], fields="weight_decay width seed")
    both = pd.concat(
        [narrow, MODULAR.assign(width=128, fields=narrow["fields"])], ignore_index=True
    )
    assert judge_modular(both.drop(columns="fields"))[3].holds is False  # which pooling would give
    assert {finding.holds for finding in judge_modular(both)} == {True}
    both.loc[both["width"] == 96, "t_transition"] = 1000
    grokking = judge_modular(both)[0]
    assert grokking.holds is None
    assert re.match("At width = 96 it fails: .* At width = 128 it holds: ", grokking.ours)

    pooled = six_predictions(
        {task: both.assign(**SIX.iloc[0].drop(both, errors="ignore")) for task in SCORES}
    )
    assert {f.ours for f in judge_separation(pooled)} == {
        "needs sweeps of λ alone, not of width too"
    }


def test_runs_at_another_setting_are_never_judged_or_dropped_silently():
    for found in judge_weight_decay(DECAY.assign(rho=0.8), RHO, 287_850)[1:]:
        assert (found.holds, found.ours) == (None, "needs ρ = 0.95, and these runs have ρ = 0.8")
    mixed = pd.concat(
        [DECAY, DECAY.assign(rho=0.8, clean_acc=0), DECAY[:1].assign(status="diverged")]
    )
    for found in judge_weight_decay(mixed, RHO, 287_850)[1:]:
        assert found.holds
        assert found.ours.endswith("; leaves out 1 that diverged; leaves out 14 with ρ = 0.8")
    assert "operation = subtract" in judge_modular(MODULAR.assign(operation="subtract"))[0].ours


@pytest.mark.parametrize(("middle", "first"), [(0.6, "reproduced"), (0.56, "not reproduced")])
def test_a_difference_inside_the_seeds_spread_is_inconclusive(middle, first):
    """Every seed alone gives the same answer, by 2 points. Between seeds there are 4."""
    steady = DECAY.assign(
        clean_acc=np.where(DECAY["weight_decay"].between(0.05, 0.3), middle, 0.58)
    )
    noisy = steady.assign(clean_acc=steady["clean_acc"] + 0.04 * steady["seed"])

    def best_decay(frame, repeats=None):
        found = judge_weight_decay(frame, RHO, 287_850, repeats)[3]
        assert amendment(found, False).endswith(f"standard error. First rule: {first}")
        return verdict(found, False, False), found.ours

    assert best_decay(steady)[0] == first
    assert best_decay(noisy)[0] == "inconclusive"
    assert best_decay(noisy)[1].endswith("0.7 standard errors")  # 2 / sqrt(2² + 2²)
    one = steady[steady["seed"] == 0]
    assert best_decay(one)[1].endswith("no known spread")
    assert best_decay(one, noisy.assign(run=noisy.index))[0] == "inconclusive"
    assert best_decay(one, steady.assign(run=steady.index))[0] == first


def test_a_trend_that_a_reduced_run_cannot_test_needs_the_papers_scale():
    found = {f.claim: f for frame, rules in JUDGES.values() for f in rules(frame)}
    unfair = {n for n, f in found.items() if verdict(f, False, False) != "reproduced"}
    assert unfair == {
        *("arch.peak_then_decay", "arch.batchnorm_helps", "arch.groupnorm_anomaly"),
        *("arch.inverted_u", "celeba.three_regimes", "celeba.group_order", "celeba.layer_ratio"),
        *("waterbirds.decay_onset", "separation.order"),
        *("layer.head_first", "layer.head_more", "layer.ratio_falls"),
    }
    assert {verdict(found[name], True, False) for name in unfair} == {"reproduced"}
    assert amendment(found["layer.head_more"], False).endswith("First rule: reproduced")
    assert "no fair test" not in amendment(found["layer.head_more"], True)


@pytest.mark.parametrize(
    ("sweep", "name", "change", "words"),
    [
        ("modular", "modular.norm_gap", {"v_init": 1}, "highest at initialisation"),
        ("birds", "waterbirds.no_group_gain", {"test_worst_acc": 0.6}, "near its floor"),
    ],
)
def test_a_caveat_comes_from_the_runs(sweep, name, change, words):
    frame, rules = JUDGES[sweep]
    usual, changed = (
        {f.claim: f.caveat for f in rules(x)} for x in (frame, frame.assign(**change))
    )
    assert words in usual[name]
    assert words not in changed[name]


def test_a_pass_with_no_event_or_one_that_the_controls_share_is_inconclusive():
    shared = CLAIMS["cifar.seed_shape"](RHO, RHO.assign(norm_shape="peak-then-decay"))
    assert "has the same shape in 4 of 4" in shared.caveat
    for found in (shared, CLAIMS["cifar.delay_law_fails"](DECAY.assign(relies_at_end=1))):
        assert (found.holds, found.first) == (None, True)


@pytest.mark.parametrize(("fall", "holds"), [(45, True), (0, False)])
def test_one_seed_weighs_the_same_for_and_against(fall, holds):
    found = CLAIMS["layer.head_more"](LAYERS[:1].assign(head_decay_percent=fall))
    assert (found.holds, found.first) == (holds, None)


@pytest.mark.parametrize(("peak", "holds"), [(2100, True), (1000, False)])
def test_redrawn_borders_must_be_nearer_on_three_of_the_four_values(peak, holds):
    both = runs(1, colour_draw=["once", "each_epoch"], clean_acc=[0.54, 0.57], v_peak=[1900, peak])
    both = both.assign(head_decay_percent=[0, 30], conv1_decay_percent=0)
    assert CLAIMS["cifar.redrawn_borders"](both).holds is holds


@pytest.mark.parametrize(
    ("name", "column", "value", "holds", "by_margin"),
    [
        ("weak_accuracy", "clean_acc", 0.58, True, False),  # the paper has 58 to 69%
        ("weak_accuracy", "clean_acc", 0.546, True, True),
        ("weak_accuracy", "clean_acc", 0.74, True, True),
        ("weak_accuracy", "clean_acc", 0.52, False, False),
        ("weak_norm", "v_final", 6111, True, False),  # 5,000 to 14,000
        ("weak_norm", "v_final", 4000, True, True),
        ("strong_decay", "decay_percent", 35, True, True),  # 42 to 64%
        ("middle_decay", "decay_percent", 21.6, True, False),  # one value, and no range
        ("middle_decay", "decay_percent", 13.5, True, True),
    ],
)
def test_a_value_that_passes_only_by_its_margin_says_so(name, column, value, holds, by_margin):
    found = CLAIMS[f"cifar.{name}"](DECAY.assign(**{column: value}))
    assert (found.holds, "only by the rule's margin" in found.caveat) == (holds, by_margin)
    assert found.ours.startswith("near") == by_margin


def test_the_papers_values_are_read_from_its_own_figures():
    assert paper_values("celeba.accuracy").tolist() == [90.9, 90.5, 90.2, 89.1, 88, 87]
    assert paper_values("modular.contraction").tolist() == [0.97]  # and not the 2 of R2
    assert paper_values("cifar.delay_law_fails").tolist() == [-0.43]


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
        ("modular", "weight_decay == 5", {"status": "diverged"}, "three_regimes", None),
        ("decay", "weight_decay >= 0.5", {"status": "diverged"}, "three_regimes", None),
        ("modular", "seed >= 0", {"frequencies_final": 21}, "fourier", False),
        ("modular", "seed == 1", {"frequencies_final": 21}, "fourier", None),
        ("decay", "weight_decay == 1", {"decay_percent": 4}, "three_regimes", False),
        ("modular", "weight_decay == 1", {"regime": "cannot tell"}, "three_regimes", True),
        ("decay", "weight_decay == 1", {"decay_percent": 2}, "decay_monotone", False),
        ("decay", "weight_decay == 0.01", {"clean_acc": 0.69}, "best_decay", False),
        ("decay", "weight_decay == 0.01 and seed == 0", {"clean_acc": 0.61}, "best_decay", None),
        ("decay", "weight_decay > 0.05", {"t_clean_rise": NAN}, "delay_law_fails", None),
        ("decay", "weight_decay == 0.1", {"v_final": 0.5}, "norm_gap", False),
        ("decay", "seed >= 0", {"train_acc": 0.95}, "norm_gap", None),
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
        ("rho", "seed == 3", {"status": "diverged"}, "seed_shape", True),
        ("rho", "seed == 3", {"clean_acc": 0.7}, "seed_spread", False),
        ("scaling", "p == 100", {"delay": 1400}, "delay_vs_lr", False),
        ("scaling", "p == 100", {"delay": NAN}, "delay_vs_lr", None),
        ("scaling", "lr == 1e-3", {"delay": 1390}, "delay_vs_log_ratio", False),
        ("scaling", "lr == 1e-3", {"v_fit": 4000}, "memorising_norm", False),
        ("modular", "weight_decay == 0.1", {"frequencies_final": 40}, "fourier", True),
        ("samples", "rho == 0.95", {"clean_acc": 0.36}, "sample_size", False),
        ("samples", "rho == 0.8", {"status": "diverged"}, "sample_size", None),
        ("scales", "init_scale == 4", {"delay": 1500}, "initial_scale", False),
        ("scales", "init_scale == 4", {"delay": NAN}, "initial_scale", None),
        ("layers", "seed == 0", {"head_t_peak": 80}, "head_first", True),
        ("layers", "seed <= 1", {"head_t_peak": 80}, "head_first", False),
        ("layers", "seed <= 1", {"head_decay_percent": 30}, "head_more", False),
        ("layers", "seed >= 0", {"slope": 1}, "ratio_falls", False),
        ("layers", "seed >= 0", {"conv1_decay_percent": 20}, "decay_values", False),
        ("plane", "rho == 1", {"clean_acc": 0.13}, "regions", False),
        ("plane", "rho == 0.8", {"clean_acc": 0.3}, "regions", False),
        ("plane", "rho == 0.95", {"clean_acc": 0.3}, "regions", False),
        ("arch", "model == 'simple_cnn'", {"norm_shape": "growing"}, "peak_then_decay", False),
        ("arch", "clean_acc == 0.495", {"clean_acc": 0.75}, "batchnorm_helps", False),
        ("arch", "clean_acc == 0.505", {"clean_acc": 0.62}, "groupnorm_anomaly", False),
        ("arch", "clean_acc == 0.505", {"decay_percent": 50}, "groupnorm_anomaly", False),
        ("arch", "clean_acc == 0.739", {"clean_acc": 0.79}, "inverted_u", False),
        ("arch", "clean_acc == 0.616", {"clean_acc": 0.56}, "accuracy", False),
        ("arch", "clean_acc == 0.747", {"decay_percent": 86}, "batchnorm_decay", False),
        ("arch", "model == 'simple_cnn'", {"v_peak": 1400}, "peak", False),
        ("arch", "model != 'simple_cnn'", {"t_peak": 800}, "peak", False),
        ("birds", "weight_decay == 1", {"v_final": 1000}, "norm_order", False),
        ("birds", "weight_decay == 0.1", {"decay_percent": 5}, "decay_onset", False),
        ("birds", "weight_decay == 0.3", {"decay_percent": 4}, "decay_onset", False),
        ("birds", "weight_decay == 0.1", {"test_worst_acc": 0.13}, "no_group_gain", False),
        ("birds", "weight_decay == 0.1", {"test_worst_acc": 0.02}, "worst_group", False),
        ("faces", "weight_decay == 1", {"v_final": 3000}, "norm_order", False),
        ("faces", "weight_decay == 1", {"v_peak": 10}, "three_regimes", False),
        ("faces", "weight_decay == 0.1", {"falling_intervals": 0}, "three_regimes", False),
        ("faces", "weight_decay == 1", {"test_worst_acc": 0.88}, "group_order", False),
        ("faces", "weight_decay == 1", {"sq_norm/conv1": 2}, "layer_ratio", False),
        ("faces", "weight_decay == 1", {"test_acc": 0.88}, "accuracy", False),
        ("faces", "weight_decay == 1", {"v_final": 300}, "norms", False),
        ("faces", "seed >= 0", {"target": "Male"}, "norms", None),
        ("domains", "task == 'celeba'", {"separation": 0.7}, "order", False),
        ("domains", "task == 'modular'", {"v_final": 1}, "predicts", False),
    ],
)
def test_a_rule_notices_its_own_failure(sweep, where, values, claim, holds):
    assert judge(sweep, where, **values)[claim] is holds


def test_a_delay_that_follows_the_law_or_a_wrong_count_contradicts_the_paper():
    delay = (100 + 10 * DECAY["seed"]) / DECAY["weight_decay"]
    findings = judge_weight_decay(DECAY.assign(t_clean_rise=100 + delay), RHO, 287_851)
    failed = {finding.claim for finding in findings if not finding.holds}
    assert failed == {"cifar.delay_law_fails", "cifar.parameters"}
    assert not judge_celeba(FACES, 286_819)[0].holds
    assert not judge_architectures(ARCH, COUNTS | {"resnet18": 11_173_962})[0].holds


@pytest.mark.parametrize("task", ["modular", "cifar"])
@pytest.mark.parametrize(
    ("broken", "change"),
    [
        ("P1", {"v_final": 1}),
        ("P2", {"regime": "weak", "norm_shape": "growing"}),
        ("P3", {"val_acc": 1, "clean_acc": 1}),
        ("P4", {"head_decay_percent": 1}),
        ("P5", {"separation": 0.4}),
        ("P6", {"delay": [NAN, 100, 90, 10, NAN] * 2}),
    ],
)
def test_each_of_the_six_predictions_can_fail_alone(task, broken, change):
    row = six_predictions({task: SIX.assign(**change)}).loc[task]
    assert (row[broken], row["confirmed"]) == (False, 5)


def test_a_forecast_never_sees_its_own_settings_outcome():
    changed = SCALING.copy()
    changed.loc[SCALING["p"] == 200, ["delay", "v_transition"]] = 1e6
    before, after = (held_out_delays(f).query("p == 200") for f in (SCALING, changed))
    np.testing.assert_allclose(before["with_ratio"], before["delay"])
    np.testing.assert_array_equal(*(f[["plain", "with_ratio"]] for f in (before, after)))


@pytest.mark.parametrize("sweep", JUDGES)
def test_runs_that_all_diverged_settle_nothing(sweep):
    found = judge(sweep, "seed >= 0", status="diverged")
    assert {holds for claim, holds in found.items() if claim != "parameters"} == {None}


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
    about = replace(CLAIMS["modular.grokking"], kind=kind)
    assert about.verdict(Ruling(holds, ""), paper_scale, stand_in) == word


def test_every_claim_in_the_ledger_is_a_tagged_cell_of_a_notebook():
    assert set(pd.read_csv(ROOT / "reports/claims.csv")["id"]) == set(CLAIMS)


@pytest.mark.parametrize("section", OF)
def test_the_cells_of_rules_define_every_name_that_their_rules_use(section):
    """Or a rule would work in its own notebook, and fail where it is loaded by its tag."""

    def used(code):
        yield from (step.argval for step in dis.Bytecode(code) if step.opname == "LOAD_GLOBAL")
        for inner in filter(inspect.iscode, code.co_consts):
            yield from used(inner)

    defined = vars(OF[section])
    functions = [getattr(each, "rule", each) for each in defined.values()]
    own = [f for f in functions if inspect.isfunction(f) and f.__module__ == defined["__name__"]]
    assert {name for f in own for name in used(f.__code__)} <= {*defined, *dir(builtins)}


@pytest.mark.parametrize(("gain", "holds"), [(0.02, True), (0.1, None), (0.2, False)])
def test_decay_adds_little_if_the_whole_interval_is_under_ten_points(gain, holds):
    runs = finished_runs(range(3), weight_decay=[0.001, 0.1]).rename_axis("run").reset_index()
    late = 0.3 + 0.01 * runs["seed"] + gain * runs["weight_decay"].eq(0.1)
    curves = pd.concat(runs.assign(conflict_acc=x) for x in (1 - late, *[late] * 4))
    found = CLAIMS["cifar.decay_adds_little"](runs, curves)
    assert found.holds is holds
    # Student's t for 4 degrees of freedom is 2.776, and the standard error is √(2/3) points.
    assert found.ours.endswith(f"{100 * gain - 2.267:+.1f} to {100 * gain + 2.267:+.1f} points")
    few = CLAIMS["cifar.decay_adds_little"](runs.query("seed < 2 or weight_decay == 0.1"), curves)
    assert few.holds is None
    assert few.ours.endswith("the rule needs three seeds of each, and has 3 and 2")


@pytest.mark.parametrize(
    ("peak", "fall", "holds"), [(114, 59, True), (116, 50, False), (100, 39, False)]
)
def test_resnet_has_the_same_norm_with_no_shortcut(peak, fall, holds):
    runs = finished_runs([0], rho=[0.1, 0.95]).assign(v_peak=[peak, 100], decay_percent=[fall, 50])
    rule = CLAIMS["control.resnet_without_shortcut"]
    assert rule(runs).holds is holds
    assert rule.verdict(rule(runs), paper_scale=False, stand_in=False) == "needs paper scale"


THRESHOLDS = [(c.id, name) for c in CLAIMS.values() for name in c.rule.__kwdefaults__ or ()]


@pytest.mark.parametrize(("name", "threshold"), THRESHOLDS)
def test_a_changed_threshold_changes_its_rules_words(name, threshold, monkeypatch):
    claim = CLAIMS[name]
    before, defaults = claim.row()["rule"], claim.rule.__kwdefaults__
    monkeypatch.setitem(defaults, threshold, 3 * defaults[threshold])
    assert claim.row()["rule"] != before
    assert "{" not in before
    code = ast.parse(claim.row()["code"])
    assert threshold in {node.id for node in ast.walk(code) if isinstance(node, ast.Name)}


def test_a_changed_threshold_changes_the_verdict_and_its_row_alike(monkeypatch):
    for name, threshold, value, words in [
        ("cifar.decay_monotone", "least", 1.1, "Spearman >= 1.1"),
        ("cifar.three_regimes", "least_fall", 50, "counts from 50%"),
    ]:
        assert CLAIMS[name](DECAY).holds
        monkeypatch.setitem(CLAIMS[name].rule.__kwdefaults__, threshold, value)
        assert CLAIMS[name](DECAY).holds is False
        assert words in CLAIMS[name].row()["rule"]


def test_a_run_that_cannot_tell_leaves_no_figure_undefined():
    unsure = MODULAR[4:5].assign(regime="cannot tell", t_fit=9000)
    found = judge_modular(pd.concat([MODULAR, unsure], ignore_index=True))
    assert "leaves out the runs with “cannot tell” (1)" in found[4].ours
    assert [each.ours for each in found if "nan" in each.ours] == []
