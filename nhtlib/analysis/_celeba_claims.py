"""The rules of the `celeba.*` claims in data/claims.csv."""

import numpy as np
import pandas as pd

from nhtlib.analysis._findings import Finding
from nhtlib.analysis._rules import Rule, finished_at, listed, on_means, within

_DECAYS = [0.001, 0.1, 1.0]


def judge_celeba(runs: pd.DataFrame, parameters: int) -> list[Finding]:
    """Judge a lambda sweep, as `summarise` returns it, and the paper-size model's count."""
    runs = finished_at(runs, target="Smiling", spurious="Blond_Hair")
    runs = runs.assign(
        growing=runs["norm_shape"] == "growing",
        rises=runs["v_peak"] / runs["v_first"],
        ratio=runs["sq_norm/head"] / runs["sq_norm/conv1"],
    )
    needs = f"Smiling against Blond_Hair at λ = {listed(_DECAYS, 'g')}"
    return [
        Finding("celeba.parameters", parameters == 286_818, f"{parameters:,}"),
        *on_means(runs, pd.Index(_DECAYS, name="weight_decay"), needs, _TRENDS, _VALUES),
    ]


def _moves(column: str, sign: int, form: str) -> Rule:
    return lambda means: (all(sign * np.diff(means[column]) > 0), listed(means[column], form))


def _three_regimes(means: pd.DataFrame) -> tuple[bool, str]:
    weak, middle, strong = (row for _, row in means.iterrows())
    ours = (
        f"decay of {weak['decay_percent']:.1f}% at λ = 0.001; {middle['falling_intervals']:g} "
        f"falling intervals at 0.1; a peak of {strong['rises']:.2f} times the first value at 1"
    )
    return weak["growing"] == 1 and middle["falling_intervals"] > 0 and strong["rises"] <= 1, ours


def _accuracy(means: pd.DataFrame) -> tuple[bool, str]:
    ours = means[["test_acc", "test_worst_acc"]].T.to_numpy()
    paper = [[0.909, 0.905, 0.902], [0.891, 0.880, 0.870]]
    return within(ours, paper, 0.02), "; ".join(listed(row, ".1%") for row in ours)


def _norms(means: pd.DataFrame) -> tuple[bool, str]:
    factors = means["v_final"] / [20198, 2971, 546]
    return factors.between(1 / 1.5, 1.5).all(), listed(means["v_final"], ".0f")


_TRENDS: dict[str, Rule] = {
    "celeba.norm_order": _moves("v_final", -1, ".0f"),
    "celeba.three_regimes": _three_regimes,
    "celeba.group_order": _moves("test_worst_acc", -1, ".1%"),
    "celeba.layer_ratio": _moves("ratio", 1, ".2f"),
}
_VALUES: dict[str, Rule] = {"celeba.accuracy": _accuracy, "celeba.norms": _norms}
