"""The rules of the `theory.*` claims in data/claims.csv."""

import numpy as np
import pandas as pd

from nhtlib.analysis._events import REGIMES, regime
from nhtlib.analysis._findings import Finding
from nhtlib.analysis._fits import fit_contraction, fit_line
from nhtlib.analysis._rules import in_order, listed, span

_FACTORS = ["lr", "weight_decay", "log_ratio"]


def judge_theory(
    noisy: pd.DataFrame,
    delays: pd.DataFrame,
    optimisers: pd.DataFrame,
    regimes: pd.DataFrame,
    layered: pd.DataFrame,
    trapped: pd.DataFrame,
) -> list[Finding]:
    """Judge the tables of `nhtlib.theory`: `contraction`, three of `escapes`, and the others."""
    words = list(map(regime, regimes["t_fit"], regimes["t_transition"]))
    return [
        _contraction(noisy),
        _noise_floor(noisy),
        _delay_law(delays),
        _lower_bound(optimisers[optimisers["meets_a3"]]),
        _sufficiency(trapped),
        in_order("theory.three_regimes", regimes.assign(regime=words), "regime", REGIMES),
        _layer_order(layered),
    ]


def _rate(noisy: pd.DataFrame) -> float:
    return fit_contraction(noisy["step"], noisy["mean"]).rate


def _contraction(noisy: pd.DataFrame) -> Finding:
    above = noisy["mean"] > (noisy["bound"] + 3 * noisy["error"]) * (1 + 1e-12)
    multiple = _rate(noisy) / (noisy["lr"] * noisy["weight_decay"]).iloc[0]
    ours = f"above the bound at {above.sum()} of {len(above):,} steps; rate {multiple:.2f} lr·λ"
    return Finding("theory.contraction", not above.any(), ours)


def _noise_floor(noisy: pd.DataFrame) -> Finding:
    last = noisy.tail(len(noisy) // 4)
    if not np.exp(-_rate(noisy) * last["step"].min()) < 0.01 * last["mean"].mean():
        return Finding("theory.noise_floor", None, "V has not settled; simulate more steps")
    ratio = (last["mean"] / last["floor"]).mean()
    return Finding("theory.noise_floor", ratio <= 1, f"V settles at {ratio:.2f} times that level")


def _delay_law(runs: pd.DataFrame) -> Finding:
    tenfold = runs[_FACTORS].max() / runs[_FACTORS].min() >= 10 - 1e-9
    if not (tenfold.all() and (runs["delay"] > 0).all()):
        ours = "needs each factor varied tenfold, and a transition in every run"
        return Finding("theory.delay_law", None, ours)
    line = fit_line(runs.eval("log_ratio / (lr * weight_decay)"), runs["delay"])
    design = np.log(runs[_FACTORS]).assign(constant=1)
    powers = np.linalg.lstsq(design, np.log(runs["delay"]))[0][:3]
    ours = (
        f"R² {line.r2:.4f} over {len(runs)} runs; exponents {listed(powers, '.2f')} for lr, λ and "
        f"the log ratio; the delay is {line.slope:.2f} times the paper's expression"
    )
    holds = line.r2 > 0.97 and np.allclose(powers, [-1, -1, 1], rtol=0, atol=0.1)
    return Finding("theory.delay_law", holds, ours)


def _lower_bound(runs: pd.DataFrame) -> Finding:
    """Bounded away from 0 is read as: it does not halve over the last tenfold fall in lambda."""
    scaled = runs.assign(scaled=runs.eval("delay * lr * weight_decay / log_ratio"))
    table = scaled.groupby(["weight_decay", "optimiser"])["scaled"].min().unstack()
    tenfold = table.index[table.index >= table.index.min() * (10 - 1e-9)]
    if table.shape[1] < 4 or tenfold.empty or runs["delay"].isna().any():
        ours = "needs four optimisers, a tenfold range of λ under A3, and every run to transition"
        return Finding("theory.lower_bound", None, ours)
    before, after = table.loc[tenfold[0]], table.iloc[0]
    changes = "; ".join(f"{name} {before[name]:.2g} to {after[name]:.2g}" for name in table)
    ours = (
        f"delay·lr·λ ÷ log ratio, as λ falls from {tenfold[0]:g} to {table.index[0]:g}: {changes}"
    )
    return Finding("theory.lower_bound", (after >= before / 2).all(), ours)


def _sufficiency(path: pd.DataFrame) -> Finding:
    last = path.iloc[-1]
    ours = f"from the shortcut at 3, θ is {last['theta']:.2f} after {last['predicted']:.0f} times"
    ours += " the predicted delay; the structured solution is at 1"
    # An escape on one problem would not prove the theorem, so this rule can only refute it.
    refuted = last["meets_a3"] and last["predicted"] >= 20 and not path["escaped"].any()
    return Finding("theory.sufficiency", False if refuted else None, ours)


def _layer_order(layered: pd.DataFrame) -> Finding:
    times = layered[layered["escaped"]].groupby("share")["step"].min()
    if len(times) < max(2, layered["share"].nunique()):
        return Finding("theory.layer_order", None, "needs two layers or more, and all to escape")
    curves = (curve for _, curve in layered.groupby("share"))
    rates = np.array([fit_contraction(curve["step"], curve["sq_norm"]).rate for curve in curves])
    ours = (
        f"escape at steps {'; '.join(f'{t:,}' for t in times)} for α = {listed(times.index, 'g')}. "
        f"Each layer contracts at {span(rates / rates[0], '.2f')} times the first one's rate"
    )
    return Finding("theory.layer_order", (np.diff(times) < 0).all(), ours)
