"""Standard errors and margins, against SciPy and by hand."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nhtlib.analysis import Ruling, rank_interval
from nhtlib.analysis.uncertainty import above, jackknife, seed_means
from shared_rules import falling, ranked

SAMPLES = st.lists(st.integers(0, 1000), min_size=2, max_size=6, unique=True)


def table(**settings):
    rows = [(float(x[1:]), seed, y) for x, ys in settings.items() for seed, y in enumerate(ys)]
    return pd.DataFrame(rows, columns=["x", "seed", "y"]).assign(run=lambda t: t.index)


@given(SAMPLES, SAMPLES)
def test_a_margin_is_welchs_t(first, second):
    found = seed_means(table(x1=first, x2=second), "y", "x")
    welch = stats.ttest_ind(first, second, equal_var=False).statistic
    assert falling(found) == pytest.approx(welch, abs=1e-9)
    assert above(found.iloc[0], 7, by=2) == pytest.approx(stats.ttest_1samp(first, 9).statistic)


@given(SAMPLES)
def test_the_jackknife_of_a_mean_is_its_standard_error(values):
    found = jackknife(table(x1=values), lambda some: some["y"].mean())
    assert found.tolist() == pytest.approx([np.mean(values), stats.sem(values)])


def test_one_seed_borrows_the_spread_of_the_nearest_setting_that_has_several():
    runs = table(x1=[0, 1, 2], x2=[5], x3=[5], x4=[5], x100=[0, 4, 8])
    assert seed_means(runs, "y", "x")["error"].tolist() == pytest.approx(
        [3**-0.5, 1, 4, 4, 4 / 3**0.5]
    )
    alone = table(x2=[5], x3=[5])
    assert seed_means(alone, "y", "x")["error"].isna().all()
    borrowed = seed_means(alone, "y", "x", repeats=table(x1=[0, 3, 6]))
    assert borrowed.to_numpy().tolist() == [[5, 3], [5, 3]]


def test_a_rank_correlation_is_as_sure_as_the_pairs_that_decide_it():
    def margin(values):
        return ranked(pd.DataFrame({"mean": values, "error": 0.5**0.5}), 0.9)

    # Of five means one neighbouring pair may swap, which gives 0.9, but not two.
    assert margin([0, 1, 10, 20, 23]) == pytest.approx(3)
    assert margin([1, 0, 10, 23, 20]) == pytest.approx(-1)
    assert ranked(pd.DataFrame({"mean": [23, 20, 10, 1, 0], "error": 0.5**0.5}), -0.9) == margin(
        [0, 1, 10, 20, 23]
    )


@pytest.mark.parametrize(
    ("holds", "margin", "settled"),
    [
        *[(True, 2.01, True), (True, 2, None), (False, -1.9, None), (False, -3, False)],
        *[(True, math.nan, None), (True, math.inf, True), (False, None, False)],
    ],
)
def test_a_difference_must_exceed_twice_its_standard_error(holds, margin, settled):
    found = Ruling(holds, "", margin).settled()
    assert (found.holds, found.first) == (settled, holds)


def test_parts_fail_together_if_one_that_counts_does():
    parts = {"A": Ruling(True, "x"), "B": Ruling(False, "y"), "C": Ruling(False, "z", -1)}
    answers = [Ruling.all_of(parts, names).holds for names in ("A", "AB", "AC", "ABC", "")]
    assert answers == [True, False, None, False, None]
    assert Ruling.all_of(parts).ours.startswith("A it holds: x. B it fails: y. C it cannot be told")


def test_a_rank_interval_by_hand():
    # tanh(atanh(0.8) ± 1.96 sqrt((1 + 0.32) / 2))
    found = rank_interval([1, 2, 3, 4, 5], [2, 1, 3, 5, 4])
    assert found == pytest.approx((0.8, -0.4571, 0.9908), abs=1e-4)
