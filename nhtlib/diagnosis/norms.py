"""What a run's norms show: how far decay can take them, which layers moved, and their shape."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from nhtlib.analysis.events import decay_percent, norm_shape
from nhtlib.analysis.fits import fit_contraction
from nhtlib.analysis.null import null_curve
from nhtlib.diagnosis.accuracy import logged
from nhtlib.diagnosis.layers import usual_head
from nhtlib.diagnosis.log import FEWEST_ROWS, Log
from nhtlib.diagnosis.optimisers import kind_of

FLAT_PERCENT = 4.5  # a change in V that is no more than this counts as none
_FITTED_ROWS = 2000  # a fit gains nothing from more
_TINY = 1e-40  # a summed rate that counts as 0
_USUAL_MOMENTUM = 0.9
_NAMED_LAYERS = 3


class Reach(NamedTuple):
    percent: float | None  # the most by which decay alone could shrink V
    halving: float | None  # the weight decay at which that would be half
    words: str


def reach(log: Log) -> Reach:
    """Decay multiplies V by exp(-2 g Σ lr λ): g is 1 for AdamW, and 1/(1 - momentum) for SGD."""
    curve, kind = log.curve, kind_of(log.settings.get("optimizer", ""))
    decay = _summed_decay(curve)
    options = {"--lr": "summed_lr" not in curve, "--steps-per-epoch": log.unit != "step"}
    options["--weight-decay"] = math.isnan(decay) and "weight_decay" not in log.settings
    if needs := " and ".join(", ".join(filter(options.get, options)).rsplit(", ", 1)):
        counts = f" The log counts {log.unit}s, not steps, so it gives no rate per step."
        counts += " Weights & Biases counts its calls in '_step'." * (log.unit == "logging call")
        words = f"To tell whether weight decay can matter here, give {needs}."
        return Reach(None, None, words + counts * (log.unit != "step"))
    if (rate := float(curve["summed_lr"].iloc[-1])) < _TINY:
        return Reach(0.0, None, "Weight decay cannot matter here: the learning rate is 0.")
    if kind not in ("", "adamw", "sgd"):
        if not decay:
            return Reach(0.0, None, "This run has no weight decay.")
        if kind != "adam":
            return Reach(None, None, f"We cannot tell how far decay shrinks V under {kind}.")
        words = (
            "Adam rescales weight decay with the gradient, so however small λ is, decay can move "
            f"each weight towards 0 by up to about {rate:.3g}, the summed learning rate. It can "
            "matter unless the weights are far larger. For a λ that sets how V shrinks, use AdamW."
        )
        return Reach(None, None, words)

    def limits(gain: float) -> tuple[float, float]:
        return -100 * math.expm1(-2 * gain * decay), math.log(2) / (2 * gain * rate)

    momentum = log.settings.get("momentum", _USUAL_MOMENTUM)
    percent, halving = limits(1 / (1 - momentum) if kind == "sgd" else 1)
    name = f"SGD with momentum {momentum:g}" if kind == "sgd" else "AdamW"
    verdict = "can matter" if percent > FLAT_PERCENT else "cannot matter much"
    words = (
        f"Weight decay {verdict} in this run: under {name} it could shrink V, the squared norm of "
        f"the weights, {_most(percent)}."
        if decay
        else f"This run has no weight decay, and uses {name}."
    )
    words += f" Halving V over the run would take λ = {halving:.3g}."
    if not kind:
        words += (
            f" That assumes AdamW; SGD with momentum {momentum:g} could shrink it "
            f"{_most(limits(1 / (1 - momentum))[0])}. Say which with --optimizer."
        )
    elif kind == "sgd" and "momentum" not in log.settings:
        words += " If the momentum is another, give --momentum."
    return Reach(percent, halving, words)


def _summed_decay(curve: pd.DataFrame) -> float:
    """Of the parameter group that decays the most."""
    return float(curve.filter(regex="^summed_decay").max().max())


def _most(percent: float) -> str:
    return f"by at most {_percent(percent)}" if percent < 99 else "to almost nothing"


def _percent(value: float) -> str:
    digits = np.format_float_positional(value, 2, fractional=False, trim="-")
    return f"{digits}%" if value < 10 else f"{value:,.0f}%"


def overshoots(log: Log) -> bool:
    """Whether lr × λ reaches 1, where a step of decay passes through zero."""
    curve = log.curve
    if "summed_decay" not in curve or log.unit != "step":
        return False
    return bool((curve["summed_decay"].diff() >= curve["step"].diff()).any())


def layers(curve: pd.DataFrame) -> pd.DataFrame:
    """Each layer's `v_first`, `v_final` and `distance`, the one that moved the most first.

    `distance` is from the first checkpoint, as a share of the layer's norm there.
    """
    finite = curve[~np.isinf(curve["sq_norm"])]
    norms, moved = (
        finite.filter(regex=f"^{name}/").rename(columns=lambda column: column.partition("/")[2])
        for name in ("sq_norm", "sq_distance")
    )
    if (norms := norms.loc[:, norms.count() > 1]).empty:
        return pd.DataFrame(columns=["v_first", "v_final", "distance"])
    table = pd.DataFrame({"v_first": norms.bfill().iloc[0], "v_final": norms.ffill().iloc[-1]})
    table = table.sort_index()
    table["distance"] = (moved.ffill().iloc[-1] / table["v_first"]).astype(float) ** 0.5
    size = table["distance"].fillna(((table["v_final"] / table["v_first"]) ** 0.5 - 1).abs())
    return table.loc[size.fillna(0).sort_values(ascending=False, kind="stable").index]


def named_layers(names: list[str]) -> list[str]:
    """The few that moved the most, which come first, and the head."""
    head = usual_head(sorted(names))
    return list(dict.fromkeys([*names[:_NAMED_LAYERS], *([head] if head else [])]))


def moved(log: Log, table: pd.DataFrame) -> str:
    if len(table) < 2:
        return ""
    ratios, head = table["v_final"] / table["v_first"], usual_head(sorted(table.index))

    def one(name: str) -> str:
        change = f"V × {ratios[name]:.3g}" if np.isfinite(ratios[name]) else "V starts at 0"
        far = table.loc[name, "distance"]
        if np.isfinite(far):
            change += f", moved by {_percent(100 * far)} of its norm"
        return f"{name}{', the head' * (name == head and name != 'head')} ({change})"

    start = log.at(log.curve.loc[log.curve["sq_norm"].notna(), "step"].min())
    named = named_layers(list(table.index))
    most, less = named[:_NAMED_LAYERS], named[_NAMED_LAYERS:]
    words = f"Since {start}, these layers moved the most: {'; '.join(map(one, most))}."
    words += "".join(f" Less far: {one(name)}." for name in less)
    if len(rest := ratios.drop(named)[np.isfinite]):
        span = " to ".join(dict.fromkeys(f"× {x:.3g}" for x in (rest.min(), rest.max())))
        words += f" In the other{'s' * (len(rest) > 1)}, V {span}."
    if still := int(table["distance"].eq(0).sum()):
        words += f" {still:,} did not move at all, as if frozen."
    return words


class Shape(NamedTuple):
    name: str | None = None
    decay_percent: float | None = None
    explained: bool | None = None
    null: pd.Series | None = None  # by step
    words: str = ""


def shape(log: Log) -> Shape:
    norm = log.curve[np.isfinite(log.curve["sq_norm"])]
    values, trained = norm.set_index("step")["sq_norm"], logged(norm, "sq_norm")
    if not len(values):
        return Shape()
    ends = dict.fromkeys(f"{values.iloc[n]:,.6g} at {log.at(values.index[n])}" for n in (0, -1))
    words = f"V is {' and '.join(ends)}"
    if len(trained) < FEWEST_ROWS:
        more = " Keep more checkpoints, as with save_top_k=-1 or save_total_limit=None."
        words += ". That is too few values for a shape." + more * bool(log.checkpoints)
        return Shape(words=words)
    name, fall = _shape_of(values), decay_percent(trained)
    if name == "flat":
        spread = _percent(100 * np.ptp(values) / (values.max() or 1))
        words += f": it is flat, within {spread} of its peak."
    elif name == "peak-then-decay":
        words += f": it peaks at {log.at(trained.idxmax())}, and then decays by {fall:.1f}%."
    else:
        words += f": it is {name}."
    kind = kind_of(log.settings.get("optimizer", ""))
    if "summed_decay" not in norm or log.unit != "step" or overshoots(log):
        return Shape(name, fall, words=words)
    if kind not in ("", "adamw"):
        unknown = " Whether the schedule explains that is known only for AdamW."
        return Shape(name, fall, words=words + unknown * (name != "flat"))
    few = thinned(norm)
    null = pd.Series(null_curve(few, few["summed_decay"]).sq_norm, few["step"])
    if name != "flat":
        gives = (
            "give that shape, with no data"
            if (own := _shape_of(null)) == name
            else f"would give '{own}'"
        )
        words += f" Under AdamW, the learning rate and weight decay alone {gives}."
        words += " A shape is no evidence of a transition, or against one."
    return Shape(name, fall, _shape_of(null) == name, null, words)


def _shape_of(values: pd.Series) -> str:
    """As the paper has it, but a norm that does not grow is never called growing."""
    kept = (1 - FLAT_PERCENT / 100) * values.max()
    if values.min() >= kept:
        return "flat"
    name = norm_shape(values[values.index > 0])
    return "decaying" if name == "growing" and values.iloc[-1] < values.iloc[0] else name


def contraction_rate(log: Log, t_fit: float) -> float:
    """Per step, from the fit on. The clock is the summed rate, where the log has one."""
    curve = log.curve
    after = thinned(curve[(curve["step"] >= t_fit) & np.isfinite(curve["sq_norm"])])
    clock = "summed_lr" if "summed_lr" in curve else "step"
    if log.unit != "step" or len(after) < FEWEST_ROWS or np.ptp(after[clock]) < _TINY:
        return math.nan
    rate = fit_contraction(after[clock], after["sq_norm"]).rate
    return float(rate * curve[clock].iloc[-1] / curve["step"].iloc[-1])


def thinned(curve: pd.DataFrame) -> pd.DataFrame:
    count = min(len(curve), _FITTED_ROWS)
    return curve.iloc[np.linspace(0, len(curve) - 1, count).round().astype(int)]
