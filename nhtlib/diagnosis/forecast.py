"""When a run's transition will come, judging by finished runs of the same task."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # which loads each submodule at its first use

from nhtlib.diagnosis.accuracy import CLEAR, Events

# The prior on the slopes of log delay, as a mean and a spread, for each of: log(lr × λ), log lr,
# the logit of held-out accuracy at the fit, and the fall of log V up to the fit.
_SLOPES, _SLOPE_SPREADS = np.array([-1.0, 0, 0, 0]), np.array([0.2, 0.3, 0.2, 0.3])
# The prior spread of log delay between seeds, which is worth this many runs; and between settings.
_SEED_SPREAD, _PRIOR_RUNS, _SETTING_SPREAD = 0.2, 2, 0.4
_ALIKE = 0.5  # the distance in log(lr × λ), log lr and log V over which settings stay alike
_REACH = 4  # the factor in lr × λ beyond which a forecast is declined


class AtFit(NamedTuple):
    """What a forecast knows of a run. NaN means never, or not logged."""

    found: Events
    last_step: float  # with a held-out accuracy
    val_acc: float
    hovers: bool  # it is so near its threshold that noise, and not a transition, takes it across
    lr: float  # the mean up to the fit
    decay_rate: float  # and that of lr × λ
    v_first: float
    fall: float  # of log V
    fall_rate: float  # the same for each step


class Forecast(NamedTuple):
    """The median transition step, and an 80% interval."""

    step: int
    low: int
    high: int


def at_fit(curve: pd.DataFrame, found: Events, threshold: float) -> AtFit:
    early = curve[curve["step"] <= found.t_fit]
    norm = early[(early["sq_norm"] > 0) & np.isfinite(early["sq_norm"])]
    first = fall = fall_rate = math.nan
    if len(norm) > 1:
        (start, first), (end, last) = norm[["step", "sq_norm"]].to_numpy()[[0, -1]]
        fall_rate = (fall := math.log(first) - math.log(last)) / (end - start)

    def latest(column: str) -> float:
        known = early[column].dropna() if column in early else []
        return float(np.asarray(known)[-1]) if len(known) else math.nan

    last_step = float(curve.loc[curve["val_acc"].notna(), "step"].max())
    lr, decay_rate = (latest(name) / found.t_fit for name in ("summed_lr", "summed_decay"))
    hovers = (val_acc := latest("val_acc")) > threshold - CLEAR
    return AtFit(found, last_step, val_acc, hovers, lr, decay_rate, first, fall, fall_rate)


def forecast(run: AtFit, like: Sequence[AtFit]) -> tuple[Forecast | None, str]:
    """The forecast, or None if it is declined; and a sentence that says how or why."""
    near = f"within {100 * CLEAR:g} points of its threshold at the fit"
    hovering, like = sum(other.hovers for other in like), [o for o in like if not o.hovers]
    known = [other for other in like if other.found.t_transition > other.found.t_fit]
    t_fit, every, notes = run.found.t_fit, [run, *known], []
    reasons = {
        "the run has diverged": not math.isnan(run.found.t_diverged),
        "the run has collapsed": "train_acc" in run.found.collapses,
        "held-out accuracy has reached its threshold already": run.found.t_transition > 0,
        "the run has not fitted yet": math.isnan(t_fit),
        "the log has no held-out accuracy, so it may have generalised": math.isnan(run.last_step),
        f"held-out accuracy is {near}, so noise decides when it crosses": run.hovers,
        "no run to compare with fits and later makes a clear transition": not known,
        "this run has no weight decay, unlike those to compare with": run.decay_rate == 0
        and all(other.decay_rate != 0 for other in known),
    }
    if reason := next(filter(reasons.get, reasons), None):
        return None, f"No forecast: {reason}."
    rates, basis = [each.decay_rate for each in every], "lr × weight decay"
    if not all(rate > 0 for rate in rates):
        rates, basis = [each.fall_rate for each in every], "the norm's rate of fall up to the fit"
        own = "Give a log its own as in --like old.csv,lr=0.001,weight_decay=1."
        if not all(rate > 0 for rate in rates):
            return None, (
                "No forecast: it needs, in every log, a learning rate and a weight decay above 0, "
                f"or a norm that falls up to the fit. {own}"
            )
        notes.append(f"Not every log has a rate and a decay, so it uses {basis}, which is rougher.")
        notes.append(own)
    beyond = max(rates[0] / max(rates[1:]), min(rates[1:]) / rates[0])
    if beyond > _REACH:
        factor = f"{beyond:.3g}" if beyond < 1000 else "over 1,000"
        return None, f"No forecast: {basis} is a factor of {factor} outside the other runs'."
    delays = [other.found.t_transition - other.found.t_fit for other in known]
    log_delay = _predict(every, rates, np.log(delays))

    # A run that is still waiting has ruled out the shortest delays.
    waited = run.last_step - t_fit
    passed = float(log_delay.cdf(math.log(waited))) if waited > 0 else 0.0
    if passed > 0.95:
        return None, "No forecast: the run has already waited longer than the others would suggest."
    quantiles = log_delay.ppf(passed + (1 - passed) * np.array([0.5, 0.1, 0.9]))
    if not quantiles[2] - quantiles[1] < math.log(1000):
        return None, "No forecast: the other runs disagree too much."
    if beyond > 1.01:
        notes.append("The setting lies outside theirs, which widens the interval.")
    fitted = sum(other.found.t_fit > 0 and math.isnan(other.found.t_transition) for other in like)
    if fitted:
        notes.append(f"It assumes a transition, which {fitted} of the other runs never made.")
    if hovering:
        notes.append(f"It leaves out {hovering} whose held-out accuracy is {near}.")
    words = f"It rests on {len(known)} finished run{'s' * (len(known) > 1)}."
    return Forecast(*(round(t_fit + math.exp(q)) for q in quantiles)), " ".join([words, *notes])


def _predict(every: list[AtFit], rates: list[float], y: np.ndarray) -> "scipy.stats.rv_continuous":
    """The distribution of the first run's log delay, given `y`, the others'.

    It is a Gaussian process of unknown scale: a line, an offset that like settings share, and
    noise. Without the offset, many seeds of one setting would pass for knowledge of all others.
    """
    table = pd.DataFrame(every)
    with np.errstate(divide="ignore"):
        logits = scipy.special.logit(table["val_acc"].clip(0.01, 0.99))
        columns = [
            np.log(rates),
            np.log(table["lr"]),
            logits,
            table["fall"],
            np.log(table["v_first"]),
        ]
    known = np.stack([c if np.isfinite(c).all() else np.zeros(len(c)) for c in columns], 1)
    x, setting = (known - known[1:].mean(0))[:, :4], known[:, [0, 1, 4]]
    apart = scipy.spatial.distance.cdist(setting, setting, "cityblock")
    covariance = (x * _SLOPE_SPREADS**2) @ x.T + _SETTING_SPREAD**2 * np.exp(-apart / _ALIKE)
    covariance = covariance / _SEED_SPREAD**2 + np.eye(len(x)) + 1e4  # the level is left free
    level = np.mean(y - x[1:] @ _SLOPES)
    residual, shared = y - x[1:] @ _SLOPES - level, covariance[0, 1:]
    weights, explained = np.linalg.solve(covariance[1:, 1:], np.c_[residual, shared]).T
    freedom = _PRIOR_RUNS + len(y) - 1
    variance = (_PRIOR_RUNS * _SEED_SPREAD**2 + residual @ weights) / freedom
    spread = math.sqrt(variance * (covariance[0, 0] - shared @ explained))
    return scipy.stats.t(freedom, level + x[0] @ _SLOPES + shared @ weights, spread)
