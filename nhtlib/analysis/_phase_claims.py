"""The rule of the claim `phase.regions` in data/claims.csv."""

import pandas as pd

from nhtlib.analysis._findings import Finding
from nhtlib.analysis._rules import finished_at

_CHANCE, _PAPERS_BEST = 0.1, 0.782
# From the caption of Figure 3: each region's lambdas, rhos and clean accuracy, lowest to highest.
_REGIONS = {
    "shortcut-dominated": ((0, 0.01), (0.95, 1), (0, 0.15)),
    "transition": ((0.05, 0.3), (0.8, 0.95), (0.55, 0.78)),
    "structured": ((0.05, 0.3), (0, 0.8), (0.75, 1)),
    "suppressed": ((0.5, 1), (0, 0.95), (0, 0.44)),  # at rho = 1 the shortcut would explain it
}


def phase_regions(runs: pd.DataFrame, paper_scale: bool) -> pd.DataFrame:
    """For each region of Figure 3: its band of accuracy, and how many of its cells lie in it.

    Below the paper's scale, accuracy above chance is scaled so that our best cell is the paper's.
    """
    cells = finished_at(runs).groupby(["weight_decay", "rho"], as_index=False)["clean_acc"].mean()
    factor = 1 if paper_scale else (cells["clean_acc"].max() - _CHANCE) / (_PAPERS_BEST - _CHANCE)
    rows = []
    for region, (decays, rhos, band) in _REGIONS.items():
        low, high = (
            edge if edge in (0, 1) else _CHANCE + factor * (edge - _CHANCE) for edge in band
        )
        inside = cells[cells["weight_decay"].between(*decays) & cells["rho"].between(*rhos)]
        matching = int(inside["clean_acc"].between(low, high).sum())
        rows.append([region, low, high, len(inside), matching])
    return pd.DataFrame(rows, columns=["region", "low", "high", "cells", "matching"])


def judge_phase(runs: pd.DataFrame, paper_scale: bool) -> list[Finding]:
    """A region occurs if one cell in its place has its accuracy: the paper draws no exact edges."""
    regions, done = phase_regions(runs, paper_scale), finished_at(runs)
    if done.groupby(["weight_decay", "rho"]).ngroups < 28 or not regions["cells"].all():
        return [Finding("phase.regions", None, "needs the paper's 7 values of λ and 4 of ρ")]
    counts = (f"{r.region} {r.matching} of {r.cells}" for r in regions.itertuples())
    ours = f"cells in each region's place that have its accuracy: {', '.join(counts)}"
    return [Finding("phase.regions", regions["matching"].all(), ours)]
