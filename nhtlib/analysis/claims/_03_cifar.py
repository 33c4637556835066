"""The claims about SimpleCNN on coloured CIFAR-10: `cifar.*`, `phase.*` and `layer.*`."""

from functools import partial

import numpy as np
import pandas as pd

from nhtlib.analysis.claims.claim import (
    PLAIN,
    Answer,
    Finding,
    also_varied,
    claim,
    finished,
    in_order,
    listed,
    paper_values,
    span,
    within,
)
from nhtlib.analysis.claims.ruling import Ruling
from nhtlib.analysis.events import SHAPES, SMALLEST_RISE
from nhtlib.analysis.fits import fit_exponent, spearman
from nhtlib.analysis.margins import above, falling, jackknife, means, ranked

CIFAR = {"task": "cifar", "blank_images": False, "train_fraction": 1, **PLAIN}
_CNN = CIFAR | {"model": "simple_cnn"}
_CENTRAL = _CNN | {"weight_decay": 0.1, "rho": 0.95}
DECAY_BANDS = {"weak": (0.001, 0.01), "middle": (0.05, 0.3), "strong": (0.5, 1.0)}  # the paper's λ
_WEAK, _MIDDLE, _STRONG = DECAY_BANDS.values()
_RHOS = [0.5, 0.8, 0.95, 1.0]
_CHANCE = 0.1
_ON_RISES = "Judged on the clean rise, which the paper may mean by a transition"
# From the caption of Figure 3: each region's lambdas, rhos and clean accuracy, lowest to highest.
_REGIONS = {
    "shortcut-dominated": ((0, 0.01), (0.95, 1), (0, 0.15)),
    "transition": ((0.05, 0.3), (0.8, 0.95), (0.55, 0.78)),
    "structured": ((0.05, 0.3), (0, 0.8), (0.75, 1)),
    "suppressed": ((0.5, 1), (0, 0.95), (0, 0.44)),  # at rho = 1 the shortcut would explain it
}

_by_decay = partial(claim, needs=_CNN | {"rho": 0.95}, over=["weight_decay"], each_seed=True)
_decay_value = partial(_by_decay, kind="value", each_seed=False)
_by_rho = partial(claim, needs=_CNN | {"weight_decay": 0.1}, over=["rho"], each_seed=True)
_rho_value = partial(_by_rho, kind="value", each_seed=False)
_by_both = partial(claim, needs=_CNN, over=["weight_decay", "rho"])
_any_seeds = partial(claim, needs=_CENTRAL)
_four_seeds = partial(claim, needs=_CENTRAL | {"seeds": 4})
_layers = partial(_four_seeds, unfair="our initial variance and rate can move the layers' peaks")


def judge_weight_decay(
    runs: pd.DataFrame, contrast: pd.DataFrame, parameters: int, repeats: pd.DataFrame | None = None
) -> list[Finding]:
    """Judge a lambda sweep at rho = 0.95, given as `summarise` returns it.

    `contrast` holds runs at rho = 0.5 and 1, and `parameters` is the paper-size model's count.
    `repeats` holds runs with several seeds, whose spread a sweep with one seed borrows.
    """
    trends = [three_regimes(runs), decay_monotone(runs, repeats), best_decay(runs, repeats)]
    values = weak_accuracy, middle_accuracy, strong_accuracy, weak_norm, middle_decay, strong_decay
    found = [size(parameters), *trends, delay_law_fails(runs), norm_gap(runs, finished(contrast))]
    return found + [rule(runs) for rule in values]


def judge_correlation(runs: pd.DataFrame, seeds: pd.DataFrame) -> list[Finding]:
    """Judge a rho sweep at lambda = 0.1, and the `seeds` of its run at rho = 0.95."""
    rules = rho_monotone, perfect_shortcut, rho_accuracy, rho_reliance
    return [*(rule(runs) for rule in rules), seed_shape(seeds, runs), seed_spread(seeds)]


def judge_phase(
    runs: pd.DataFrame, paper_scale: bool, repeats: pd.DataFrame | None = None
) -> list[Finding]:
    """Judge the plane of lambda and rho, given as `summarise` returns it.

    `repeats` holds more seeds of some cells, which serve only to give the spread.
    """
    return [regions(runs, paper_scale, repeats)]


def judge_layers(runs: pd.DataFrame, curves: pd.DataFrame) -> list[Finding]:
    """Judge the seeds of the run at lambda = 0.1 and rho = 0.95, as `summarise` returns them."""
    return [head_first(runs), head_more(runs), ratio_falls(runs, curves), decay_values(runs)]


