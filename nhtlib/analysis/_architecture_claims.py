"""The rules of the `arch.*` claims in data/claims.csv."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from nhtlib.analysis._findings import Finding
from nhtlib.analysis._rules import Rule, finished_at, listed, on_means, within

_CNN, _PLAIN, _GROUP, _BATCH = _MODELS = (
    "simple_cnn",
    "resnet18",
    "resnet18_groupnorm",
    "resnet18_batchnorm",
)
_DECAYS = [0.01, 0.1, 1.0]
_NEEDED = {(m, 0.1) for m in _MODELS} | {(m, d) for m in (_PLAIN, _BATCH) for d in _DECAYS}
_ORDER = "for the CNN, and ResNet18 with no norm, GroupNorm and BatchNorm"


def judge_architectures(runs: pd.DataFrame, parameters: Mapping[str, int]) -> list[Finding]:
    """Judge runs at rho = 0.95, as `summarise` returns them, and the paper-size models' counts."""
    counts = [parameters[model] for model in _MODELS[1:]]
    exact = counts == [11_164_362, 11_173_962, 11_173_962]
    runs = finished_at(runs, rho=0.95)
    runs = runs.assign(
        peaked=runs["norm_shape"] == "peak-then-decay", epoch=200 * runs["t_peak"] / runs["steps"]
    )
    settings = pd.MultiIndex.from_tuples(sorted(_NEEDED), names=["model", "weight_decay"])
    needs = "all four models, and both of the paper's λ sweeps"
    return [
        Finding("arch.parameters", exact, "; ".join(f"{count:,}" for count in counts)),
        *on_means(runs, settings, needs, _TRENDS, _VALUES),
    ]


def _by_model(means: pd.DataFrame, column: str) -> pd.Series:
    return means[column].xs(0.1, level="weight_decay")[list(_MODELS)]


def _by_decay(means: pd.DataFrame, model: str, column: str = "clean_acc") -> pd.Series:
    return means.loc[model, column].loc[_DECAYS]


def _peak_then_decay(means: pd.DataFrame) -> tuple[bool, str]:
    peaked, decay = _by_model(means, "peaked") > 0.5, _by_model(means, "decay_percent")
    return peaked.all(), f"{peaked.sum()} of 4; decay of {listed(decay, '.1f')}% {_ORDER}"


def _batchnorm_helps(means: pd.DataFrame) -> tuple[bool, str]:
    gain = 100 * (_by_decay(means, _BATCH) - _by_decay(means, _PLAIN))
    return (gain > 0).all(), f"{listed(gain, '+.1f')} points at λ = {listed(_DECAYS, 'g')}"


def _groupnorm_anomaly(means: pd.DataFrame) -> tuple[bool, str]:
    decay, accuracy = _by_model(means, "decay_percent"), _by_model(means, "clean_acc")
    ours = (
        f"decay of {decay[_GROUP]:.1f}% against {decay[_BATCH]:.1f}%; accuracy "
        f"{accuracy[_GROUP]:.1%}, and {accuracy.drop(_GROUP).min():.1%} at least for the rest"
    )
    lowest = accuracy[_GROUP] < accuracy.drop(_GROUP).min()
    return lowest and abs(decay[_GROUP] - decay[_BATCH]) <= 10, ours


def _inverted_u(means: pd.DataFrame) -> tuple[bool, str]:
    batch, plain = _by_decay(means, _BATCH), _by_decay(means, _PLAIN)
    ours = (
        f"{listed(batch, '.1%')} with BatchNorm and {listed(plain, '.1%')} with no norm, "
        f"at λ = {listed(_DECAYS, 'g')}"
    )
    return batch.idxmax() == plain.idxmax() == 0.1, ours


def _accuracy(means: pd.DataFrame) -> tuple[bool, str]:
    accuracy = _by_model(means, "clean_acc")
    return within(accuracy, [0.616, 0.698, 0.505, 0.781], 0.05), listed(accuracy, ".1%")


def _batchnorm_decay(means: pd.DataFrame) -> tuple[bool, str]:
    decay = _by_decay(means, _BATCH, "decay_percent")
    return within(decay, [4, 66, 97], 10), f"{listed(decay, '.1f')}%"


def _peak(means: pd.DataFrame) -> tuple[bool, str]:
    """The paper does not say which ResNet18 its figure is for, so any of the three may match."""
    peak, epoch = _by_model(means, "v_peak"), _by_model(means, "epoch")
    matches = (abs(np.log(peak / [2222, *[43690] * 3])) <= np.log(1.5)) & epoch.between(35, 75)
    ours = (
        f"{'; '.join(f'{v:,.0f}' for v in peak)} at epoch {listed(epoch, '.0f')} of 200, {_ORDER}"
    )
    return matches[_CNN] and matches.drop(_CNN).any(), ours


_TRENDS: dict[str, Rule] = {
    "arch.peak_then_decay": _peak_then_decay,
    "arch.batchnorm_helps": _batchnorm_helps,
    "arch.groupnorm_anomaly": _groupnorm_anomaly,
    "arch.inverted_u": _inverted_u,
}
_VALUES: dict[str, Rule] = {
    "arch.accuracy": _accuracy,
    "arch.batchnorm_decay": _batchnorm_decay,
    "arch.peak": _peak,
}
