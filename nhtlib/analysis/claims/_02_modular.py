"""The `modular.*` claims."""

import math
from functools import partial

import numpy as np
import pandas as pd

from nhtlib.analysis.claims.claim import PLAIN, Answer, Finding, claim, in_order, span
from nhtlib.analysis.claims.ruling import Ruling
from nhtlib.analysis.events import REGIMES
from nhtlib.analysis.fits import Exponent, fit_exponent, fit_line
from nhtlib.analysis.margins import above, jackknife

ADDITION = {"task": "modular", "operation": "add", "model": "transformer", **PLAIN}
_SETTING = ["p", "lr", "weight_decay"]
_OF_THE_START = "It says how much of V at the fit is left from initialisation"
_by_decay = partial(claim, needs=ADDITION, over=["weight_decay"])
_by_modulus = partial(claim, needs=ADDITION, over=["p"])
_by_all = partial(claim, needs=ADDITION, over=_SETTING)


def judge_modular(runs: pd.DataFrame) -> list[Finding]:
    """Judge a lambda sweep, given as `summarise` returns it."""
    rules = grokking, norm_gap, contraction, delay_vs_decay, three_regimes, fourier
    return [rule(runs) for rule in rules]


def judge_scaling(by_decay: pd.DataFrame, by_lr: pd.DataFrame, by_p: pd.DataFrame) -> list[Finding]:
    """Judge the three modular sweeps, each given as `summarise` returns it."""
    every = pd.concat([by_decay, by_lr, by_p], ignore_index=True).drop_duplicates("run")
    return [delay_vs_lr(by_lr), delay_vs_log_ratio(every), memorising_norm(by_p)]


@_by_decay("modular.grokking", "3.3")
def grokking(runs: pd.DataFrame) -> Answer:
    """Modular addition generalises long after it is memorised.
    Rule: t_transition >= 1.5*t_fit in every seed at lambda=1."""
    at_one = runs[runs["weight_decay"] == 1]
    ratio = at_one["t_transition"] / at_one["t_fit"]
    if ratio.empty or ratio.isna().any():
        return None, "needs every run at λ = 1 to fit and generalise"
    return (ratio >= 1.5).all(), (
        f"fits at step {span(at_one['t_fit'], ',.0f')} and generalises at "
        f"{span(at_one['t_transition'], ',.0f')}, {span(ratio, '.2f')} times as late"
    )


@_by_decay("modular.norm_gap", "2.2")
def norm_gap(runs: pd.DataFrame) -> Answer:
    """The memorising solution has the larger norm.
    Rule: V at fit > V at transition in every run with lambda <= 1 that generalises."""
    general = runs[(runs["weight_decay"] <= 1) & (runs["regime"] == "intermediate")]
    if general.empty:
        return None, "no run with λ ≤ 1 generalises"
    ratio = general["v_fit"] / general["v_transition"]
    ours = f"V at the fit is {span(ratio, '.1f')} times V at the transition, in {len(ratio)} runs"
    return Ruling((ratio > 1).all(), ours, caveat=_falls_throughout(general))


@_by_decay("modular.contraction", "3.1", "R2 > 0.97")
def contraction(runs: pd.DataFrame, paper: np.ndarray) -> Answer:
    """After memorisation V contracts exponentially, at least at lr·λ.
    Rule: median R2 > 0.97 and median rate >= lr*lambda."""
    fitted, least = runs.dropna(subset=["contraction_r2", "contraction_multiple"]), paper[0]
    if fitted.empty:
        return None, "no run fits its training set in time"
    r2 = jackknife(fitted, lambda part: part["contraction_r2"].median())
    rate = jackknife(fitted, lambda part: part["contraction_multiple"].median())
    ours = (
        f"median R² {r2['mean']:.3f} and median rate {rate['mean']:.2f} lr·λ over the "
        f"{len(fitted)} runs that fit; R² is above {least} in "
        f"{(fitted['contraction_r2'] > least).sum()} of them"
    )
    margin = np.min([above(r2, least), above(rate, 1)])
    return Ruling(r2["mean"] > least and rate["mean"] >= 1, ours, margin, _falls_throughout(fitted))