@claim("cifar.parameters", "C.1", "287850", "exact")
def size(count: int, paper: np.ndarray) -> Answer:
    """SimpleCNN has 287,850 parameters. Rule: equal."""
    return count == paper[0], f"{count:,}"


@_by_decay("cifar.three_regimes", "5.2")
def three_regimes(runs: pd.DataFrame) -> Answer:
    """The norm grows at λ ≤ 0.01, peaks then decays at 0.05 to 0.3, decays from the start at ≥ 0.5.
    Rule: the three shapes appear in that order as lambda rises; say where the edges fall."""
    bands = [runs[runs["weight_decay"].between(*band)] for band in (_WEAK, _MIDDLE, _STRONG)]
    if any(band.empty for band in bands):
        return None, "needs a λ in each band"
    shares = pd.concat(
        band["norm_shape"].eq(shape).groupby(band["weight_decay"]).mean()
        for band, shape in zip(bands, SHAPES, strict=True)
    )
    odd = listed(shares.index[shares < 0.5], "g")
    caveats = [odd and f"Our edges differ from the paper's, at λ = {odd}", _never_leave(runs)]
    return Ruling(*in_order(runs, "norm_shape", SHAPES), caveat=". ".join(filter(None, caveats)))


@_by_decay("cifar.decay_monotone", "5.5")
def decay_monotone(runs: pd.DataFrame, repeats: pd.DataFrame | None) -> Answer:
    """More weight decay gives more norm decay. Rule: Spearman >= 0.9 over the 7 lambda means."""
    if len(decay := means(runs, "decay_percent", "weight_decay", repeats)) < 7:
        return None, "needs 7 values of λ"
    rank = spearman(decay.index, decay["mean"])
    ours = f"Spearman {rank:.2f}; decay of {listed(decay['mean'], '.1f')}% as λ rises"
    return Ruling(rank >= 0.9, ours, ranked(decay, 0.9))


@_by_decay("cifar.best_decay", "5.2")
def best_decay(runs: pd.DataFrame, repeats: pd.DataFrame | None) -> Answer:
    """Clean accuracy peaks at intermediate λ.
    Rule: best intermediate mean above best weak and best strong mean."""
    accuracy = means(runs, "clean_acc", "weight_decay", repeats)
    bands = [accuracy.loc[low:high] for low, high in (_WEAK, _MIDDLE, _STRONG)]
    if any(band.empty for band in bands):
        return None, "needs a λ in each band"
    best = pd.concat(band.nlargest(1, "mean") for band in bands)
    weak, middle, strong = best["mean"]
    ours = f"best mean accuracy: weak {weak:.1%}, intermediate {middle:.1%}, strong {strong:.1%}"
    return Ruling(middle > max(weak, strong), ours, above(best.iloc[1], best.iloc[::2]).min())


@_by_decay("cifar.delay_law_fails", "5.2", "r = -0.43", each_seed=False, amended=_ON_RISES)
def delay_law_fails(runs: pd.DataFrame) -> Answer:
    """Delay is not proportional to 1/λ.
    Rule: 95% interval of the log-log exponent excludes -1; inconclusive with under 4 lambda values
    that transition."""
    fitted = runs[runs["t_fit"].notna() & (runs["weight_decay"] > 0)]
    censored = fitted["t_clean_rise"].isna()
    if (moving := fitted.loc[~censored, "weight_decay"].nunique()) < 4:
        return None, f"{moving} values of λ have a clean rise; needs 4"
    wait = fitted["t_clean_rise"].fillna(fitted["last_step"]) - fitted["t_fit"]
    power = fit_exponent(fitted["weight_decay"], wait, censored)
    ours = f"the wait for the clean rise has {power} over {len(wait)} runs"
    ours += f", {censored.sum()} of them censored"
    return Ruling(not power.low <= -1 <= power.high, ours, caveat=_never_leave(fitted))


