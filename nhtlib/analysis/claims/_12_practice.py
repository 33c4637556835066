"""The `practice.*` claims: the paper's advice, which is general, on runs of every setting."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from nhtlib.analysis.claims._03_cifar import CIFAR
from nhtlib.analysis.claims.claim import Answer, Finding, claim, listed
from nhtlib.analysis.claims.ruling import Ruling
from nhtlib.analysis.margins import above, means
from nhtlib.analysis.scorecard import scorecard

TITLES = {"cifar": "CIFAR-10", "modular": "modular addition"}
TITLES |= {"waterbirds": "Waterbirds", "celeba": "CelebA"}
_PEAKED = "peak-then-decay"
_FEWEST = 3  # runs on each side of a comparison
_RIVALS = ("head norm", "total norm", "step count")
_BY_TASK = (
    "Each task has its own verdict, and only a task with real transitions counts. At first a "
    "clean rise passed for a transition"
)
_advice = partial(claim, over=None, amended=_BY_TASK)


def judge_practice(
    runs: pd.DataFrame, scores: pd.DataFrame, curves: pd.DataFrame | None = None
) -> list[Finding]:
    """Judge runs of any tasks, as `summarise` returns them, and their `scorecard`.

    With their `curves`, the first rules' verdicts are worked out on clean rises, as they once were.
    """
    shapes = (rule(runs) for rule in (turnover, not_the_schedule, growth))
    found = [*shapes, head_warns_earlier(scores), contraction_needed(runs)]
    if curves is None:
        return found
    images = runs["task"].isin(["cifar", "waterbirds", "celeba"])
    step = runs["t_clean_rise"].where(images, runs["t_transition"])
    delay, bound = (t - runs["t_fit"] for t in (step, step.fillna(runs["last_step"])))
    risen = runs.assign(t_transition=step, delay=delay, delay_bound=bound)
    return [
        replace(now, _ruling=replace(now._ruling, first=then._ruling.first))
        for now, then in zip(found, judge_practice(risen, scorecard(risen, curves)), strict=True)
        if now._ruling and then._ruling
    ]


@_advice("practice.turnover_means_transition", "6.3")
def turnover(runs: pd.DataFrame) -> Answer:
    """Peak-then-decay marks a transition.
    Rule: rarer by half or more in runs that have no shortcut or never leave it."""
    found, untested = {}, {}
    fitted = runs[runs["t_fit"].notna() & (runs["intervention"] == "none")]
    for task, own in fitted.groupby("task", sort=False):
        peaked, moved = 1 * (own["norm_shape"] == _PEAKED), own["t_transition"].notna()
        yes, no = peaked[moved], peaked[~moved]
        ours = f"the shape is in {yes.sum()} of {len(yes)} runs with a transition"
        ours += f" and {no.sum()} of {len(no)} without"
        if min(len(yes), len(no)) >= _FEWEST and peaked.any():
            half, rest = (pd.Series({"mean": x.mean(), "error": x.sem()}) for x in (yes / 2, no))
            found[task] = Ruling(no.mean() <= yes.mean() / 2, ours, above(half, rest))
        elif peaked.any() and moved.any():
            untested[task] = ours
    needs = f"{_FEWEST} runs with a transition and {_FEWEST} without, in a task that has the shape"
    return _in_every_task(found, untested, needs)


@_advice("practice.not_the_schedule", "5.2", each_seed=True)
def not_the_schedule(runs: pd.DataFrame) -> Answer:
    """Peak-then-decay comes from the transition, not the learning-rate schedule.
    Rule: the shape remains under a constant rate with the same summed rate."""
    runs = runs[runs["intervention"] == "none"]
    constant = runs[runs["schedule"] == "cosine_mean"]
    peaked = runs[(runs["schedule"] == "cosine") & (runs["norm_shape"] == _PEAKED)]
    found, twins = {}, constant.merge(peaked, on=["family", "seed"], suffixes=("", "_cosine"))
    for task, pairs in twins.groupby("task", sort=False):
        kept = pairs["norm_shape"] == _PEAKED
        decay = pairs.groupby("weight_decay")[["decay_percent", "decay_percent_cosine"]].mean()
        ours = (
            f"the shape remains in {kept.sum()} of {len(kept)} runs; at λ = "
            f"{listed(decay.index, 'g')} the decay is {listed(decay['decay_percent'], '.1f')}%, "
            f"against {listed(decay['decay_percent_cosine'], '.1f')}% under the cosine"
        )
        found[task] = Ruling(kept.mean() > 0.5, ours)
    needs = "a run that peaks and decays, and its twin at a constant rate"
    ruling = _in_every_task(found, {}, needs, peaked[peaked["family"].isin(twins["family"])])
    if isinstance(ruling, Ruling) and ruling.holds is None and ruling.first is False:
        doubt = "The amendment is generous here: a shape with no transition cannot come from one"
        return replace(ruling, caveat=f"{ruling.caveat}. {doubt}")
    return ruling


@_advice("practice.growth_means_shortcut", "6.3")
def growth(runs: pd.DataFrame) -> Answer:
    """A growing norm marks a kept shortcut.
    Rule: at equal rho, growing runs have lower conflicting-border accuracy than peak-then-decay
    runs."""
    usual = CIFAR | {"model": "simple_cnn"}
    borders = runs.reindex(columns=usual).eq(pd.Series(usual)).all(axis=1)
    # At either end of this range a network has no choice of keeping the border. Any other task
    # with a conflicting test set counts as one value of rho.
    runs = runs.reindex(columns=list({*runs, "rho", "conflict_acc"}))
    borders &= runs["rho"].between(0.1, 1, inclusive="neither")
    cues = runs["rho"].isna() & runs["conflict_acc"].notna() & runs["intervention"].eq("none")
    found, runs = {}, runs[borders | cues].fillna({"rho": 1})
    for task, own in runs.groupby("task", sort=False):
        table = means(own, "conflict_acc", ["norm_shape", "rho"])
        both = table["mean"].unstack().reindex(["growing", _PEAKED]).dropna(axis=1).columns
        if len(both):
            grows, peaks = (table.loc[shape].loc[both] for shape in ("growing", _PEAKED))
            ours = f"accuracy against the cue is {listed(grows['mean'], '.1%')} when V grows, and "
            ours += f"{listed(peaks['mean'], '.1%')} after a peak"
            ours += f", at ρ = {listed(both, 'g')}" * (task == "cifar")
            holds = (grows["mean"] < peaks["mean"]).all()
            found[task] = Ruling(holds, ours, above(peaks, grows).min())
    return _in_every_task(found, {}, "both shapes at one ρ", runs)


@_advice("practice.head_warns_earlier", "6.3")
def head_warns_earlier(scores: pd.DataFrame) -> Answer:
    """The head norm is a better early warning than the total norm.
    Rule: higher AUROC on held-out settings than total norm and than the step count."""
    found = {}
    for task, own in scores.dropna(subset="auroc").groupby("task", sort=False):
        area = own.set_index("signal").reindex(columns=["auroc", "auroc_error"])
        area = area.set_axis(["mean", "error"], axis=1).loc[list(_RIVALS)]
        head, total, step = area["mean"]
        ours = f"AUROC {head:.2f}, against {total:.2f} for the total and {step:.2f} for the step"
        found[task] = Ruling(head > max(total, step), ours, above(area.iloc[0], area[1:]).min())
    needs = "three settings with a transition and three without, in one task"
    return _in_every_task(found, {}, needs)


@_advice("practice.contraction_needed", "5.8")
def contraction_needed(runs: pd.DataFrame) -> Answer:
    """Contraction is necessary for the transition.
    Rule: not reproduced if runs with the norm held fixed from the fit on still transition."""
    pairs = intervention_delays(runs)
    every = pairs[pairs["intervention"] == "hold_norm"]
    held = every[every["delay_before"].notna()]
    found = {}
    for task, delay in held.groupby("task", sort=False)["delay"]:
        ours = f"{delay.count()} of {len(delay)} held runs transition"
        caveat = "A held norm cannot grow either, which still favours the cheaper solution"
        found[task] = Ruling(not delay.count(), ours, caveat=caveat if delay.count() else "")
    untested = dict.fromkeys(every["task"], "there is no transition to block")
    return _in_every_task(found, untested, "a run with its norm held, whose twin transitions")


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


def _in_every_task(
    found: dict[str, Ruling], untested: dict[str, str], needs: str, runs: pd.DataFrame | None = None
) -> Answer:
    """The advice is general, so it must hold in every task that can test it.

    Given the `runs` that were compared, a task counts only if one of them makes a transition.
    """
    if not found:
        return None, f"needs {needs}"
    parts = {f"On {TITLES.get(task, task)}": ruling for task, ruling in found.items()}
    caveats, deciding = [], set(parts)
    for task, steps in [] if runs is None else runs.groupby("task", sort=False)["t_transition"]:
        name = f"On {TITLES.get(task, task)}"
        if task in found and steps.count() < _FEWEST:
            caveats.append(f"{name}, {steps.count()} of these {len(steps)} runs make a transition")
        if not steps.count():
            deciding.discard(name)
    joined = Ruling.all_of(parts, deciding)
    others = {TITLES.get(task, task): why for task, why in untested.items() if task not in found}
    rest = (f"On {title} it cannot be told: {why}" for title, why in others.items())
    caveat = ". ".join(filter(None, [joined.caveat, *caveats]))
    return replace(joined, ours=". ".join([joined.ours, *rest]), caveat=caveat)