@_by_decay("modular.delay_vs_decay", "6.1", "R2 > 0.97")
def delay_vs_decay(runs: pd.DataFrame, paper: np.ndarray) -> Answer:
    """Delay is proportional to 1/λ.
    Rule: per-run R2 > 0.97 for lambda in 0.1 to 1; also give the fit over all runs, censored ones
    included."""
    fitted = runs[runs["t_fit"].notna() & (runs["weight_decay"] > 0)]
    if math.isnan(r2 := delay_r2(fitted)):
        return None, "needs three values of λ from 0.1 to 1, with a transition in every run"
    middle = fitted[fitted["weight_decay"].between(0.1, 1)]
    overall = fit_line(1 / fitted["weight_decay"], fitted["delay_bound"]).r2
    power = fit_exponent(fitted["weight_decay"], fitted["delay_bound"], fitted["delay"].isna())
    at_once = (fitted["delay_bound"] <= 0).sum()
    ours = (
        f"R² {r2:.3f} over {len(middle)} runs with λ from 0.1 to 1. Over all {len(fitted)} runs "
        f"that fit, {fitted['delay'].isna().sum()} of them censored: R² {overall:.2f} at their "
        f"bounds, and {power}{f', which leaves out {at_once} with no delay at all' * bool(at_once)}"
    )
    return Ruling(r2 > paper[0], ours, above(jackknife(fitted, delay_r2), paper[0]))


@claim("modular.delay_vs_lr", "3.3", needs=ADDITION, over=["lr"])
def delay_vs_lr(runs: pd.DataFrame) -> Answer:
    """Delay is proportional to 1/lr. Rule: 95% interval of the log-log exponent holds -1."""
    fitted = runs.dropna(subset="t_fit")
    censored, unfit = fitted["delay"].isna(), len(runs) - len(fitted)
    over = f"{len(fitted)} runs, {censored.sum()} of them censored; {unfit} more never fit"
    return _holds(fit_exponent(fitted["lr"], fitted["delay_bound"], censored), -1, over)


@_by_all("modular.delay_vs_log_ratio", "3.3", amended=_OF_THE_START)
def delay_vs_log_ratio(runs: pd.DataFrame) -> Answer:
    """The log norm ratio explains delay beyond 1/(lr·λ).
    Rule: lower error on held-out settings than 1/(lr*lambda) alone, with V_st taken from the other
    settings."""
    runs = held_out_delays(runs)
    if (settings := runs.dropna(subset="delay").groupby(_SETTING).ngroups) < 4:
        return None, f"{settings} settings generalise; needs 4"
    for name in ("with_ratio", "plain"):
        short = np.log(runs["delay_bound"] / runs[name])
        # A censored run counts only against a forecast that it has already outlasted.
        runs[name] = short.abs().where(runs["delay"].notna(), short.clip(lower=0))
    gain = jackknife(runs, lambda part: (part["plain"] - part["with_ratio"]).mean())
    ours = (
        f"mean error in log delay on held-out settings: {runs['with_ratio'].mean():.3f} with the "
        f"ratio, {runs['plain'].mean():.3f} without; {len(runs)} runs, "
        f"{runs['delay'].isna().sum()} censored"
    )
    return Ruling(gain["mean"] > 0, ours, above(gain, 0), _left_from_the_start(runs))


@_by_decay("modular.three_regimes", "3.3", each_seed=True)
def three_regimes(runs: pd.DataFrame) -> Answer:
    """Three regimes in λ.
    Rule: within the budget, low lambda fits only, middle fits then generalises, high never fits;
    say that low lambda is censored."""
    if runs["weight_decay"].min() > 0.01 or runs["weight_decay"].max() < 2:
        return None, "needs a low λ, of 0.01 or less, and a high one, of 2 or more"
    holds, ours = in_order(runs, "regime", REGIMES)
    if len(weak := runs[runs["regime"] == "weak"]):
        ours += f"; weak runs are only censored, at step {span(weak['last_step'], ',.0f')}"
    return holds, ours