@_by_decay("cifar.norm_gap", "2.2", "up to 37x")
def norm_gap(runs: pd.DataFrame, contrast: pd.DataFrame) -> Answer:
    """The shortcut solution has the larger norm.
    Rule: V at fit > V at the end in runs whose clean accuracy rises by 5 points; also compare rho=1
    with rho=0.5."""
    if (risen := runs[runs["accuracy_rise"].round(9) >= SMALLEST_RISE]).empty:
        return None, "no run's clean accuracy rises by 5 points"
    larger = risen["v_fit"] > risen["v_final"]
    ours = (
        f"Among runs whose clean accuracy rises, V at the fit is above V at the end in "
        f"{larger.sum()} of {len(larger)} (ratio {span(risen['v_fit'] / risen['v_final'], '.2f')})"
    )
    contrast = contrast[contrast["weight_decay"] == 0.1]
    final = contrast.groupby("rho")["v_final"].mean() if "rho" in contrast else {}
    if 0.5 in final and 1 in final and not also_varied(contrast, ["rho"]):
        ours += f"; final V is {final[1.0]:,.0f} at ρ = 1 and {final[0.5]:,.0f} at ρ = 0.5"
    return Ruling(larger.all(), ours, caveat=_never_leave(risen))


@_decay_value("cifar.weak_accuracy", "5.2", "58 to 69%")
def weak_accuracy(runs: pd.DataFrame, paper: np.ndarray) -> Answer:
    """Clean accuracy at λ 0.001 to 0.01. Rule: inside the range widened by 5 points."""
    return _in_range(_in_band(runs, "clean_acc", _WEAK), *_widened(paper, 5))


@_decay_value("cifar.middle_accuracy", "5.2", "55 to 58%")
def middle_accuracy(runs: pd.DataFrame, paper: np.ndarray) -> Answer:
    """Clean accuracy at λ 0.05 to 0.3. Rule: inside the range widened by 5 points."""
    return _in_range(_in_band(runs, "clean_acc", _MIDDLE), *_widened(paper, 5))


@_decay_value("cifar.strong_accuracy", "5.2", "26 to 44%")
def strong_accuracy(runs: pd.DataFrame, paper: np.ndarray) -> Answer:
    """Clean accuracy at λ 0.5 to 1. Rule: inside the range widened by 5 points."""
    return _in_range(_in_band(runs, "clean_acc", _STRONG), *_widened(paper, 5))


@_decay_value("cifar.weak_norm", "5.2", "5000 to 14000")
def weak_norm(runs: pd.DataFrame, paper: np.ndarray) -> Answer:
    """Final V at λ 0.001 to 0.01. Rule: inside the range widened by a factor of 1.5."""
    return _in_range(_in_band(runs, "v_final", _WEAK), paper, paper * [1 / 1.5, 1.5], ",.0f")


@_decay_value("cifar.middle_decay", "5.2", "21.6%")
def middle_decay(runs: pd.DataFrame, paper: np.ndarray) -> Answer:
    """Norm decay at λ 0.3. Rule: within 10 points."""
    return _in_range(_in_band(runs, "decay_percent", (0.3, 0.3)) / 100, *_widened(paper, 10))


@_decay_value("cifar.strong_decay", "5.2", "42 to 64%")
def strong_decay(runs: pd.DataFrame, paper: np.ndarray) -> Answer:
    """Norm decay at λ 0.5 to 1. Rule: inside the range widened by 10 points."""
    return _in_range(_in_band(runs, "decay_percent", _STRONG) / 100, *_widened(paper, 10))


@_by_rho("cifar.rho_monotone", "5.3")
def rho_monotone(runs: pd.DataFrame) -> Answer:
    """Clean accuracy falls as ρ rises. Rule: means strictly fall over the 4 values."""
    clean = means(runs, "clean_acc", "rho").reindex(_RHOS)
    if clean["mean"].isna().any():
        return None, f"needs ρ = {listed(_RHOS, 'g')}"
    ours = f"{listed(clean['mean'], '.1%')} at ρ = {listed(_RHOS, 'g')}"
    return Ruling((np.diff(clean["mean"]) < 0).all(), ours, falling(clean))


@_by_rho("cifar.perfect_shortcut", "5.3", "10.2%, reliance 1.0")
def perfect_shortcut(runs: pd.DataFrame) -> Answer:
    """At ρ=1 the network never leaves the shortcut.
    Rule: clean accuracy <= 15% and reliance 1.0."""
    if (perfect := runs[runs["rho"] == 1]).empty:
        return None, "needs ρ = 1"
    clean, reliance = means(runs, "clean_acc", "rho").loc[1.0], perfect["shortcut_acc"].mean()
    ours = f"{clean['mean']:.1%}, reliance {reliance:.2f}"
    stuck = _never_leave(runs[runs["rho"] == 0.95]) and "No run at ρ = 0.95 leaves it either"
    margin = above(0.15, clean) if reliance == 1 else -np.inf
    return Ruling(clean["mean"] <= 0.15 and reliance == 1, ours, margin, stuck)


