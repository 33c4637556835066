"""The rules of the `modular.*` claims that need sweeps over the learning rate and the modulus."""

import numpy as np
import pandas as pd

from nhtlib.analysis._findings import Finding
from nhtlib.analysis._fits import Exponent, fit_exponent

_SETTING = ["p", "lr", "weight_decay", "width"]


def judge_scaling(by_decay: pd.DataFrame, by_lr: pd.DataFrame, by_p: pd.DataFrame) -> list[Finding]:
    """Judge the three modular sweeps, each given as `summarise` returns it."""
    unfit = by_lr["t_fit"].isna().sum()
    by_lr, by_p = by_lr.dropna(subset="t_fit"), by_p.dropna(subset="t_fit")
    delay = fit_exponent(by_lr["lr"], by_lr["delay_bound"], by_lr["delay"].isna())
    norm = fit_exponent(by_p["p"], by_p["v_fit"], np.zeros(len(by_p)))
    censored = f", {by_lr['delay'].isna().sum()} of them censored; {unfit} more never fit"
    return [
        _exponent("modular.delay_vs_lr", delay, -1, f"{len(by_lr)} runs{censored}"),
        _log_ratio(held_out_delays(pd.concat([by_decay, by_lr, by_p]))),
        _exponent("modular.memorising_norm", norm, 1, f"{len(by_p)} runs"),
    ]


def held_out_delays(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs that fit, with two forecasts of their delay made from the other settings alone.

    `plain` is c / (lr lambda). `with_ratio` multiplies that by log(V at the fit / V_st), where
    V_st is the other settings' median V at the transition. Each has its own c.
    """
    runs = runs.drop_duplicates("run").query("delay_bound > 0 and weight_decay > 0")
    runs = runs.reset_index(drop=True).assign(plain=np.nan, with_ratio=np.nan)
    clock = 1 / (runs["lr"] * runs["weight_decay"])
    for _, held in runs.groupby(_SETTING):
        others = runs.drop(held.index).dropna(subset="delay")
        # A run that fits below V_st is forecast almost no delay, rather than a negative one.
        ratio = np.log(runs["v_fit"] / others["v_transition"].median()).clip(lower=0.01)
        for name, shape in (("plain", clock), ("with_ratio", clock * ratio)):
            runs.loc[held.index, name] = shape * (others["delay"] / shape).median()
    return runs


def _exponent(claim: str, found: Exponent, expected: int, over: str) -> Finding:
    if np.isnan(found.value):
        return Finding(claim, None, "needs three runs with the event, at two values or more")
    return Finding(claim, found.low <= expected <= found.high, f"{found} over {over}")


def _log_ratio(runs: pd.DataFrame) -> Finding:
    if (settings := runs.dropna(subset="delay").groupby(_SETTING).ngroups) < 4:
        return Finding(
            "modular.delay_vs_log_ratio", None, f"{settings} settings generalise; needs 4"
        )
    errors = {}
    for name in ("with_ratio", "plain"):
        short = np.log(runs["delay_bound"] / runs[name])
        # A censored run counts only against a forecast that it has already outlasted.
        errors[name] = short.abs().where(runs["delay"].notna(), short.clip(lower=0)).mean()
    ours = (
        f"mean error in log delay on held-out settings: {errors['with_ratio']:.3f} with the ratio, "
        f"{errors['plain']:.3f} without; {len(runs)} runs, {runs['delay'].isna().sum()} censored"
    )
    return Finding("modular.delay_vs_log_ratio", errors["with_ratio"] < errors["plain"], ours)
