"""What a run's accuracies show: its fit, its transition, and the gap between the two of them."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from nhtlib.analysis.events import first_reaching, regime
from nhtlib.diagnosis.log import FEWEST_ROWS, Log

CLEAR = 0.05  # the least gap, and the least change in an accuracy, that is worth a word
_NAMES = {"train_acc": "training", "val_acc": "held-out"}


class Events(NamedTuple):
    """Steps of the curve. NaN means never, or not logged."""

    t_fit: float
    t_transition: float
    t_blip: float  # held-out accuracy reached its threshold here first, and fell back
    t_diverged: float
    collapses: dict[str, float]  # by accuracy


def logged(curve: pd.DataFrame, name: str) -> pd.Series:
    """The finite values after initialisation, by step."""
    values = curve.set_index("step")[name]
    return values[(values.index > 0) & np.isfinite(values)]


def events(curve: pd.DataFrame, fit: float, transition: float) -> Events:
    train, val = logged(curve, "train_acc"), logged(curve, "val_acc")
    collapses = {"train_acc": _collapse(train, _steady(train))}
    # One high evaluation is no peak to collapse from, unless training breaks down with it.
    with_training = not math.isnan(collapses["train_acc"])
    collapses["val_acc"] = _collapse(val, val if with_training else _steady(val))
    lasting = _lasting(val, train, transition)
    first = first_reaching(val.index, val, transition)
    return Events(
        t_fit=first_reaching(train.index, train, fit),
        t_transition=lasting,
        t_blip=first if math.isnan(lasting) else math.nan,
        t_diverged=_divergence(curve, collapses["train_acc"]),
        collapses={name: step for name, step in collapses.items() if not math.isnan(step)},
    )


def _steady(values: pd.Series) -> pd.Series:
    """Running medians of three. The last value stands only if the two before it lead up to it."""
    steady = values.rolling(3, center=True).median().fillna(values)
    if len(values) > 2 and not values.iloc[-3:].is_monotonic_increasing:
        steady.iloc[-1] = steady.iloc[-2]
    return steady


def _lasting(val: pd.Series, train: pd.Series, threshold: float) -> float:
    """The first step at `threshold` after which the next three evaluations do not fall back.

    To fall back is to lose over half of the way from the usual level before it to the threshold.
    A dip that training accuracy shares is the optimiser's, and is not held against it.
    """
    values, usual = val.to_numpy(), val.expanding().median().shift().to_numpy()
    dips = np.interp(val.index, train.index, train.cummax() - train) if len(train) else 0
    after = (val + dips)[::-1].rolling(3, min_periods=1).median()[::-1].shift(-1).to_numpy()
    lasting = val.index[(values >= threshold) & ~(after < (usual + threshold) / 2)]
    return float(lasting[0]) if len(lasting) else math.nan


def _collapse(values: pd.Series, steady: pd.Series) -> float:
    """The step from which two or more evaluations stay a third, and 15 points, below the peak."""
    peak = steady.cummax()
    low = (values <= peak * 2 / 3) & (values <= peak - 3 * CLEAR)
    stays = values.index[low[::-1].cummin()[::-1].to_numpy(bool)]
    return float(stays[0]) if len(stays) > 1 else math.nan


def _divergence(curve: pd.DataFrame, t_collapse: float) -> float:
    """Where V becomes infinite, or is no number from where training accuracy collapses."""
    norm = curve.set_index("step")["sq_norm"]
    later = (
        norm[norm.index > norm[np.isfinite(norm)].index.max()] if np.isfinite(norm).any() else norm
    )
    if np.isinf(later).any():
        return float(np.isinf(later).idxmax())
    return t_collapse if norm.count() and t_collapse in later.index else math.nan


def gap(log: Log, found: Events) -> tuple[str | None, str]:
    """ "none", "closing", "stuck" or "collapsing", or None if the log cannot tell; and in words."""
    series = {name: logged(log.curve, name) for name in _NAMES}
    train, val = series.values()
    if found.collapses:
        falls = [
            f"{_NAMES[name]} accuracy collapses at {log.at(step)}, from a peak of "
            f"{series[name].max():.1%} to {series[name].iloc[-1]:.1%}"
            for name, step in found.collapses.items()
        ]
        return "collapsing", f"The run breaks down: {', and '.join(falls)}."
    if min(len(train), len(val)) < FEWEST_ROWS:
        known = [
            f"{_NAMES[name].capitalize()} accuracy "
            + f"goes from {values.iloc[0]:.1%} to " * (len(values) > 1)
            + f"{'is ' * (len(values) == 1)}{values.iloc[-1]:.1%}."
            for name, values in series.items()
            if len(values)
        ]
        lacking = " and ".join(_NAMES[name] for name in series if len(series[name]) < FEWEST_ROWS)
        return None, " ".join([*known, f"Too little {lacking} accuracy is logged to show a gap."])

    held = _steady(val)
    gaps = np.interp(val.index, train.index, _steady(train)) - held
    now, widest = gaps.iloc[-1], gaps.idxmax()
    ends = f"Training accuracy ends near {held.iloc[-1] + now:.1%}, and held-out accuracy near "
    ends += f"{held.iloc[-1]:.1%}"
    clear = max(CLEAR, 3 * (val - held).abs().mean())
    middle = val.index[(len(val) - 1) // 2]
    rise, late_rise = (held.iloc[-1] - held[step] for step in (widest, middle))
    narrowed = (
        f"from {100 * gaps.max():.0f} points at {log.at(widest)}, when held-out accuracy was "
    )
    narrowed += f"{held[widest]:.1%}"
    if now < CLEAR:
        closed = gaps.max() >= 2 * clear and rise >= clear
        return "none", f"{ends}: {f'the gap has closed, {narrowed}' if closed else 'no gap'}."
    ends += f": a gap of {100 * now:.0f} points"
    if (rise >= clear and now <= gaps.max() / 2) or min(late_rise, gaps[middle] - now) >= clear:
        level = "" if late_rise >= clear else f" It has been level since {log.at(middle)}."
        return "closing", f"{ends}. It has been closing, {narrowed}.{level}"
    moved = f"has moved by {100 * late_rise:+.0f} points" if abs(late_rise) >= clear else ""
    since = f"Since {log.at(middle)} held-out accuracy {moved or 'has not clearly moved'}"
    wider = ", and the gap has widened" if now - gaps[middle] >= clear else ""
    return "stuck", f"{ends}, which is not closing. {since}{wider}."


def behaviour(log: Log, found: Events, fit: float, transition: float) -> tuple[str, str]:
    """The paper's regime, which goes by the two thresholds alone; and in words."""
    train, val = logged(log.curve, "train_acc"), logged(log.curve, "val_acc")
    t_fit, t_transition = found.t_fit, found.t_transition
    fits = f"Training accuracy reaches {100 * fit:g}% at {log.at(t_fit)} (the fit)"
    reaches = f"held-out accuracy reaches {100 * transition:g}% at {log.at(t_transition)}"
    if math.isnan(t_fit):
        if len(train) < FEWEST_ROWS:
            return "inconclusive", "" if math.isnan(t_transition) else f"H{reaches[1:]}."
        return regime(t_fit, t_transition), (
            f"Training accuracy stays under {100 * fit:g}%, so there is no fit to time a delay "
            f"from. If {math.floor(1000 * train.max()) / 10:g}% is as high as it can go, lower "
            "--fit-accuracy."
        )
    if t_transition <= t_fit:
        words = f"{fits}, and {reaches}, so there is no delay."
    elif t_transition > t_fit:
        alone = " Only the last evaluation shows that." * bool(t_transition == val.index[-1])
        words = (
            f"{fits}, and {reaches}.{alone} That is a transition from a shortcut only if the "
            "shortcut is no help on the held-out set."
        )
    elif len(after := val[val.index >= t_fit]) < FEWEST_ROWS:
        return "inconclusive", f"{fits}. Too little held-out accuracy is logged after that."
    elif not math.isnan(found.t_blip):
        words = (
            f"{fits}. Held-out accuracy touches {100 * transition:g}% at {log.at(found.t_blip)} "
            "but falls back, so that is not counted as a transition."
        )
    elif (end := _steady(after).iloc[-1]) - after.iloc[0] >= 4 * CLEAR:
        words = (
            f"{fits}. Held-out accuracy then rises from {after.iloc[0]:.1%} to {end:.1%}. To time "
            f"that as a transition, lower --transition-accuracy from {transition:g}."
        )
    else:
        words = f"{fits}, with no transition by {log.at(val.index[-1])}."
    return regime(t_fit, t_transition), words