@_rho_value("cifar.rho_accuracy", "5.3", "78.2, 74.8, 58.5%")
def rho_accuracy(runs: pd.DataFrame, paper: np.ndarray) -> Answer:
    """Clean accuracy at ρ 0.5, 0.8, 0.95. Rule: mean over seeds within 5 points."""
    return _at_three_rhos(runs, "clean_acc", paper / 100, 0.05, ".1%")


@_rho_value("cifar.rho_reliance", "5.3", "0.4, 0.7, 0.7")
def rho_reliance(runs: pd.DataFrame, paper: np.ndarray) -> Answer:
    """Shortcut reliance at ρ 0.5, 0.8, 0.95. Rule: within 0.2."""
    return _at_three_rhos(runs, "shortcut_acc", paper, 0.2, ".2f")


@_any_seeds("cifar.seed_shape", "5.4", "4 of 4")
def seed_shape(runs: pd.DataFrame, others: pd.DataFrame) -> Answer:
    """Every seed peaks then decays at λ=0.1, ρ=0.95. Rule: 4 of 4."""
    peaked = runs["norm_shape"] == "peak-then-decay"
    ours = f"{peaked.sum()} of {len(peaked)}; decay of {span(runs['decay_percent'], '.1f')}%"
    also = others.loc[others["rho"] == 1, "norm_shape"] == "peak-then-decay"
    same = f"The control with ρ = 1 has the same shape, in {also.sum()} of {len(also)} runs"
    caveat = ". ".join(filter(None, [same * bool(also.any()), _never_leave(runs)]))
    holds = None if peaked.all() and runs["seed"].nunique() < 4 else peaked.all()
    return Ruling(holds, ours, caveat=caveat)


@_four_seeds("cifar.seed_spread", "5.4", "2.3 points", "value")
def seed_spread(runs: pd.DataFrame) -> Answer:
    """Spread of clean accuracy over 4 seeds. Rule: standard deviation <= 5 points."""
    spread = 100 * runs["clean_acc"].std()
    return spread <= 5, f"{spread:.1f} points"


@_by_both("phase.regions", "5.6", "28 runs")
def regions(runs: pd.DataFrame, paper_scale: bool, repeats: pd.DataFrame | None) -> Answer:
    """The (λ, ρ) plane has four regions.
    Rule: all four occur on the 7 x 4 grid, placed as in Figure 3; accuracy bands scaled to the best
    cell below paper scale."""
    # A region occurs if one cell in its place has its accuracy: the paper draws no exact edges.
    found = phase_regions(runs, paper_scale)
    if runs.groupby(["weight_decay", "rho"]).ngroups < 28 or not found["cells"].all():
        return None, "needs the paper's 7 values of λ and 4 of ρ"
    counts = ", ".join(f"{r.region} {r.matching} of {r.cells}" for r in found.itertuples())
    cells, margins = means(runs, "clean_acc", ["weight_decay", "rho"], repeats), []
    for region in found.itertuples():
        inside = _placed(cells.reset_index(), region.region)
        margins.append(np.minimum(above(inside, region.low), above(region.high, inside)).max())
    scaled = "" if paper_scale else ", with the bands scaled to our best cell"
    caveat = f"One cell in each region suffices{scaled}"
    if _never_leave(_placed(runs, "transition")):
        caveat += ". No run in the transition region leaves its shortcut"
    ours = f"cells in each region's place that have its accuracy: {counts}"
    return Ruling(found["matching"].all(), ours, np.min(margins), caveat)


@_layers("layer.head_first", "5.7")
def head_first(runs: pd.DataFrame) -> Answer:
    """The head peaks before conv1. Rule: in at least 3 of 4 seeds."""
    head, conv1 = runs["head_t_peak"], runs["conv1_t_peak"]
    peaks = f"the head peaks at step {span(head, ',.0f')}, and conv1 at {span(conv1, ',.0f')}"
    return (head < conv1).mean() >= 0.75, f"in {(head < conv1).sum()} of {len(runs)}: {peaks}"


@_layers("layer.head_more", "5.7", "45 against 31%")
def head_more(runs: pd.DataFrame) -> Answer:
    """The head contracts more than conv1. Rule: in at least 3 of 4 seeds."""
    head, conv1 = runs["head_decay_percent"], runs["conv1_decay_percent"]
    decays = f"mean decay of {head.mean():.1f}% for the head and {conv1.mean():.1f}% for conv1"
    return (head > conv1).mean() >= 0.75, f"in {(head > conv1).sum()} of {len(runs)}: {decays}"


