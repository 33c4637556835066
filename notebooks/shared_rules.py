"""What the rules of several notebooks share. Each rule itself is a cell of its own notebook."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from nhtlib.analysis import Ruling, above, fit_exponent, fit_line, spearman

# The settings that a run needs to be one of the paper's, and not one of our controls.
PLAIN = {"intervention": "none", "shuffle_labels": False}
ADDITION = {"task": "modular", "operation": "add", "model": "transformer", **PLAIN}
CIFAR = {"task": "cifar", "blank_images": False, "train_fraction": 1, **PLAIN}
CNN = CIFAR | {"model": "simple_cnn"}
CENTRAL = CNN | {"weight_decay": 0.1, "rho": 0.95}

ONE_SEED = "It is judged on the seeds that have run, since one seed weighs the same for and against"

# What the paper expects as weight decay rises: of a run's behaviour, and of its norm's shape.
REGIMES = ("weak", "intermediate", "strong")
SHAPES = ("growing", "peak-then-decay", "decaying")


def in_order(runs: pd.DataFrame, column: str, order: Sequence[str]) -> tuple[bool | None, str]:
    """Whether all of `order` appear in `column`, and in that order, as lambda rises.

    Each lambda counts as its commonest value; a tie goes to the earlier in `order`. A run with
    any other value, such as "cannot tell", is left out and counted.
    """
    others, runs = runs.loc[~runs[column].isin(order), column], runs[runs[column].isin(order)]
    ranks = runs[column].map(list(order).index).groupby(runs["weight_decay"])
    usual = ranks.agg(lambda rank: rank.mode().iloc[0])
    if len(usual) < len(order):
        return None, f"needs {len(order)} values of λ"
    where = [listed(usual.index[usual == rank], "g") for rank in range(len(order))]
    where = [f"λ = {at}" if at else "no λ" for at in where]
    ours = [f"{word} at {at}" for word, at in zip(order, where, strict=True)]
    ours += [
        f"leaves out the runs with “{word}” ({n})" for word, n in others.value_counts().items()
    ]
    return usual.is_monotonic_increasing and usual.nunique() == len(order), "; ".join(ours)


def within(ours: ArrayLike, paper: ArrayLike, margin: float) -> bool:
    """Tell whether each of our values is at most `margin` from the paper's."""
    return bool((np.abs(np.asarray(ours) - np.asarray(paper)).round(9) <= margin).all())


def near_paper(ours: ArrayLike, paper: ArrayLike, margin: float, words: str) -> tuple[bool, str]:
    """Rule on `within`, and mark as near a pass that needs the margin."""
    holds = within(ours, paper, margin)
    return holds, f"near: {words}" if holds and not within(ours, paper, 0) else words


def widened(percent: np.ndarray, points: float) -> tuple[np.ndarray, np.ndarray]:
    """The paper's figures as fractions, and the limits that lie `points` beyond them."""
    return percent / 100, np.array([percent.min() - points, percent.max() + points]) / 100


def in_range(ours: pd.Series, paper: np.ndarray, limits: np.ndarray, form: str = ".1%") -> Any:
    """Rule that our values lie within `limits`, and say if they are outside the `paper`'s range."""
    if ours.empty:
        return None, "needs a λ in that band"
    holds = ours.round(9).between(*limits.round(9)).all()
    if holds and not ours.round(9).between(*paper[[0, -1]].round(9)).all():
        caveat = "Ours is outside the paper's range, and passes only by the rule's margin"
        return Ruling(True, f"near: {span(ours, form)}", caveat=caveat)
    return holds, span(ours, form)


def shapes(runs: pd.DataFrame, least_fall: float) -> pd.Series:
    """Name each run's norm shape, if a fall from the peak counts from `least_fall` percent."""
    fallen = np.where(runs["v_first"] >= runs["v_peak"], "decaying", "peak-then-decay")
    return pd.Series(fallen, runs.index).where(runs["decay_percent"] >= least_fall, "growing")


def mean_by_decay(runs: pd.DataFrame, column: str) -> pd.Series:
    return runs.groupby("weight_decay")[column].mean()


def delay_exponent(runs: pd.DataFrame, name: str) -> Any:
    """Fit the delay as a power of the setting `name`. A censored run gives a lower bound."""
    return fit_exponent(runs[name], runs["delay_bound"], runs["delay"].isna())


def listed(values: Iterable[float], form: str) -> str:
    return ", ".join(f"{value:{form}}" for value in values)


def span(values: Iterable[float], form: str) -> str:
    """Write the range of some values, as in "0.2 to 0.5"."""
    numbers = np.array(list(values))
    low, high = f"{numbers.min():{form}}", f"{numbers.max():{form}}"
    return low if low == high else f"{low} to {high}"


