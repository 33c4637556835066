"""The `waterbirds.*` and `celeba.*` claims."""

from functools import partial

import numpy as np
import pandas as pd

from nhtlib.analysis.claims.claim import Answer, Finding, claim, listed, span, within
from nhtlib.analysis.claims.ruling import Ruling
from nhtlib.analysis.events import SMALLEST_DECAY_PERCENT
from nhtlib.analysis.fits import spearman
from nhtlib.analysis.margins import above, falling, means, ranked

_CNN = {"model": "simple_cnn", "intervention": "none"}
_BIRDS = {"task": "waterbirds", **_CNN, "weight_decay": [0.0001, 0.001, 0.01, 0.1, 0.3, 1]}
_DECAYS = [0.001, 0.1, 1.0]
_FACES = {"task": "celeba", **_CNN, "target": "Smiling", "spurious": "Blond_Hair"}

_birds = partial(claim, needs=_BIRDS, over=["weight_decay"])
_faces = partial(_birds, needs=_FACES | {"weight_decay": _DECAYS}, each_seed=True)
_faces_value = partial(_faces, kind="value", each_seed=False)
_faces_at_scale = partial(_faces, unfair="the summed learning rate is far below the paper's")


def judge_waterbirds(runs: pd.DataFrame) -> list[Finding]:
    """Judge a lambda sweep, given as `summarise` returns it."""
    return [rule(runs) for rule in (birds_norm_order, decay_onset, no_group_gain, worst_group)]


def judge_celeba(runs: pd.DataFrame, parameters: int) -> list[Finding]:
    """Judge a lambda sweep, as `summarise` returns it, and the paper-size model's count."""
    rules = faces_norm_order, three_regimes, group_order, layer_ratio, accuracy, norms
    return [size(parameters), *(rule(runs) for rule in rules)]


@_birds("waterbirds.norm_order", "5.9", "937 to 276")
def birds_norm_order(runs: pd.DataFrame) -> Answer:
    """Final V falls as λ rises. Rule: Spearman <= -0.9."""
    norm = _means(runs, "v_final")
    rank = spearman(norm.index, norm)
    ours = f"Spearman {rank:.2f}; V is {'; '.join(f'{v:,.0f}' for v in norm)} as λ rises"
    return Ruling(rank <= -0.9, ours, ranked(means(runs, "v_final", "weight_decay"), -0.9))


@_birds("waterbirds.decay_onset", "5.9", "0, 6.7, 56.3%", unfair="the images are far smaller")
def decay_onset(runs: pd.DataFrame) -> Answer:
    """The norm decays only from λ=0.3 up. Rule: decay < 4.5% up to 0.1 and >= 4.5% from 0.3."""
    decay = _means(runs, "decay_percent")
    decays = decay >= SMALLEST_DECAY_PERCENT
    holds = not decays[decay.index <= 0.1].any() and decays[decay.index >= 0.3].all()
    margins = above(means(runs, "decay_percent", "weight_decay"), SMALLEST_DECAY_PERCENT)
    margin = np.min([*-margins[decay.index <= 0.1], *margins[decay.index >= 0.3]])
    return Ruling(holds, f"{listed(decay, '.1f')}% at λ = {listed(decay.index, 'g')}", margin)


@_birds("waterbirds.no_group_gain", "5.9")
def no_group_gain(runs: pd.DataFrame) -> Answer:
    """Weight decay does not raise worst-group accuracy.
    Rule: no lambda beats the weakest by more than 5 points."""
    worst = means(runs, "test_worst_acc", "weight_decay")
    weakest, others = worst.iloc[0], worst.iloc[1:]
    gain = 100 * (others["mean"].max() - weakest["mean"])
    ours = f"the best other λ differs from the weakest by {gain:+.1f} points"
    floor = f"The worst group is near its floor at every λ ({span(worst['mean'], '.1%')})"
    caveat = floor if worst["mean"].max() < 0.2 else ""
    return Ruling(gain <= 5, ours, above(weakest, others, -0.05).min(), caveat)


