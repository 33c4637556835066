"""Predicts a run's transition from finished runs of the same task.

The log of the delay is linear in the log of lr x weight decay and in the logit of the validation
accuracy at the fit. A prior holds the slopes near the delay law's, -1 and 0, so that a few runs at
one setting still give a forecast, and one that widens with the distance from them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # which loads each submodule at its first use

from nhtlib._diagnostics.events import Events

_SLOPES, _SLOPE_SPREAD = np.array([-1.0, 0.0]), 0.2
_SPREAD, _SPREAD_RUNS = 0.3, 2  # of log delay about the line: a prior worth this many runs
_REACH = 4  # the factor in lr x weight decay beyond which a forecast is declined


class Forecast(NamedTuple):
    """The median transition step, and an 80% interval."""

    step: int
    low: int
    high: int


def forecast(run: Events, like: Sequence[Events]) -> tuple[Forecast | None, str]:
    """The forecast, or None if it is declined; and a sentence that says how or why."""
    known = [other for other in like if other.t_transition > other.t_fit]
    if math.isnan(run.t_fit):
        return None, "No forecast: the run has not fitted yet."
    if not known:
        return None, "No forecast: no run to compare with fits and later makes a transition."
    if run.decay_rate == 0 and all(other.decay_rate != 0 for other in known):
        return None, "No forecast: this run has no weight decay, unlike those to compare with."

    every, notes = [run, *known], []
    rates, basis = [each.decay_rate for each in every], "lr × weight decay"
    if not all(rate > 0 for rate in rates):
        rates, basis = [each.fall_rate for each in every], "the norm's rate of fall up to the fit"
        notes.append(f"Not every log has a learning rate and a weight decay, so it uses {basis}.")
    if not all(rate > 0 for rate in rates):
        return None, (
            "No forecast: it needs, in every log, a learning rate and a weight decay above 0, or "
            "a norm that falls up to the fit."
        )
    beyond = max(rates[0] / max(rates[1:]), min(rates[1:]) / rates[0])
    if beyond > _REACH:
        return None, f"No forecast: {basis} is a factor of {beyond:.3g} outside the other runs'."
    logits = scipy.special.logit(np.clip([each.val_at_fit for each in every], 0.01, 0.99))
    features = np.stack(
        [np.log(rates), logits if np.isfinite(logits).all() else 0 * np.log(rates)], 1
    )
    log_delay = _predict(features, np.log([other.t_transition - other.t_fit for other in known]))

    # A run that is still waiting has ruled out the shortest delays.
    waited = run.last_step - run.t_fit if math.isnan(run.t_transition) else 0
    passed = float(log_delay.cdf(math.log(waited))) if waited > 0 else 0.0
    if passed > 0.95:
        return None, "No forecast: the run has already waited longer than the others would suggest."
    delays = np.exp(log_delay.ppf(passed + (1 - passed) * np.array([0.5, 0.1, 0.9])))
    found = Forecast(*(round(run.t_fit + delay) for delay in delays))
    if beyond > 1.01:
        notes.append("The setting lies outside theirs, which widens the interval.")
    if stuck := sum(math.isnan(o.t_transition) and not math.isnan(o.t_fit) for o in like):
        notes.append(
            f"It assumes a transition, which {stuck} other run{'s' * (stuck > 1)} never made."
        )
    sentence = (
        f"Judging by {len(known)} finished run{'s' * (len(known) > 1)}, the transition comes near "
        f"step {found.step:,} (80% interval {found.low:,} to {found.high:,})."
    )
    return found, " ".join([sentence, *notes])


def _predict(features: np.ndarray, y: np.ndarray) -> "scipy.stats.rv_continuous":
    """Bayesian ridge regression: the distribution of `y` at the first row, given the others."""
    centred = features - features[1:].mean(0)
    new, x = centred[0], centred[1:]
    residual = y - y.mean() - x @ _SLOPES
    precision = x.T @ x + (_SPREAD / _SLOPE_SPREAD) ** 2 * np.eye(2)
    shift = np.linalg.solve(precision, x.T @ residual)
    freedom = _SPREAD_RUNS + len(y) - 1
    variance = (_SPREAD_RUNS * _SPREAD**2 + residual @ (residual - x @ shift)) / freedom
    leverage = 1 / len(y) + new @ np.linalg.solve(precision, new)
    return scipy.stats.t(
        freedom, y.mean() + new @ (_SLOPES + shift), math.sqrt(variance * (1 + leverage))
    )
