"""The rules of the `layer.*` claims in data/claims.csv."""

import pandas as pd

from nhtlib.analysis._findings import Finding
from nhtlib.analysis._fits import spearman
from nhtlib.analysis._rules import finished_at, span, within

_CLAIMS = ("layer.head_first", "layer.head_more", "layer.ratio_falls", "layer.decay_values")


def judge_layers(runs: pd.DataFrame, curves: pd.DataFrame) -> list[Finding]:
    """Judge the seeds of the run at lambda = 0.1 and rho = 0.95, as `summarise` returns them."""
    runs = finished_at(runs, weight_decay=0.1, rho=0.95)
    if runs["seed"].nunique() < 4:
        return [Finding(claim, None, "needs 4 seeds at λ = 0.1, ρ = 0.95") for claim in _CLAIMS]

    def most(claim: str, holds: pd.Series, detail: str) -> Finding:
        return Finding(claim, holds.mean() >= 0.75, f"in {holds.sum()} of {len(holds)}: {detail}")

    head, conv1 = runs["head_decay_percent"], runs["conv1_decay_percent"]
    decays = f"{head.mean():.1f}% for the head and {conv1.mean():.1f}% for conv1"
    peaks = (
        f"the head peaks at step {span(runs['head_t_peak'], ',.0f')}, "
        f"and conv1 at {span(runs['conv1_t_peak'], ',.0f')}"
    )
    late = curves[curves["run"].isin(runs["run"])].query("step >= 0.3 * step.max()")
    ratio = (late["sq_norm/head"] / late["sq_norm/conv1"]).groupby(late["step"]).mean()
    rank = spearman(ratio.index, ratio)
    trend = f"Spearman {rank:.2f}; the ratio goes from {ratio.iloc[0]:.2f} to {ratio.iloc[-1]:.2f}"
    return [
        most(_CLAIMS[0], runs["head_t_peak"] < runs["conv1_t_peak"], peaks),
        most(_CLAIMS[1], head > conv1, f"mean decay of {decays}"),
        Finding(_CLAIMS[2], rank <= -0.9, trend),
        Finding(_CLAIMS[3], within([head.mean(), conv1.mean()], [45, 31], 10), decays),
    ]
