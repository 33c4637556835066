"""The `arch.*` claims."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from nhtlib.analysis.claims._03_cifar import CIFAR
from nhtlib.analysis.claims.claim import Answer, Finding, claim, listed, within
from nhtlib.analysis.claims.ruling import Ruling
from nhtlib.analysis.margins import above, means

_MODELS = ["simple_cnn", "resnet18", "resnet18_groupnorm", "resnet18_batchnorm"]
_CNN, _PLAIN, _GROUP, _BATCH = _MODELS
_DECAYS = [0.01, 0.1, 1.0]
_CELLS = [(_CNN, 0.1), (_GROUP, 0.1)] + [(m, d) for m in (_PLAIN, _BATCH) for d in _DECAYS]
_ORDER = "for the CNN, and ResNet18 with no norm, GroupNorm and BatchNorm"
_NEEDS = CIFAR | {"rho": 0.95, ("model", "weight_decay"): _CELLS}
_SETTING = ["model", "weight_decay"]

_value = partial(claim, kind="value", needs=_NEEDS, over=_SETTING)
_trend = partial(_value, kind="trend", each_seed=True, unfair="our ResNets are far narrower")


def judge_architectures(
    runs: pd.DataFrame, parameters: Mapping[str, int], repeats: pd.DataFrame | None = None
) -> list[Finding]:
    """Judge runs at rho = 0.95, as `summarise` returns them, and the paper-size models' counts.

    `repeats` holds more seeds of some settings, which serve only to give the spread.
    """
    compared = [rule(runs, repeats) for rule in (batchnorm_helps, groupnorm_anomaly, inverted_u)]
    values = [rule(runs) for rule in (accuracy, batchnorm_decay, peak)]
    return [sizes(parameters), peak_then_decay(runs), *compared, *values]


@claim("arch.parameters", "5.8", "11164362, 11173962", "exact")
def sizes(parameters: Mapping[str, int], paper: np.ndarray) -> Answer:
    """ResNet18 sizes without and with normalisation. Rule: equal."""
    counts = [parameters[model] for model in _MODELS[1:]]
    return within(counts, paper[[0, 1, 1]], 0), "; ".join(f"{count:,}" for count in counts)


@_trend("arch.peak_then_decay", "5.8")
def peak_then_decay(runs: pd.DataFrame) -> Answer:
    """All four models peak then decay. Rule: all four have that shape."""
    runs = runs.assign(peaked=runs["norm_shape"] == "peak-then-decay")
    peaked, decay = _by_model(runs, "peaked") > 0.5, _by_model(runs, "decay_percent")
    return peaked.all(), f"{peaked.sum()} of 4; decay of {listed(decay, '.1f')}% {_ORDER}"


@_trend("arch.batchnorm_helps", "5.8", "+8.3 points at 0.1")
def batchnorm_helps(runs: pd.DataFrame, repeats: pd.DataFrame | None) -> Answer:
    """BatchNorm beats no normalisation at every λ. Rule: higher clean accuracy at all three."""
    scores = means(runs, "clean_acc", _SETTING, repeats)
    batch, plain = (scores.loc[model].loc[_DECAYS] for model in (_BATCH, _PLAIN))
    gain = 100 * (batch["mean"] - plain["mean"])
    ours = f"gains of {listed(gain, '+.1f')} points at λ = {listed(_DECAYS, 'g')}"
    return Ruling((gain > 0).all(), ours, above(batch, plain).min())


@_trend("arch.groupnorm_anomaly", "5.8", "67 against 66%; 50.5%")
def groupnorm_anomaly(runs: pd.DataFrame, repeats: pd.DataFrame | None) -> Answer:
    """GroupNorm decays like BatchNorm yet scores lowest.
    Rule: decay within 10 points of BatchNorm and lowest accuracy of the four."""
    decay, scores = (
        means(runs, column, _SETTING, repeats).xs(0.1, level="weight_decay").loc[_MODELS]
        for column in ("decay_percent", "clean_acc")
    )
    group, batch = decay.loc[_GROUP], decay.loc[_BATCH]
    own, rest = scores.loc[_GROUP], scores.drop(_GROUP)
    holds = own["mean"] < rest["mean"].min() and abs(group["mean"] - batch["mean"]) <= 10
    ours = (
        f"decay of {group['mean']:.1f}% against {batch['mean']:.1f}%; accuracy "
        f"{own['mean']:.1%}, and {rest['mean'].min():.1%} at least for the rest"
    )
    margins = [*above(rest, own), above(group, batch, -10), above(batch, group, -10)]
    return Ruling(holds, ours, np.min(margins))


@_trend("arch.inverted_u", "5.8")
def inverted_u(runs: pd.DataFrame, repeats: pd.DataFrame | None) -> Answer:
    """ResNet18 accuracy is highest at λ=0.1. Rule: for both BatchNorm and no normalisation."""
    scores = means(runs, "clean_acc", _SETTING, repeats)
    both = [scores.loc[model].loc[_DECAYS] for model in (_BATCH, _PLAIN)]
    batch, plain = (listed(each["mean"], ".1%") for each in both)
    ours = f"{batch} with BatchNorm and {plain} with no norm, at λ = {listed(_DECAYS, 'g')}"
    margin = np.min([above(each.loc[0.1], each.drop(0.1)) for each in both])
    return Ruling(all(each["mean"].idxmax() == 0.1 for each in both), ours, margin)


@_value("arch.accuracy", "5.8", "61.6, 69.8, 50.5, 78.1%")
def accuracy(runs: pd.DataFrame, paper: np.ndarray) -> Answer:
    """Clean accuracy of CNN and ResNet18 with none, GroupNorm, BatchNorm.
    Rule: mean over seeds within 5 points."""
    scores = _by_model(runs, "clean_acc")
    return within(scores, paper / 100, 0.05), listed(scores, ".1%")


@_value("arch.batchnorm_decay", "5.8", "4, 66, 97%")
def batchnorm_decay(runs: pd.DataFrame, paper: np.ndarray) -> Answer:
    """BatchNorm norm decay at λ 0.01, 0.1, 1. Rule: within 10 points."""
    decay = runs.groupby(_SETTING)["decay_percent"].mean()[_BATCH].loc[_DECAYS]
    return within(decay, paper, 10), f"{listed(decay, '.1f')}%"


@_value("arch.peak", "5.8", "2222, 43690")
def peak(runs: pd.DataFrame, paper: np.ndarray) -> Answer:
    """Peak V of CNN and ResNet18, at epoch 50 to 60.
    Rule: within a factor of 1.5; epoch within 15 epochs."""
    # The paper does not say which ResNet18 its figure is for, so any of the three may match.
    norm = _by_model(runs, "v_peak")
    epoch = _by_model(runs.assign(epoch=200 * runs["t_peak"] / runs["steps"]), "epoch")
    matches = (abs(np.log(norm / paper[[0, 1, 1, 1]])) <= np.log(1.5)) & epoch.between(35, 75)
    ours = f"{'; '.join(f'{v:,.0f}' for v in norm)} at epoch {listed(epoch, '.0f')} of 200"
    return matches[_CNN] and matches.drop(_CNN).any(), f"{ours}, {_ORDER}"


def _by_model(runs: pd.DataFrame, column: str) -> pd.Series:
    return runs[runs["weight_decay"] == 0.1].groupby("model")[column].mean()[_MODELS]
