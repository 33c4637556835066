"""The rules of the `cifar.*` claims in data/claims.csv."""

import numpy as np
import pandas as pd

from nhtlib.analysis._events import SMALLEST_RISE
from nhtlib.analysis._findings import Finding
from nhtlib.analysis._fits import fit_exponent, spearman
from nhtlib.analysis._rules import finished_at, if_seeds_agree, in_order, listed, span, within
from nhtlib.analysis._shape import SHAPES

_WEAK, _MIDDLE, _STRONG = (0.001, 0.01), (0.05, 0.3), (0.5, 1.0)
_LAMBDA, _RHO = 0.1, 0.95  # what each of the paper's sweeps holds while it varies the other
_RHOS = [0.5, 0.8, 0.95, 1.0]

# claim: the lambdas, the column, the paper's range widened as the rule says, and a format
_RANGES = {
    "cifar.weak_accuracy": (_WEAK, "clean_acc", (0.53, 0.74), ".1%"),
    "cifar.middle_accuracy": (_MIDDLE, "clean_acc", (0.50, 0.63), ".1%"),
    "cifar.strong_accuracy": (_STRONG, "clean_acc", (0.21, 0.49), ".1%"),
    "cifar.weak_norm": (_WEAK, "v_final", (5000 / 1.5, 14000 * 1.5), ",.0f"),
    "cifar.middle_decay": ((0.3, 0.3), "decay", (0.116, 0.316), ".1%"),
    "cifar.strong_decay": (_STRONG, "decay", (0.32, 0.74), ".1%"),
}


def judge_weight_decay(
    runs: pd.DataFrame, contrast: pd.DataFrame, parameters: int
) -> list[Finding]:
    """Judge a lambda sweep at rho = 0.95, given as `summarise` returns it.

    `contrast` holds runs at rho = 0.5 and 1, and `parameters` is the paper-size model's count.
    """
    runs = finished_at(runs, rho=_RHO)
    return [
        Finding("cifar.parameters", parameters == 287_850, f"{parameters:,}"),
        if_seeds_agree(lambda r: in_order("cifar.three_regimes", r, "norm_shape", SHAPES), runs),
        if_seeds_agree(_decay_monotone, runs),
        if_seeds_agree(_best_decay, runs),
        _delay_law_fails(runs),
        _norm_gap(runs, finished_at(contrast, weight_decay=_LAMBDA)),
        *(_in_range(claim, runs) for claim in _RANGES),
    ]


def judge_correlation(runs: pd.DataFrame, seeds: pd.DataFrame) -> list[Finding]:
    """Judge a rho sweep at lambda = 0.1, and the `seeds` of its run at rho = 0.95."""
    runs = finished_at(runs, weight_decay=_LAMBDA)
    seeds = finished_at(seeds, weight_decay=_LAMBDA, rho=_RHO)
    return [
        if_seeds_agree(_rho_monotone, runs),
        if_seeds_agree(_perfect_shortcut, runs),
        _by_rho("cifar.rho_accuracy", runs, "clean_acc", [0.782, 0.748, 0.585], 0.05, ".1%"),
        _by_rho("cifar.rho_reliance", runs, "shortcut_acc", [0.4, 0.7, 0.7], 0.2, ".2f"),
        _seed_shape(seeds),
        _seed_spread(seeds),
    ]


def _means(runs: pd.DataFrame, column: str, band: tuple[float, float]) -> pd.Series:
    return runs[runs["weight_decay"].between(*band)].groupby("weight_decay")[column].mean()


def _in_range(claim: str, runs: pd.DataFrame) -> Finding:
    band, column, (low, high), form = _RANGES[claim]
    means = _means(runs.assign(decay=runs["decay_percent"] / 100), column, band)
    if means.empty:
        return Finding(claim, None, f"needs λ = {span(band, 'g')} at ρ = {_RHO}")
    return Finding(claim, means.between(low, high).all(), span(means, form))


def _decay_monotone(runs: pd.DataFrame) -> Finding:
    means = _means(runs, "decay_percent", (0, np.inf))
    if len(means) < 7:
        return Finding("cifar.decay_monotone", None, f"needs 7 values of λ at ρ = {_RHO}")
    rank = spearman(means.index, means)
    ours = f"Spearman {rank:.2f}; decay of {listed(means, '.1f')}% as λ rises"
    return Finding("cifar.decay_monotone", rank >= 0.9, ours)


