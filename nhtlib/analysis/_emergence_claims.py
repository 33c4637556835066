"""The rules of the `emergence.*` claims in data/claims.csv."""

import math

import numpy as np
import pandas as pd

from nhtlib.analysis._findings import Finding
from nhtlib.analysis._fits import spearman
from nhtlib.analysis._rules import finished_at, if_seeds_agree, listed


def judge_emergence(runs: pd.DataFrame) -> list[Finding]:
    """Judge a scan of width against lambda on modular addition, as `summarise` returns it."""
    runs = finished_at(runs)
    return [
        if_seeds_agree(_gap_shrinks, runs),
        if_seeds_agree(_threshold_shifts, runs),
        _peak_precedes(runs),
        _sharpness(runs),
    ]


def _gap_shrinks(runs: pd.DataFrame) -> Finding:
    ratios = (runs["v_fit"] / runs["v_transition"]).groupby([runs["weight_decay"], runs["width"]])
    found = {
        decay: spearman(means.index.get_level_values("width"), means)
        for decay, means in ratios.mean().dropna().groupby("weight_decay")
        if len(means) >= 4
    }
    if not found:
        return Finding("emergence.gap_shrinks", None, "needs four widths that generalise at one λ")
    ours = f"Spearman {listed(found.values(), '.2f')} with width, at λ = {listed(found, 'g')}"
    return Finding("emergence.gap_shrinks", max(found.values()) <= -0.9, ours)


def _threshold_shifts(runs: pd.DataFrame) -> Finding:
    """A width counts if it generalises in most seeds."""
    shares = runs["t_transition"].notna().groupby([runs["width"], runs["weight_decay"]]).mean()
    smallest = {
        decay: min((width for (width, _), share in part.items() if share > 0.5), default=math.inf)
        for decay, part in shares.groupby("weight_decay")
    }
    widths = list(smallest.values())
    if len(widths) < 2 or min(widths) == math.inf:
        ours = "needs two values of λ, and a run that generalises"
        return Finding("emergence.threshold_shifts", None, ours)
    found = listed(widths, "g").replace("inf", "none")
    ours = f"smallest width {found} at λ = {listed(smallest, 'g')}"
    holds = widths == sorted(widths, reverse=True) and widths[-1] < widths[0]
    return Finding("emergence.threshold_shifts", holds, ours)


def _peak_precedes(runs: pd.DataFrame) -> Finding:
    jumping, others = runs[runs["t_transition"].notna()], runs[runs["t_transition"].isna()]
    if jumping.empty:
        return Finding("emergence.peak_precedes", None, "no run generalises")
    first = jumping["t_turn"] < jumping["t_transition"]
    ours = (
        f"V turns down first in {first.sum()} of the {len(first)} runs that jump, and also turns "
        f"down in {others['t_turn'].count()} of the {len(others)} that do not. It is highest at "
        f"initialisation in {(runs['v_init'] >= runs['v_peak']).sum()} of all {len(runs)}"
    )
    return Finding("emergence.peak_precedes", first.mean() >= 0.9, ours)


def _sharpness(runs: pd.DataFrame) -> Finding:
    """Over settings rather than runs, since the seeds of a setting are not independent."""
    both = runs.dropna(subset=["separation", "sharpness"])
    means = both.groupby(["width", "weight_decay"])[["separation", "sharpness"]].mean()
    if len(means) < 5:
        return Finding("emergence.sharpness", None, f"{len(means)} settings generalise; needs 5")
    rank = spearman(means["separation"], means["sharpness"])
    # Fisher's transform, with the variance that Bonett and Wright (2000) give for ranks.
    margin = 1.96 * math.sqrt((1 + rank**2 / 2) / (len(means) - 3))
    low, high = np.tanh(np.arctanh(np.clip(rank, -0.9999, 0.9999)) + np.array([-margin, margin]))
    ours = f"Spearman {rank:.2f} (95% interval {low:.2f} to {high:.2f}) over {len(means)} settings"
    return Finding("emergence.sharpness", low > 0, ours)
