"""What a run's norms show: which layers moved, and the shape and the rate of V."""

import numpy as np
import pandas as pd

from nhtlib.analysis.events import decay_percent
from nhtlib.analysis.fits import fit_contraction
from nhtlib.analysis.null import null_curve
from nhtlib.diagnosis.log import FEWEST_ROWS, LARGEST, Finding, Log
from nhtlib.diagnosis.names import usual_head
from nhtlib.diagnosis.schedule import FLAT_PERCENT, overshoots

_FITTED_ROWS = 2000  # a fit gains nothing from more


def layers(log: Log) -> Finding:
    """Give each layer's first and final V, and its distance as a share of its first norm."""
    curve = log.curve[~np.isinf(log.curve["sq_norm"])]
    norms, moved = (
        curve.filter(regex=f"^{name}/").rename(columns=lambda column: column.partition("/")[2])
        for name in ("sq_norm", "sq_distance")
    )
    if (norms := norms.loc[:, norms.count() > 1]).empty:
        return "", {}
    table = pd.DataFrame({"v_first": norms.bfill().iloc[0], "v_final": norms.ffill().iloc[-1]})
    table["distance"] = (moved.ffill().iloc[-1] / table["v_first"]).astype(float) ** 0.5
    ratios, far = table["v_final"] / table["v_first"], table["distance"]
    size = far.fillna((ratios**0.5 - 1).abs()).fillna(0).sort_index()
    order = list(size.sort_values(ascending=False, kind="stable").index)

    def one(name: str) -> str:
        change = f"V × {ratios[name]:.3g}" if np.isfinite(ratios[name]) else "V starts at 0"
        return f"{name} ({change}{f', moved by {far[name]:.1%}' * bool(np.isfinite(far[name]))})"

    words = f"Since first measured, these layers moved the most: {'; '.join(map(one, order[:3]))}."
    words += "".join(f" The head is {one(name)}." for name in named_layers(order)[3:])
    return words * (len(order) > 1), {"layers": table.loc[order].to_dict("index")}


def named_layers(names: list[str]) -> list[str]:
    """Return the three that moved the most, which come first, and the head."""
    return list(dict.fromkeys(filter(None, [*names[:3], usual_head(sorted(names))])))


def shape(log: Log) -> Finding:
    """Give the shape of V, and under AdamW whether the schedule alone has that shape."""
    norm, trained = log.curve[np.isfinite(log.curve["sq_norm"])], log.series("sq_norm")
    values = norm.set_index("step")["sq_norm"]
    ends = values[values.index.isin([*values.index[:1], *values.index[-1:]])].items()
    words = "V is " * bool(len(values)) + " and ".join(f"{v:,.6g} at {log.at(n)}" for n, v in ends)
    if len(trained) < FEWEST_ROWS:
        return words and f"{words}, which is too little for a shape.", {}
    found = {"norm_shape": (name := _shape_of(values)), "decay_percent": decay_percent(trained)}
    peak = f", with a peak of {values.max():,.6g} at {log.at(values.idxmax())}"
    words += f"{peak * (name == 'peak-then-decay')}. Its shape is '{name}'."
    known = log.settings["optimizer"] == "adamw" and "summed_decay" in norm and log.unit == "step"
    if known and not overshoots(log):
        few = thinned(norm)
        found["_null"] = null = pd.Series(null_curve(few, few["summed_decay"])[0], few["step"])
        found["schedule_explains"] = _shape_of(null) == name
        words += f" The rate and the decay alone, with no data, give '{_shape_of(null)}'."
    return f"{words} A shape is no evidence of a transition, or against one.", found


def _shape_of(values: pd.Series) -> str:
    """Name a shape by whether its first and last values lie clearly under its peak."""
    if (low := values < (1 - FLAT_PERCENT / 100) * values.max()).iloc[-1]:
        return "peak-then-decay" if low.iloc[0] else "decaying"
    return "growing" if low.iloc[0] else "dip-then-growth" if low.any() else "flat"


def contraction(log: Log, t_fit: float) -> Finding:
    """Give the rate per step from the fit on. The clock is the summed rate, where that is known."""
    curve, clock = log.curve, "summed_lr" if "summed_lr" in log.curve else "step"
    after = thinned(curve[(curve["step"] >= t_fit) & np.isfinite(curve["sq_norm"])])
    if log.unit != "step" or len(after) < FEWEST_ROWS or np.ptp(after[clock]) < 1 / LARGEST:
        return "", {}
    rate = fit_contraction(after[clock], after["sq_norm"]).rate * curve[clock].max()
    rate, falls = rate / curve["step"].max(), rate > 0 and _shape_of(after["sq_norm"]) == "decaying"
    words = f"From the fit on, V nears its floor at a rate of {rate:.3g} a step."
    return words * bool(falls), {"contraction_rate": rate}


def thinned(curve: pd.DataFrame) -> pd.DataFrame:
    places = np.linspace(0, len(curve) - 1, min(len(curve), _FITTED_ROWS))
    return curve.iloc[places.round().astype(int)]
