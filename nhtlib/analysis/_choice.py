"""Chooses a weight decay by validation data alone."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nhtlib._errors import NhtError


class Choice(NamedTuple):
    weight_decay: float
    worst_accuracy: float  # on the validation set, as a mean over seeds
    close: list[float]  # the other values that the data cannot tell from it


def choose_decay(runs: pd.DataFrame) -> Choice:
    """The λ with the best worst-group validation accuracy; in a tie, the best mean accuracy.

    Another λ is close if it is within two standard errors, from the size of each one's worst
    group and the spread of its seeds. A λ at which any run diverged is never chosen.
    """
    stable = runs[runs["status"].eq("finished").groupby(runs["weight_decay"]).transform("all")]
    if stable.empty:
        raise NhtError("a run diverged at every weight decay. Lower lr.")
    accuracy, counts = (stable.filter(like=f"val_{n}/").to_numpy(float) for n in ("acc", "count"))
    size = counts[np.arange(len(stable)), np.nanargmin(accuracy, axis=1)]
    share = (stable["val_worst_acc"] * size + 2) / (size + 4)  # so that 0 of n has an error too
    table = stable[["weight_decay", "val_worst_acc", "val_acc"]]
    by_decay = table.assign(variance=share * (1 - share) / (size + 4)).groupby("weight_decay")
    means = by_decay.mean().round(9)
    variance = means["variance"] + by_decay["val_worst_acc"].sem().fillna(0) ** 2
    best = means.sort_values(["val_worst_acc", "val_acc"], ascending=False, kind="stable").index[0]
    worst = means["val_worst_acc"]
    close = (worst[best] - worst <= 2 * np.sqrt(variance[best] + variance)).drop(best)
    return Choice(float(best), float(worst[best]), close.index[close].tolist())
