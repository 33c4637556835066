"""The `control.*` claims, which change the size of the training set or of the initial weights."""

import numpy as np
import pandas as pd

from nhtlib.analysis.claims._12_practice import TITLES
from nhtlib.analysis.claims.claim import PLAIN, Answer, Finding, claim, listed
from nhtlib.analysis.claims.ruling import Ruling
from nhtlib.analysis.fits import Line, fit_line
from nhtlib.analysis.margins import above, jackknife, means

_STRONG, _SHARES = [(0.8, 1), (0.95, 1)], [(0.1, 0.2), (0.1, 0.05)]  # rho and train_fraction
_CIFAR = {"task": "cifar", "blank_images": False, **PLAIN}
_NEEDS = _CIFAR | {("rho", "train_fraction"): _STRONG + _SHARES}


def judge_controls(samples: pd.DataFrame, scales: pd.DataFrame) -> list[Finding]:
    """Judge CIFAR-10 runs with fewer images, and sweeps of `init_scale`, from `summarise`."""
    return [sample_size(samples), initial_scale(scales)]


@claim("control.sample_size", "5.3", needs=_NEEDS, over=["rho", "train_fraction"])
def sample_size(runs: pd.DataFrame) -> Answer:
    """A stronger shortcut costs more clean accuracy than the loss of contradicting examples
    explains. Rule: at rho 0.8 and 0.95, clean accuracy is over 5 points below that of the same run
    on a random share 1-rho of the images with uninformative borders."""
    clean = means(runs, "clean_acc", ["rho", "train_fraction"])
    strong, share = clean.loc[_STRONG], clean.loc[_SHARES]
    ours = (
        f"{listed(strong['mean'], '.1%')} at ρ = 0.8 and 0.95, against "
        f"{listed(share['mean'], '.1%')} on a fifth and a twentieth of the images"
    )
    holds = (share["mean"].to_numpy() - strong["mean"].to_numpy() > 0.05).all()
    return Ruling(holds, ours, above(share, strong, 0.05).min())


@claim("control.initial_scale", "3.3", needs={"intervention": "none"}, over=["task", "init_scale"])
def initial_scale(runs: pd.DataFrame) -> Answer:
    """Delay grows with the logarithm of the norm at the fit.
    Rule: with init_scale varied eightfold, delay against log V at the fit has a positive slope and
    R2 > 0.9; judged on modular addition and on the faint cue under SGD, each alone."""
    tasks = runs.groupby("task", sort=False)
    return Ruling.all_of({f"On {TITLES.get(task, task)}": _logarithmic(own) for task, own in tasks})


def _logarithmic(runs: pd.DataFrame) -> Ruling:
    moved = runs.dropna(subset="delay")
    count = f"{len(moved)} of {len(runs)} runs make a transition"
    if len(moved) < 3 or not moved["init_scale"].max() >= 8 * moved["init_scale"].min():
        return Ruling(None, f"{count}, at scales that do not span a factor of 8")

    def line(some: pd.DataFrame) -> Line:
        return fit_line(np.log(some["v_fit"]), some["delay"])

    slope = jackknife(moved, lambda some: line(some).slope)
    r2 = jackknife(moved, lambda some: line(some).r2)
    ours = f"slope {slope['mean']:,.0f} steps and R² {r2['mean']:.2f}; {count}"
    margin = np.min([above(slope, 0), above(r2, 0.9)])
    return Ruling(slope["mean"] > 0 and r2["mean"] > 0.9, ours, margin)