def _best_decay(runs: pd.DataFrame) -> Finding:
    weak, middle, strong = (_means(runs, "clean_acc", b).max() for b in (_WEAK, _MIDDLE, _STRONG))
    if np.isnan([weak, middle, strong]).any():
        return Finding("cifar.best_decay", None, f"needs a λ in each band at ρ = {_RHO}")
    ours = f"best mean accuracy: weak {weak:.1%}, intermediate {middle:.1%}, strong {strong:.1%}"
    return Finding("cifar.best_decay", middle > max(weak, strong), ours)


def _delay_law_fails(runs: pd.DataFrame) -> Finding:
    fitted = runs[runs["t_fit"].notna() & (runs["weight_decay"] > 0)]
    moving = fitted.dropna(subset="delay")["weight_decay"].nunique()
    if moving < 4:
        return Finding("cifar.delay_law_fails", None, f"{moving} values of λ transition; needs 4")
    power = fit_exponent(fitted["weight_decay"], fitted["delay_bound"], fitted["delay"].isna())
    ours = f"{power} over {len(fitted)} runs, {fitted['delay'].isna().sum()} of them censored"
    return Finding("cifar.delay_law_fails", not power.low <= -1 <= power.high, ours)


def _norm_gap(runs: pd.DataFrame, contrast: pd.DataFrame) -> Finding:
    def rule(runs: pd.DataFrame) -> Finding:
        risen = runs[runs["accuracy_rise"].round(9) >= SMALLEST_RISE]
        if risen.empty:
            return Finding("cifar.norm_gap", None, "no run's clean accuracy rises by 5 points")
        larger = risen["v_fit"] > risen["v_final"]
        ours = (
            f"V at the fit is above V at the end in {larger.sum()} of the {len(larger)} runs whose "
            f"clean accuracy rises (ratios {span(risen['v_fit'] / risen['v_final'], '.2f')})"
        )
        return Finding("cifar.norm_gap", larger.all(), ours)

    found, final = if_seeds_agree(rule, runs), contrast.groupby("rho")["v_final"].mean()
    if not {0.5, 1.0} <= set(final.index):
        return found
    pure = f"final V is {final[1.0]:,.0f} at ρ = 1 and {final[0.5]:,.0f} at ρ = 0.5"
    return Finding(found.claim, found.holds, f"{found.ours}; {pure}")


def _rho_monotone(runs: pd.DataFrame) -> Finding:
    means = runs.groupby("rho")["clean_acc"].mean().reindex(_RHOS)
    if means.isna().any():
        return Finding("cifar.rho_monotone", None, f"needs ρ = {listed(_RHOS, 'g')} at λ = 0.1")
    ours = f"{listed(means, '.1%')} at ρ = {listed(_RHOS, 'g')}"
    return Finding("cifar.rho_monotone", (np.diff(means) < 0).all(), ours)


def _perfect_shortcut(runs: pd.DataFrame) -> Finding:
    perfect = runs[runs["rho"] == 1]
    if perfect.empty:
        return Finding("cifar.perfect_shortcut", None, f"needs ρ = 1 at λ = {_LAMBDA}")
    clean, reliance = perfect["clean_acc"].mean(), perfect["shortcut_acc"].mean()
    ours = f"{clean:.1%}, reliance {reliance:.2f}"
    return Finding("cifar.perfect_shortcut", clean <= 0.15 and reliance == 1, ours)


def _by_rho(
    claim: str, runs: pd.DataFrame, column: str, paper: list[float], margin: float, form: str
) -> Finding:
    means = runs.groupby("rho")[column].mean().reindex(_RHOS[:3])
    if means.isna().any():
        return Finding(claim, None, f"needs ρ = {listed(_RHOS[:3], 'g')} at λ = {_LAMBDA}")
    return Finding(claim, within(means, paper, margin), listed(means, form))


def _seed_shape(seeds: pd.DataFrame) -> Finding:
    peaked = seeds["norm_shape"] == "peak-then-decay"
    ours = f"{peaked.sum()} of {len(peaked)}"
    if len(seeds):
        ours += f"; decay of {span(seeds['decay_percent'], '.1f')}%"
    too_few = peaked.all() and seeds["seed"].nunique() < 4
    return Finding("cifar.seed_shape", None if too_few else peaked.all(), ours)


def _seed_spread(seeds: pd.DataFrame) -> Finding:
    if (count := seeds["seed"].nunique()) < 4:
        return Finding("cifar.seed_spread", None, f"needs 4 seeds, has {count}")
    spread = 100 * seeds["clean_acc"].std()
    return Finding("cifar.seed_spread", spread <= 5, f"{spread:.1f} points")