@_birds("waterbirds.worst_group", "5.9", "7.2 to 9.3%", "value")
def worst_group(runs: pd.DataFrame, paper: np.ndarray) -> Answer:
    """Worst-group accuracy. Rule: inside the range widened by 5 points."""
    worst = _means(runs, "test_worst_acc")
    return (100 * worst).between(paper[0] - 5, paper[1] + 5).all(), span(worst, ".1%")


@claim("celeba.parameters", "5.10", "286818", "exact")
def size(count: int, paper: np.ndarray) -> Answer:
    """The two-class SimpleCNN has 286,818 parameters. Rule: equal."""
    return count == paper[0], f"{count:,}"


@_faces("celeba.norm_order", "5.10", "37x from weak to strong")
def faces_norm_order(runs: pd.DataFrame) -> Answer:
    """Final V falls as λ rises. Rule: means strictly fall."""
    return _strictly(runs, "v_final", ".0f")


@_faces_at_scale("celeba.three_regimes", "5.10")
def three_regimes(runs: pd.DataFrame) -> Answer:
    """The norm grows, levels off, and is suppressed.
    Rule: growing at 0.001; some falling intervals at 0.1; never above its first value at 1."""
    runs = runs.assign(grows=runs["norm_shape"] == "growing", rise=runs["v_peak"] / runs["v_first"])
    falls, rise = _means(runs, "falling_intervals")[0.1], _means(runs, "rise")[1.0]
    return _means(runs, "grows")[0.001] == 1 and falls > 0 and rise <= 1, (
        f"decay of {_means(runs, 'decay_percent')[0.001]:.1f}% at λ = 0.001; {falls:g} "
        f"falling intervals at 0.1; a peak of {rise:.2f} times the first value at 1"
    )


@_faces_at_scale("celeba.group_order", "5.10", "89.1 > 88.0 > 87.0%")
def group_order(runs: pd.DataFrame) -> Answer:
    """Worst-group accuracy falls as λ rises. Rule: means strictly fall."""
    return _strictly(runs, "test_worst_acc", ".1%")


@_faces_at_scale("celeba.layer_ratio", "5.10", "0.65, 2.21, 2.33")
def layer_ratio(runs: pd.DataFrame) -> Answer:
    """The head to conv1 ratio rises with λ. Rule: means strictly rise."""
    runs = runs.assign(ratio=runs["sq_norm/head"] / runs["sq_norm/conv1"])
    return _strictly(runs, "ratio", ".2f", rising=True)


@_faces_value("celeba.accuracy", "5.10", "90.9, 90.5, 90.2; 89.1, 88.0, 87.0%")
def accuracy(runs: pd.DataFrame, paper: np.ndarray) -> Answer:
    """Average and worst-group accuracy at the three λ. Rule: within 2 points."""
    ours = [_means(runs, column)[_DECAYS] for column in ("test_acc", "test_worst_acc")]
    return within(ours, paper.reshape(2, 3) / 100, 0.02), "; ".join(listed(x, ".1%") for x in ours)


@_faces_value("celeba.norms", "5.10", "20198, 2971, 546")
def norms(runs: pd.DataFrame, paper: np.ndarray) -> Answer:
    """Final V at the three λ. Rule: within a factor of 1.5."""
    norm = _means(runs, "v_final")[_DECAYS]
    return (norm / paper).between(1 / 1.5, 1.5).all(), listed(norm, ".0f")


def _strictly(runs: pd.DataFrame, column: str, form: str, rising: bool = False) -> Ruling:
    """Whether the means fall over the paper's three values of λ, or else rise."""
    table = means(runs, column, "weight_decay").loc[_DECAYS]
    ordered = table[::-1] if rising else table
    return Ruling(all(np.diff(ordered["mean"]) < 0), listed(table["mean"], form), falling(ordered))


def _means(runs: pd.DataFrame, column: str) -> pd.Series:
    return runs.groupby("weight_decay")[column].mean()