@_by_modulus("modular.memorising_norm", "2.2", amended=_OF_THE_START)
def memorising_norm(runs: pd.DataFrame) -> Answer:
    """V at memorisation grows in proportion to p.
    Rule: 95% interval of the log-log exponent holds 1."""
    runs = runs.dropna(subset="t_fit")
    power = fit_exponent(runs["p"], runs["v_fit"], [False] * len(runs))
    return Ruling(*_holds(power, 1, f"{len(runs)} runs"), caveat=_left_from_the_start(runs))


@_by_decay("modular.fourier", "6.1", each_seed=True, amended="Judged at the companion's λ = 1")
def fourier(runs: pd.DataFrame) -> Answer:
    """The general solution uses a few Fourier frequencies.
    Rule: frequencies needed for 90% of embedding power at least halve from fit to the end."""
    if (general := runs[runs["regime"] == "intermediate"]).empty:
        return None, "no run generalises"
    halved = 2 * general["frequencies_final"] <= general["frequencies_fit"]
    at_one = general[general["weight_decay"] == 1]
    counts = halved.groupby(general["weight_decay"]).agg(["sum", "size"])
    each = ", ".join(f"{yes} of {n} at λ = {decay:g}" for decay, yes, n in counts.itertuples())
    if at_one.empty:
        return Ruling(None, f"needs λ = 1; the count halves in {each}", first=halved.all())
    ours = (
        f"at λ = 1, 90% of the power takes {span(at_one['frequencies_fit'], '.0f')} frequencies at "
        f"the fit and {span(at_one['frequencies_final'], '.0f')} at the end. Of the runs that "
        f"generalise, the count halves in {each}"
    )
    caveat = "" if halved.all() else "At other λ, runs generalise without it"
    return Ruling(halved[at_one.index].all(), ours, caveat=caveat, first=halved.all())


def delay_r2(runs: pd.DataFrame) -> float:
    """R² of the delay against 1/λ, for λ from 0.1 to 1.

    NaN unless there are three such values, and every run at them makes a transition.
    """
    middle = runs[runs["weight_decay"].between(0.1, 1)]
    if middle["weight_decay"].nunique() < 3 or middle["delay"].isna().any():
        return math.nan
    return fit_line(1 / middle["weight_decay"], middle["delay"]).r2


def held_out_delays(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs that fit, with two forecasts of their delay made from the other settings alone.

    `plain` is c / (lr lambda). `with_ratio` multiplies that by log(V at the fit / V_st), where
    V_st is the other settings' median V at the transition. Each has its own c.
    """
    runs = runs.drop_duplicates("run").query("delay_bound > 0 and weight_decay > 0")
    runs = runs.reset_index(drop=True).assign(plain=np.nan, with_ratio=np.nan)
    clock = 1 / (runs["lr"] * runs["weight_decay"])
    for _, held in runs.groupby([*_SETTING, "width"]):
        others = runs.drop(held.index).dropna(subset="delay")
        # A run that fits below V_st is forecast almost no delay, rather than a negative one.
        ratio = np.log(runs["v_fit"] / others["v_transition"].median()).clip(lower=0.01)
        for name, shape in (("plain", clock), ("with_ratio", clock * ratio)):
            runs.loc[held.index, name] = shape * (others["delay"] / shape).median()
    return runs


def _falls_throughout(runs: pd.DataFrame) -> str:
    falling = (runs["v_init"] >= runs["v_peak"]).sum()
    words = f"In {falling} of these {len(runs)} runs V is highest at initialisation"
    return f"{words}: it falls before the fit as it does after" if falling else ""


def _left_from_the_start(runs: pd.DataFrame) -> str:
    left = runs["v_init"] * np.exp(-2 * runs["lr"] * runs["weight_decay"] * runs["t_fit"])
    if not (share := (left / runs["v_fit"]).median()) > 0.5:
        return ""
    return (
        f"The initial weights, decayed, make up a median {share:.0%} of V at the fit, so this "
        "measures initialisation; control.initial_scale tests the logarithm directly"
    )


def _holds(found: Exponent, expected: int, over: str) -> tuple[bool | None, str]:
    if np.isnan(found.value):
        return None, "needs three runs with the event, at two values or more"
    return found.low <= expected <= found.high, f"{found} over {over}"
