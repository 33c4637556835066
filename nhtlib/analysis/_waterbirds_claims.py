"""The rules of the `waterbirds.*` claims in data/claims.csv."""

import pandas as pd

from nhtlib.analysis._findings import Finding
from nhtlib.analysis._fits import spearman
from nhtlib.analysis._rules import finished_at, listed, span
from nhtlib.analysis._shape import SMALLEST_DECAY_PERCENT

_DECAYS = [0.0001, 0.001, 0.01, 0.1, 0.3, 1]
_CLAIMS = [f"waterbirds.{n}" for n in ("norm_order", "decay_onset", "no_group_gain", "worst_group")]


def judge_waterbirds(runs: pd.DataFrame) -> list[Finding]:
    """Judge a lambda sweep, given as `summarise` returns it."""
    columns = ["v_final", "decay_percent", "test_worst_acc"]
    means = finished_at(runs).groupby("weight_decay")[columns].mean()
    if not set(_DECAYS) <= set(means.index):
        return [Finding(claim, None, f"needs λ = {listed(_DECAYS, 'g')}") for claim in _CLAIMS]
    norm, decay, worst = (means[column] for column in columns)
    rank, decays = spearman(norm.index, norm), decay >= SMALLEST_DECAY_PERCENT
    gain = 100 * (worst.iloc[1:].max() - worst.iloc[0])
    rules = [
        (rank <= -0.9, f"Spearman {rank:.2f}; from {norm.iloc[0]:,.0f} to {norm.iloc[-1]:,.0f}"),
        (
            not decays[decays.index <= 0.1].any() and decays[decays.index >= 0.3].all(),
            f"{listed(decay, '.1f')}% at λ = {listed(decay.index, 'g')}",
        ),
        (gain <= 5, f"the best other λ differs from the weakest by {gain:+.1f} points"),
        (worst.between(0.022, 0.143).all(), span(worst, ".1%")),
    ]
    return [Finding(claim, *rule) for claim, rule in zip(_CLAIMS, rules, strict=True)]
