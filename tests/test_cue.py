"""The faint cue's task, and the rules in its notebook."""

import itertools
import math
import runpy

import pandas as pd
import pytest
import torch
from helpers import ROOT, tagged
from torch import nn

from nhtlib.core.measures import squared_norms

TASK = runpy.run_path(str(ROOT / "notebooks/tasks/cue.py"))
RULES = vars(tagged("14_faint_cue"))
NEVER = math.nan


def problem(**fields):
    torch.manual_seed(0)
    return TASK["faint_cue"](**fields)


def test_the_structures_have_their_truth_tables():
    rows = list(itertools.product([0, 1], repeat=11))
    bits = torch.tensor(rows)
    assert TASK["parity"](bits).tolist() == [a ^ b ^ c for a, b, c, *_ in rows]
    assert TASK["multiplexer"](bits).tolist() == [d[int(f"{c}{b}{a}", 2)] for a, b, c, *d in rows]


@pytest.mark.parametrize("structure", ["parity", "multiplexer"])
def test_each_side_run_has_one_feature_and_the_same_inputs(structure):
    both = problem(structure=structure, amplitude=0.25)
    for (x, y), cue in zip([both.train, *both.tests.values()], [0.25, 0.25, -0.25], strict=True):
        assert torch.equal(x[:, -1], cue * (2.0 * y - 1))
        assert torch.equal(TASK[structure]((x[:, :-1] > 0).long()), y)
    x, y = problem(structure=structure, amplitude=0).train
    assert not x[:, -1].any()
    assert torch.equal(x[:, :-1], both.train[0][:, :-1])
    x, y = problem(structure=structure, amplitude=0.25, cue_only=True).train
    assert torch.equal(x[:, -1], 0.25 * (2.0 * y - 1))
    assert (y == both.train[1]).float().mean() == pytest.approx(0.5, abs=0.04)


def test_the_network_is_a_plain_one_whose_norm_splits_exactly():
    torch.manual_seed(0)
    ours = TASK["Network"]()
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Linear(31, 64), nn.ReLU(), nn.Linear(64, 1))
    x = torch.randn(9, 31)
    assert torch.equal(ours(x), plain(x))
    norms = squared_norms(ours.named_parameters())
    assert norms["sq_norm"] == pytest.approx(squared_norms(plain.named_parameters())["sq_norm"])
    assert norms["sq_norm/cue"] == pytest.approx(plain[0].weight[:, -1].square().sum().item())


def runs(**columns):
    """Three seeds, whose delays differ a little, of runs that fit through the cue at step 100."""
    usual = {"optimizer": "sgd", "structure": "parity", "amplitude": 0.1, "status": "finished"}
    usual |= {"steps": 9000, "t_fit": 100, "relies_at_fit": 1, "relies_at_end": 0}
    table = pd.DataFrame(usual | columns).merge(pd.Series([0, 1, 2], name="seed"), "cross")
    table["delay"] *= 1.01 ** table["seed"]
    return table.assign(t_transition=100 + table["delay"], delay_bound=table["delay"].fillna(8900))


SCAN = {"amplitude": [0.05, 0.1, 0.15, 0.2], "norm_ratio": [2, 1.5, 1.05, 0.5]}
TENFOLD = {"weight_decay": [0.1, 0.3, 1], "lr": [0.1, 0.3, 1]}


@pytest.mark.parametrize(
    ("rule", "columns", "holds"),
    [
        ("delayed_transition", SCAN | {"delay": [50, 200, NEVER, NEVER]}, True),
        ("delayed_transition", SCAN | {"delay": [50, 199, NEVER, NEVER]}, False),
        ("delayed_transition", SCAN | {"delay": [NEVER] * 4, "norm_ratio": 0.5}, None),
        ("delay_vs_gap", SCAN | {"delay": [900, 200, 50, NEVER]}, True),
        ("delay_vs_gap", SCAN | {"delay": [50, 200, 900, NEVER]}, False),
        ("delay_vs_gap", SCAN | {"delay": [50, NEVER, NEVER, NEVER]}, None),
        *(
            case
            for rule in ("delay_vs_decay", "delay_vs_lr")
            for case in [
                (rule, TENFOLD | {"delay": [3000, 1000, 300]}, True),
                (rule, TENFOLD | {"delay": [3000, 2500, 2000]}, False),
                (rule, TENFOLD | {"delay": [3000, 400, 300]}, None),
                (rule, {name: [0.2, 0.3, 1] for name in TENFOLD} | {"delay": [15, 10, 3]}, None),
            ]
        ),
    ],
)
def test_each_rule_can_fall_either_way(rule, columns, holds):
    assert RULES[rule](runs(**columns)).holds is holds


@pytest.mark.parametrize(
    ("delays", "at_fit", "at_end", "holds", "first"),
    [
        ([50, 200, NEVER, NEVER], 1, [0, 0, 1, 1], True, True),
        ([50, NEVER, NEVER, NEVER], 1, [0, 1, 1, 1], False, False),
        ([NEVER] * 4, 1, 1, None, None),
        ([NEVER, 200, 9, NEVER], [0, 1, 1, 1], [0, 0, 0, 1], True, True),
        ([NEVER, 200, 9, NEVER], [0, 1, 1, 1], [1, 0, 0, 1], False, True),  # onto a costly cue
    ],
)
def test_the_hierarchy_counts_each_run_by_where_it_ends(delays, at_fit, at_end, holds, first):
    table = runs(**SCAN, delay=delays, relies_at_fit=at_fit, relies_at_end=at_end)
    found = RULES["hierarchy_predicts"](table)
    assert (found.holds, found.first) == (holds, first)


def test_one_optimiser_that_fails_is_enough():
    good, bad = (runs(**SCAN, delay=[50, delay, NEVER, NEVER]) for delay in (200, 60))
    found = RULES["delayed_transition"](pd.concat([good, bad.assign(optimizer="adamw")]))
    assert found.holds is False
    assert found.ours.startswith("With SGD it holds")


@pytest.mark.parametrize(
    ("amplitudes", "delays", "holds"),
    [
        ([0.05, 0.1, 0.2], [NEVER, NEVER, 50], True),  # nothing is claimed where no seed left
        ([0.05, 0.1], [50, NEVER], False),
        ([0.1], [NEVER], None),
    ],
)
def test_decay_is_needed_wherever_every_seed_leaves(amplitudes, delays, holds):
    decayed = runs(**SCAN, delay=[50, 200, NEVER, NEVER])
    assert RULES["decay_needed"](decayed, runs(amplitude=amplitudes, delay=delays)).holds is holds