def delay_r2(runs: pd.DataFrame) -> float:
    """R² of the delay against 1/λ, for λ from 0.1 to 1.

    NaN unless there are three such values, and every run at them makes a transition.
    """
    middle = runs[runs["weight_decay"].between(0.1, 1)]
    if middle["weight_decay"].nunique() < 3 or middle["delay"].isna().any():
        return math.nan
    return fit_line(1 / middle["weight_decay"], middle["delay"]).r2


def never_leave(runs: pd.DataFrame) -> str:
    """Return a caveat if every run still relies on its shortcut at the end, or else nothing."""
    stuck = len(runs) and runs["relies_at_end"].eq(1).all()
    few = {1: "The one run still relies", 2: "Both runs still rely"}
    which = few.get(len(runs), f"All {len(runs)} runs still rely")
    return f"{which} on the shortcut at the end" if stuck else ""


def share(flags: pd.Series) -> str:
    """Count the true values, as in "3 of 4"."""
    return f"{int(flags.sum())} of {len(flags)}"


def falling(table: pd.DataFrame) -> float:
    """Return the margin of each mean being above the next."""
    return float(np.min(above(table.iloc[:-1], table.iloc[1:])))


def ranked(table: pd.DataFrame, least: float) -> float:
    """Return the margin of the means' rank correlation with their order being `least` or more.

    With a negative `least`, of its being that or less. The closest pairs are turned round, one
    size of margin after another, until the answer changes.
    """
    pairs = np.sign(least) * np.array([above(row, table) for _, row in table.iterrows()])
    if np.isnan(pairs).any():
        return math.nan
    places = np.arange(len(table))
    wins = np.sign(least) * np.subtract.outer(*[table["mean"].to_numpy()] * 2) > 0
    holds = spearman(places, wins.sum(1)) >= abs(least)
    turned = np.less.outer(places, places) if holds else np.greater.outer(places, places)
    for margin in np.unique(abs(pairs)):
        ranks = np.where(abs(pairs) <= margin, turned, wins).sum(1)
        if (spearman(places, ranks) >= abs(least)) != holds:
            break
    return float(margin if holds else -margin)


def auroc(score: ArrayLike, positive: ArrayLike, weight: ArrayLike) -> float:
    """Return the weighted chance that a positive outscores a negative. A tie counts half."""
    rank = np.unique(np.asarray(score, float), return_inverse=True)[1]
    positive, weight = np.asarray(positive, bool), np.asarray(weight, float)
    yes, no = (np.bincount(rank, weight * side) for side in (positive, ~positive))
    pairs = yes.sum() * no.sum()
    return float(yes @ (no.cumsum() - no / 2) / pairs) if pairs else math.nan


def conflict_margin(runs: pd.DataFrame) -> pd.Series:
    """Return each run's mean margin with the cue flipped, over its mean training margin.

    A set's mean margin is its loss against the opposite labels, less its loss against its own.
    """
    conflict, train = (
        runs[f"opposite_{s}_loss"] - runs[f"{s}_loss"] for s in ("conflict", "train")
    )
    return conflict / train


def has_sign(values: ArrayLike, sign: int) -> Ruling:
    """Rule on whether a rank correlation, measured once in each seed, has this `sign`.

    It cannot be told if the 95% interval of their mean, by Student's t, holds 0.
    """
    ranks = pd.Series(values, dtype=float).dropna()
    if len(ranks) < 3:
        return Ruling(None, "needs 3 seeds that give a correlation")
    mean, reach = ranks.mean(), stdtrit(len(ranks) - 1, 0.975) * ranks.sem()
    limits = f"95% interval {max(-1, mean - reach):z.2f} to {min(1, mean + reach):z.2f}"
    ours = f"Spearman {mean:z.2f} ({limits}, over {len(ranks)} seeds)"
    return Ruling(sign * mean > 0 if abs(mean) > reach else None, ours)


def unless_control(found: Ruling, control: Ruling, where: str) -> Ruling:
    """Add a control's figures to a ruling, and withdraw a pass that the control has too."""
    found, control = found.settled(), control.settled()
    ours = f"{found.ours}. {where}: {control.ours}"
    if found.holds and control.holds:
        return Ruling(None, ours, caveat="The control passes too, so this pass shows nothing")
    return replace(found, ours=ours)


def over_seeds_too(draws: pd.DataFrame, random: np.random.RandomState | None = None) -> pd.Series:
    """Average bootstrap `draws`, a column for each seed, while resampling the seeds as well.

    Row 0 stays the data as it is. Equal numbers of seeds are resampled alike, so they stay paired.
    Calls that share a generator `random` resample their seeds independently instead.
    """
    seeds = (random or np.random.RandomState(0)).randint(draws.shape[1], size=draws.shape)
    seeds[0] = range(draws.shape[1])
    return pd.Series(np.take_along_axis(draws.to_numpy(), seeds, 1).mean(1))


def points(gain: Iterable[float]) -> str:
    """Write a difference of shares and its interval, as in "+2.0 (-1.0 to +5.0)"."""
    value, low, high = (100 * x for x in gain)
    return f"{value:+.1f} ({low:+.1f} to {high:+.1f})"
