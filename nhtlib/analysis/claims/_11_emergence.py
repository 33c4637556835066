"""The `emergence.*` claims."""

import math
from functools import partial

import numpy as np
import pandas as pd

from nhtlib.analysis.claims._02_modular import ADDITION
from nhtlib.analysis.claims.claim import Answer, Finding, claim, listed
from nhtlib.analysis.claims.ruling import Ruling
from nhtlib.analysis.fits import rank_interval, spearman
from nhtlib.analysis.margins import means, ranked

_BOTH = "An interval that holds both answers is inconclusive"
_scan = partial(claim, needs=ADDITION, over=["width", "weight_decay"])


def judge_emergence(runs: pd.DataFrame) -> list[Finding]:
    """Judge a scan of width against lambda on modular addition, as `summarise` returns it."""
    return [rule(runs) for rule in (gap_shrinks, threshold_shifts, peak_precedes, sharpness)]


@_scan("emergence.gap_shrinks", "6.2", "conjecture", each_seed=True)
def gap_shrinks(runs: pd.DataFrame) -> Answer:
    """The ratio shortcut V ÷ structured V falls with model size.
    Rule: Spearman <= -0.9 over at least 4 widths, on modular arithmetic."""
    runs = runs.assign(ratio=runs["v_fit"] / runs["v_transition"])
    ratios = means(runs, "ratio", ["weight_decay", "width"]).groupby("weight_decay")
    if not (scans := {decay: scan for decay, scan in ratios if len(scan) >= 4}):
        return None, "needs four widths that generalise at one λ"
    ranks = [spearman(range(len(scan)), scan["mean"]) for scan in scans.values()]
    ours = f"Spearman {listed(ranks, '.2f')} with width, at λ = {listed(scans, 'g')}"
    return Ruling(max(ranks) <= -0.9, ours, np.min([ranked(s, -0.9) for s in scans.values()]))


@_scan("emergence.threshold_shifts", "6.2", "conjecture", each_seed=True)
def threshold_shifts(runs: pd.DataFrame) -> Answer:
    """More weight decay lowers the size that generalises within a budget.
    Rule: smallest such width never rises with lambda and falls at least once."""
    shares = runs["t_transition"].notna().groupby([runs["width"], runs["weight_decay"]]).mean()
    smallest = {  # a width counts if it generalises in most seeds
        decay: min((width for (width, _), share in part.items() if share > 0.5), default=math.inf)
        for decay, part in shares.groupby("weight_decay")
    }
    if len(widths := list(smallest.values())) < 2 or min(widths) == math.inf:
        return None, "needs two values of λ, and a run that generalises"
    found = listed(widths, "g").replace("inf", "none")
    holds = widths == sorted(widths, reverse=True) and widths[-1] < widths[0]
    return holds, f"smallest width {found} at λ = {listed(smallest, 'g')}"


@_scan("emergence.peak_precedes", "6.2", "conjecture")
def peak_precedes(runs: pd.DataFrame) -> Answer:
    """The norm turns down before accuracy jumps.
    Rule: in 90% of runs that jump; also give how often it turns down with no jump."""
    jumping, others = runs[runs["t_transition"].notna()], runs[runs["t_transition"].isna()]
    if jumping.empty:
        return None, "no run generalises"
    first = jumping["t_turn"] < jumping["t_transition"]
    ours = (
        f"V turns down first in {first.sum()} of the {len(first)} runs that jump, and also turns "
        f"down in {others['t_turn'].count()} of the {len(others)} that do not. It is highest at "
        f"initialisation in {(runs['v_init'] >= runs['v_peak']).sum()} of all {len(runs)}"
    )
    same = "The runs that never jump turn down too, so the turn gives no warning"
    caveat = same if others["t_turn"].notna().mean() >= 0.9 else ""
    return Ruling(first.mean() >= 0.9, ours, caveat=caveat)


@_scan("emergence.sharpness", "6.2", "conjecture", amended=_BOTH)
def sharpness(runs: pd.DataFrame) -> Answer:
    """Better separation gives a sharper jump.
    Rule: positive rank correlation whose 95% interval excludes 0."""
    # Over settings rather than runs, since the seeds of a setting are not independent.
    both = runs.dropna(subset=["separation", "sharpness"])
    cells = both.groupby(["width", "weight_decay"])[["separation", "sharpness"]].mean()
    if len(cells) < 5:
        return None, f"{len(cells)} settings generalise; needs 5"
    rank, low, high = rank_interval(cells["separation"], cells["sharpness"])
    ours = f"Spearman {rank:.2f} (95% interval {low:.2f} to {high:.2f}) over {len(cells)} settings"
    return Ruling(None if low <= 0 <= high else low > 0, ours, first=low > 0)
