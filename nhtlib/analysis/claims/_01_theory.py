"""The `theory.*` claims, judged on the tables of `nhtlib.theory`."""

from functools import partial

import numpy as np
import pandas as pd

from nhtlib.analysis.claims.claim import Answer, Finding, claim, in_order, listed, span
from nhtlib.analysis.claims.ruling import Ruling
from nhtlib.analysis.events import REGIMES, regime
from nhtlib.analysis.fits import fit_contraction, fit_line

_theory = partial(claim, kind="theory")


def judge_theory(
    noisy: pd.DataFrame,
    delays: pd.DataFrame,
    optimisers: pd.DataFrame,
    regimes: pd.DataFrame,
    layered: pd.DataFrame,
    trapped: pd.DataFrame,
) -> list[Finding]:
    """Judge the tables of `nhtlib.theory`: `contraction`, three of `escapes`, and the others."""
    bounds = [contraction(noisy), noise_floor(noisy), delay_law(delays), lower_bound(optimisers)]
    return [*bounds, sufficiency(trapped), three_regimes(regimes), layer_order(layered)]


@_theory("theory.contraction", "3.1")
def contraction(noisy: pd.DataFrame) -> Answer:
    """On the shortcut manifold E[V] obeys the bound of eq. 3.
    Rule: simulated mean never above the bound by more than 3 standard errors; give the measured
    rate in units of lr*lambda."""
    above = noisy["mean"] > (noisy["bound"] + 3 * noisy["error"]) * (1 + 1e-12)
    rate = fit_contraction(noisy["step"], noisy["mean"]).rate
    multiple = rate / (noisy["lr"] * noisy["weight_decay"]).iloc[0]
    ours = f"above the bound at {above.sum()} of {len(above):,} steps; rate {multiple:.2f} lr·λ"
    return not above.any(), ours


@_theory("theory.noise_floor", "A")
def noise_floor(noisy: pd.DataFrame) -> Answer:
    """V settles at or below lr·σ²/λ. Rule: simulated plateau at or below it; give the ratio."""
    last, rate = noisy.tail(len(noisy) // 4), fit_contraction(noisy["step"], noisy["mean"]).rate
    if not np.exp(-rate * last["step"].min()) < 0.01 * last["mean"].mean():
        return None, "V has not settled; simulate more steps"
    ratio = (last["mean"] / last["floor"]).mean()
    return ratio <= 1, f"V settles at {ratio:.2f} times that level"


@_theory("theory.delay_law", "3.3")
def delay_law(runs: pd.DataFrame) -> Answer:
    """Delay grows as log(shortcut V ÷ structured V)/(lr·λ).
    Rule: linear model with known V_sc and V_st; each factor varied tenfold or more; R2 > 0.97 and
    log-log exponents within 0.1 of -1."""
    factors = runs[["lr", "weight_decay", "log_ratio"]]
    if not ((factors.max() / factors.min() >= 10 - 1e-9).all() and (runs["delay"] > 0).all()):
        return None, "needs each factor varied tenfold, and a transition in every run"
    line = fit_line(runs.eval("log_ratio / (lr * weight_decay)"), runs["delay"])
    powers = np.linalg.lstsq(np.log(factors).assign(constant=1), np.log(runs["delay"]))[0][:3]
    return line.r2 > 0.97 and np.allclose(powers, [-1, -1, 1], rtol=0, atol=0.1), (
        f"R² {line.r2:.4f} over {len(runs)} runs; exponents {listed(powers, '.2f')} for lr, λ and "
        f"the log ratio; the delay is {line.slope:.2f} times the paper's expression"
    )


@_theory("theory.lower_bound", "3.2")
def lower_bound(runs: pd.DataFrame) -> Answer:
    """No first-order regularised method is faster than that order.
    Rule: delay*lr*lambda/log ratio stays bounded away from 0 as lambda falls, for SGD, momentum,
    Adam with L2 and AdamW."""
    # We read "bounded away from 0" as: it does not halve over the last tenfold fall in λ.
    runs = runs[runs["meets_a3"]].eval("scaled = delay * lr * weight_decay / log_ratio")
    table = runs.groupby(["weight_decay", "optimiser"])["scaled"].min().unstack()
    tenfold = table.index[table.index >= table.index.min() * (10 - 1e-9)]
    if table.shape[1] < 4 or tenfold.empty or runs["delay"].isna().any():
        return None, "needs four optimisers, λ varied tenfold under A3, and no run that stays"
    before, after = table.loc[tenfold[0]], table.iloc[0]
    changes = "; ".join(f"{name} {before[name]:.2g} to {after[name]:.2g}" for name in table)
    ours = f"delay·lr·λ ÷ log ratio, as λ falls from {tenfold[0]:g} to {table.index[0]:g}"
    return (after >= before / 2).all(), f"{ours}: {changes}"


@_theory("theory.sufficiency", "3.3")
def sufficiency(path: pd.DataFrame) -> Answer:
    """A1 to A5 suffice for a transition.
    Rule: not reproduced if a problem that meets A1 to A5 makes no transition in 20 times the
    predicted delay."""
    last = path.iloc[-1]
    ours = f"from the shortcut at 3, θ is {last['theta']:.2f} after {last['predicted']:.0f} times"
    ours += " the predicted delay; the structured solution is at 1"
    # An escape on one problem would not prove the theorem, so this rule can only refute it.
    refuted = last["meets_a3"] and last["predicted"] >= 20 and not path["escaped"].any()
    return False if refuted else None, ours


@_theory("theory.three_regimes", "3.3")
def three_regimes(runs: pd.DataFrame) -> Answer:
    """Weak, intermediate and strong decay keep the shortcut, leave it late, and never fit.
    Rule: all three seen in that order in the linear model under a fixed budget."""
    words = list(map(regime, runs["t_fit"], runs["t_transition"]))
    return in_order(runs.assign(regime=words), "regime", REGIMES)


@_theory("theory.layer_order", "4.2")
def layer_order(layered: pd.DataFrame) -> Answer:
    """A layer with a larger shortcut share escapes sooner.
    Rule: escape time falls as alpha rises in a layered model where alpha is set."""
    times = layered[layered["escaped"]].groupby("share")["step"].min()
    if len(times) < max(2, layered["share"].nunique()):
        return None, "needs two layers or more, and all to escape"
    curves = (curve for _, curve in layered.groupby("share"))
    rates = np.array([fit_contraction(curve["step"], curve["sq_norm"]).rate for curve in curves])
    ours = (
        f"escape at steps {'; '.join(f'{t:,}' for t in times)} for α = {listed(times.index, 'g')}. "
        f"Each layer contracts at {span(rates / rates[0], '.2f')} times the first one's rate"
    )
    same = "Every layer contracts at the same rate, so the order is not the proposition's mechanism"
    caveat = same if np.allclose(rates, rates[0], rtol=0.05, atol=0) else ""
    return Ruling((np.diff(times) < 0).all(), ours, caveat=caveat)