@_layers("layer.ratio_falls", "5.7")
def ratio_falls(runs: pd.DataFrame, curves: pd.DataFrame) -> Answer:
    """The head to conv1 ratio falls over the last 70% of training.
    Rule: Spearman with step <= -0.9 on the seed mean."""

    def ratio(some: pd.DataFrame) -> pd.Series:
        late = curves[curves["run"].isin(some["run"])].query("step >= 0.3 * step.max()")
        return (late["sq_norm/head"] / late["sq_norm/conv1"]).groupby(late["step"]).mean()

    rank = jackknife(runs, lambda some: spearman(ratio(some).index, ratio(some)))
    first, last = ratio(runs).iloc[[0, -1]]
    ours = f"Spearman {rank['mean']:.2f}; the ratio goes from {first:.2f} to {last:.2f}"
    return Ruling(rank["mean"] <= -0.9, ours, above(-0.9, rank))


@_four_seeds("layer.decay_values", "5.7", "45, 31%", "value")
def decay_values(runs: pd.DataFrame, paper: np.ndarray) -> Answer:
    """Decay of head and conv1. Rule: within 10 points."""
    head, conv1 = runs[["head_decay_percent", "conv1_decay_percent"]].mean()
    return within([head, conv1], paper, 10), f"{head:.1f}% for the head and {conv1:.1f}% for conv1"


def phase_regions(runs: pd.DataFrame, paper_scale: bool) -> pd.DataFrame:
    """For each region of Figure 3: its band of accuracy, and how many of its cells lie in it.

    Below the paper's scale, accuracy above chance is scaled so that our best cell is the paper's.
    """
    cells = finished(runs).groupby(["weight_decay", "rho"], as_index=False)["clean_acc"].mean()
    best = paper_values("cifar.rho_accuracy").max() / 100
    factor = 1 if paper_scale else (cells["clean_acc"].max() - _CHANCE) / (best - _CHANCE)
    rows = []
    for region, (*_, band) in _REGIONS.items():
        low, high = (x if x in (0, 1) else _CHANCE + factor * (x - _CHANCE) for x in band)
        inside = _placed(cells, region)
        rows.append([region, low, high, len(inside), inside["clean_acc"].between(low, high).sum()])
    return pd.DataFrame(rows, columns=["region", "low", "high", "cells", "matching"])


def phase_places(runs: pd.DataFrame) -> pd.DataFrame:
    """The `weight_decay` and `rho` of these runs' cells in each `region`. Two regions overlap."""
    cells = runs[["weight_decay", "rho"]].drop_duplicates()
    return pd.concat(_placed(cells, region).assign(region=region) for region in _REGIONS)


def _placed(table: pd.DataFrame, region: str) -> pd.DataFrame:
    decays, rhos, _ = _REGIONS[region]
    return table[table["weight_decay"].between(*decays) & table["rho"].between(*rhos)]


def _never_leave(runs: pd.DataFrame) -> str:
    stuck = len(runs) and runs["relies_at_end"].eq(1).all()
    which = f"All {len(runs)} runs still rely" if len(runs) > 1 else "The one run still relies"
    return f"{which} on the shortcut at the end" if stuck else ""


def _in_band(runs: pd.DataFrame, column: str, band: tuple[float, float]) -> pd.Series:
    return runs[runs["weight_decay"].between(*band)].groupby("weight_decay")[column].mean()


def _widened(percent: np.ndarray, points: float) -> tuple[np.ndarray, np.ndarray]:
    """The paper's figures as fractions, and the limits that lie `points` beyond them."""
    return percent / 100, np.array([percent.min() - points, percent.max() + points]) / 100


def _in_range(ours: pd.Series, paper: np.ndarray, limits: np.ndarray, form: str = ".1%") -> Answer:
    if ours.empty:
        return None, "needs a λ in that band"
    holds = ours.round(9).between(*limits.round(9)).all()
    outside = holds and len(paper) == 2 and not ours.round(9).between(*paper.round(9)).all()
    caveat = "Ours is outside the paper's range, and passes only by the rule's margin"
    return Ruling(holds, span(ours, form), caveat=caveat if outside else "")


def _at_three_rhos(
    runs: pd.DataFrame, column: str, paper: np.ndarray, margin: float, form: str
) -> Answer:
    ours = runs.groupby("rho")[column].mean().reindex(_RHOS[:3])
    if ours.isna().any():
        return None, f"needs ρ = {listed(_RHOS[:3], 'g')}"
    return within(ours, paper, margin), listed(ours, form)
