"""The rules of the `modular.*` claims in data/claims.csv that a lambda sweep can judge."""

import math

import pandas as pd

from nhtlib.analysis._events import REGIMES
from nhtlib.analysis._findings import Finding
from nhtlib.analysis._fits import fit_exponent, fit_line
from nhtlib.analysis._rules import finished_at, if_seeds_agree, in_order, listed, span

R2 = 0.97


def judge_modular(runs: pd.DataFrame) -> list[Finding]:
    """Judge a lambda sweep, given as `summarise` returns it. Diverged runs take no part."""
    runs = finished_at(runs)
    return [
        _grokking(runs),
        _norm_gap(runs),
        _contraction(runs),
        _delay_vs_decay(runs),
        if_seeds_agree(_three_regimes, runs),
        if_seeds_agree(_fourier, runs),
    ]


def delay_r2(runs: pd.DataFrame) -> float:
    """R² of the delay against 1/λ, for λ from 0.1 to 1.

    NaN unless there are three such values, and every run at them makes a transition.
    """
    middle = runs[runs["weight_decay"].between(0.1, 1)]
    if middle["weight_decay"].nunique() < 3 or middle["delay"].isna().any():
        return math.nan
    return fit_line(1 / middle["weight_decay"], middle["delay"]).r2


def _grokking(runs: pd.DataFrame) -> Finding:
    at_one = runs[runs["weight_decay"] == 1]
    ratio = at_one["t_transition"] / at_one["t_fit"]
    if ratio.empty or ratio.isna().any():
        return Finding("modular.grokking", None, "needs every run at λ = 1 to fit and generalise")
    ours = (
        f"fits at step {span(at_one['t_fit'], ',.0f')} and generalises at "
        f"{span(at_one['t_transition'], ',.0f')}, {span(ratio, '.2f')} times as late"
    )
    return Finding("modular.grokking", (ratio >= 1.5).all(), ours)


def _norm_gap(runs: pd.DataFrame) -> Finding:
    general = runs[(runs["weight_decay"] <= 1) & (runs["regime"] == "intermediate")]
    if general.empty:
        return Finding("modular.norm_gap", None, "no run with λ ≤ 1 generalises")
    ratio = general["v_fit"] / general["v_transition"]
    ours = f"V at the fit is {span(ratio, '.1f')} times V at the transition, in {len(ratio)} runs"
    return Finding("modular.norm_gap", (ratio > 1).all(), ours)


def _contraction(runs: pd.DataFrame) -> Finding:
    fitted = runs.dropna(subset=["contraction_r2", "contraction_multiple"])
    if fitted.empty:
        return Finding("modular.contraction", None, "no run fits its training set in time")
    r2, rate = fitted["contraction_r2"].median(), fitted["contraction_multiple"].median()
    ours = (
        f"median R² {r2:.3f} and median rate {rate:.2f} lr·λ over the {len(fitted)} runs that fit; "
        f"R² is above {R2} in {(fitted['contraction_r2'] > R2).sum()} of them"
    )
    return Finding("modular.contraction", r2 > R2 and rate >= 1, ours)


def _delay_vs_decay(runs: pd.DataFrame) -> Finding:
    fitted = runs[runs["t_fit"].notna() & (runs["weight_decay"] > 0)]
    if math.isnan(r2 := delay_r2(fitted)):
        ours = "needs three values of λ from 0.1 to 1, with a transition in every run"
        return Finding("modular.delay_vs_decay", None, ours)
    middle = fitted[fitted["weight_decay"].between(0.1, 1)]
    overall = fit_line(1 / fitted["weight_decay"], fitted["delay_bound"]).r2
    power = fit_exponent(fitted["weight_decay"], fitted["delay_bound"], fitted["delay"].isna())
    ours = (
        f"R² {r2:.3f} over {len(middle)} runs with λ from 0.1 to 1. Over all {len(fitted)} runs "
        f"that fit, {fitted['delay'].isna().sum()} of them censored: R² {overall:.2f} at their "
        f"bounds, and {power}"
    )
    if at_once := (fitted["delay_bound"] <= 0).sum():
        ours += f", which leaves out {at_once} with no delay at all"
    return Finding("modular.delay_vs_decay", r2 > R2, ours)


def _three_regimes(runs: pd.DataFrame) -> Finding:
    found = in_order("modular.three_regimes", runs, "regime", REGIMES)
    weak = runs[runs["regime"] == "weak"]
    if weak.empty:
        return found
    note = f"weak runs are only censored, at step {span(weak['last_step'], ',.0f')}"
    return Finding(found.claim, found.holds, f"{found.ours}; {note}")


def _fourier(runs: pd.DataFrame) -> Finding:
    general = runs[runs["regime"] == "intermediate"]
    if general.empty:
        return Finding("modular.fourier", None, "no run generalises")
    halved = 2 * general["frequencies_final"] <= general["frequencies_fit"]
    always = halved.groupby(general["weight_decay"]).all()
    where = f"λ = {listed(always.index[always], 'g')}" if always.any() else "no λ"
    ours = (
        f"90% of the power takes {span(general['frequencies_fit'], '.0f')} frequencies at the fit "
        f"and {span(general['frequencies_final'], '.0f')} at the end. The count halves in "
        f"{halved.sum()} of the {len(halved)} runs that generalise, and in every seed at {where}"
    )
    return Finding("modular.fourier", halved.all(), ours)
