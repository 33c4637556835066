"""The parts that the claims' rules share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nhtlib.analysis._findings import Finding

# Takes the mean of each setting, and gives its answer and our figures.
Rule = Callable[[pd.DataFrame], tuple[bool, str]]


def finished_at(runs: pd.DataFrame, **settings: object) -> pd.DataFrame:
    """The runs that have these settings and did not diverge."""
    wanted = pd.Series({"status": "finished", **settings})
    return runs[(runs[wanted.index] == wanted).all(axis=1)]


def if_seeds_agree(rule: Callable[[pd.DataFrame], Finding], runs: pd.DataFrame) -> Finding:
    """The rule on all runs; inconclusive if a seed on its own gives the other answer."""
    finding = rule(runs)
    alone = [rule(group).holds for _, group in runs.groupby("seed")]
    answers = [answer for answer in alone if answer is not None]
    if finding.holds is None or all(answer == finding.holds for answer in answers):
        return finding
    disagreement = f"holds in {sum(answers)} of {len(answers)} seeds taken alone"
    return replace(finding, holds=None, ours=f"{finding.ours}; {disagreement}")


def on_means(
    runs: pd.DataFrame,
    settings: pd.Index,
    needs: str,
    trends: Mapping[str, Rule],
    values: Mapping[str, Rule],
) -> list[Finding]:
    """Apply each claim's rule to the means over seeds at `settings`, which `needs` describes.

    A trend must also hold in each seed alone. A value is a claim about the mean.
    """

    def apply(claim: str, rule: Rule, runs: pd.DataFrame) -> Finding:
        means = runs.groupby(settings.names).mean(numeric_only=True)
        if not settings.isin(means.index).all():
            return Finding(claim, None, f"needs {needs}")
        return Finding(claim, *rule(means.loc[settings]))

    return [
        *(if_seeds_agree(partial(apply, claim, rule), runs) for claim, rule in trends.items()),
        *(apply(claim, rule, runs) for claim, rule in values.items()),
    ]


def within(ours: ArrayLike, paper: ArrayLike, margin: float) -> bool:
    return bool((np.abs(np.asarray(ours) - np.asarray(paper)).round(9) <= margin).all())


def in_order(claim: str, runs: pd.DataFrame, column: str, order: Sequence[str]) -> Finding:
    """Whether all of `order` appear in `column`, and in that order, as lambda rises.

    Each lambda counts as its commonest value; a tie goes to the earlier in `order`.
    """
    ranks = runs[column].map(list(order).index).groupby(runs["weight_decay"])
    usual = ranks.agg(lambda rank: rank.mode().iloc[0])
    if len(usual) < len(order):
        return Finding(claim, None, f"needs {len(order)} values of λ")
    ours = "; ".join(
        f"{word} at λ = {listed(usual.index[usual == rank], 'g')}"
        if (usual == rank).any()
        else f"{word} at no λ"
        for rank, word in enumerate(order)
    )
    return Finding(claim, usual.is_monotonic_increasing and usual.nunique() == len(order), ours)


def listed(values: Iterable[float], form: str) -> str:
    return ", ".join(f"{value:{form}}" for value in values)


def span(values: Iterable[float], form: str) -> str:
    numbers = np.array(list(values))
    low, high = f"{numbers.min():{form}}", f"{numbers.max():{form}}"
    return low if low == high else f"{low} to {high}"
