"""The rules of the `practice.*` claims in data/claims.csv."""

import numpy as np
import pandas as pd

from nhtlib.analysis._findings import Finding
from nhtlib.analysis._rules import finished_at, if_seeds_agree, listed

_PEAKED = "peak-then-decay"
_FEWEST = 3  # runs on each side of a comparison
_TITLES = {
    "cifar": "CIFAR-10",
    "modular": "modular addition",
    "waterbirds": "Waterbirds",
    "celeba": "CelebA",
}


def judge_practice(runs: pd.DataFrame, scores: pd.DataFrame) -> list[Finding]:
    """Judge runs of any tasks, as `summarise` returns them, and their `scorecard`.

    The advice is general, so a claim holds only if it does in every task that can test it.
    """
    runs = finished_at(runs)
    untouched = runs[runs["intervention"] == "none"]
    cifar = untouched[untouched["task"] == "cifar"]
    return [
        _turnover(untouched),
        if_seeds_agree(_not_the_schedule, cifar),
        _growth(cifar),
        _head_warns(scores),
        _contraction_needed(intervention_delays(runs)),
    ]


def intervention_delays(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs with an intervention, each beside its twin with none, and what the delay law says.

    `delay_before` is the twin's. `delay_by_law` is infinite where contraction stops. Shrinking V
    to a share s saves log(1/s) over the twin's contraction rate; it is NaN if that rate is 0.
    """
    plain = runs[runs["intervention"] == "none"]
    shared = ["family", "schedule", "seed"]
    twins = plain[[*shared, "delay", "contraction_rate"]]
    pairs = runs.drop(plain.index).merge(twins, on=shared, suffixes=("", "_before")).copy()
    rate = pairs["contraction_rate_before"]
    shortened = pairs["delay_before"] + np.log(pairs["shrink_to"]) / rate.where(rate > 0)
    shrunk = pairs["intervention"] == "shrink"
    return pairs.assign(delay_by_law=shortened.clip(lower=0).where(shrunk, np.inf))


def _in_every_task(claim: str, found: dict[str, tuple[bool, str]], needs: str) -> Finding:
    if not found:
        return Finding(claim, None, f"needs {needs}")
    ours = "; ".join(f"on {_TITLES[task]}, {text}" for task, (_, text) in found.items())
    return Finding(claim, all(holds for holds, _ in found.values()), ours)


def _turnover(runs: pd.DataFrame) -> Finding:
    found = {}
    for task, own in runs[runs["t_fit"].notna()].groupby("task", sort=False):
        peaked, moved = own["norm_shape"] == _PEAKED, own["t_transition"].notna()
        yes, no = peaked[moved], peaked[~moved]
        if min(len(yes), len(no)) >= _FEWEST and peaked.any():
            text = f"the shape is in {yes.sum()} of {len(yes)} runs with a transition"
            text += f" and {no.sum()} of {len(no)} without"
            found[task] = no.mean() <= yes.mean() / 2, text
    needs = f"{_FEWEST} runs with a transition and {_FEWEST} without, in a task that has the shape"
    return _in_every_task("practice.turnover_means_transition", found, needs)


def _not_the_schedule(runs: pd.DataFrame) -> Finding:
    constant = runs[runs["schedule"] == "cosine_mean"]
    peaked = runs[(runs["schedule"] == "cosine") & (runs["norm_shape"] == _PEAKED)]
    pairs = constant.merge(peaked, on=["family", "seed"], suffixes=("", "_cosine"))
    if pairs.empty:
        needs = "needs a run that peaks and decays, and its twin at a constant rate"
        return Finding("practice.not_the_schedule", None, needs)
    kept = pairs["norm_shape"] == _PEAKED
    means = pairs.groupby("weight_decay")[["decay_percent", "decay_percent_cosine"]].mean()
    ours = (
        f"the shape remains in {kept.sum()} of {len(kept)} runs; at λ = {listed(means.index, 'g')} "
        f"the decay is {listed(means['decay_percent'], '.1f')}%, against "
        f"{listed(means['decay_percent_cosine'], '.1f')}% under the cosine"
    )
    return Finding("practice.not_the_schedule", kept.mean() > 0.5, ours)


def _growth(runs: pd.DataFrame) -> Finding:
    claim = "practice.growth_means_shortcut"
    if not runs.empty:
        runs = finished_at(runs, model="simple_cnn", shuffle_labels=False, blank_images=False)
        # With a border that is never wrong, both sides score nothing, and neither can be lower.
        runs = runs[runs["rho"].between(0.1, 1, inclusive="neither")]
        means = runs.groupby(["rho", "norm_shape"])["conflict_acc"].mean().unstack()
        means = means.reindex(columns=["growing", _PEAKED]).dropna()
    if runs.empty or means.empty:
        return Finding(claim, None, "needs both shapes at one ρ")
    ours = (
        f"wrong-border accuracy of {listed(means['growing'], '.1%')} when growing, and "
        f"{listed(means[_PEAKED], '.1%')} after a peak, at ρ = {listed(means.index, 'g')}"
    )
    return Finding(claim, (means["growing"] < means[_PEAKED]).all(), ours)


def _head_warns(scores: pd.DataFrame) -> Finding:
    found = {}
    for task, own in scores.dropna(subset="auroc").groupby("task", sort=False):
        area = own.set_index("signal")["auroc"]
        head, total, clock = area[["head norm", "total norm", "step count"]]
        text = f"AUROC {head:.2f}, against {total:.2f} for the total and {clock:.2f} for the step"
        found[task] = head > max(total, clock), text
    needs = "three settings with a transition and three without, in one task"
    return _in_every_task("practice.head_warns_earlier", found, needs)


def _contraction_needed(pairs: pd.DataFrame) -> Finding:
    held = pairs[(pairs["intervention"] == "hold_norm") & pairs["delay_before"].notna()]
    found = {
        task: (delay.isna().all(), f"{delay.count()} of {len(delay)} held runs make the transition")
        for task, delay in held.groupby("task", sort=False)["delay"]
    }
    needs = "a run with its norm held, whose twin makes a transition"
    return _in_every_task("practice.contraction_needed", found, needs)
