"""The paper's Table 3, and the rules of the `separation.*` claims in data/claims.csv."""

from collections.abc import Mapping

import pandas as pd

from nhtlib.analysis._events import REGIMES
from nhtlib.analysis._findings import Finding
from nhtlib.analysis._fits import spearman
from nhtlib.analysis._modular_claims import R2, delay_r2
from nhtlib.analysis._rules import finished_at, in_order
from nhtlib.analysis._shape import SHAPES
from nhtlib.analysis._summary import SHORTCUT_FREE, first_layer

_CENTRAL_DECAY = {"modular": 1, "cifar": 0.1, "celeba": 0.1, "waterbirds": 0.1}  # the paper's


def six_predictions(sweeps: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """P1 to P6 by one set of rules, and the mean separation `score`, for each task's sweep."""
    rows = {task: _predictions(task, finished_at(runs)) for task, runs in sweeps.items()}
    table = pd.DataFrame.from_dict(rows, orient="index")
    return table.assign(confirmed=table.filter(regex=r"^P\d").sum(axis=1))


def judge_separation(table: pd.DataFrame) -> list[Finding]:
    """Judge what `six_predictions` returns."""
    claims, score = ("separation.order", "separation.predicts"), table["score"]
    if score.reindex(list(_CENTRAL_DECAY)).isna().any():
        return [Finding(claim, None, "needs a run that fits in each domain") for claim in claims]
    ordered = score["modular"] > score["cifar"] > max(score["celeba"], score["waterbirds"])
    counts = table.sort_values(["score", "confirmed"])["confirmed"]
    rising = ", ".join(f"{task} {count}" for task, count in counts.items())
    return [
        Finding(claims[0], ordered, "; ".join(f"{task} {s:.2f}" for task, s in score.items())),
        Finding(claims[1], counts.is_monotonic_increasing, f"as the score rises: {rising}"),
    ]


def _predictions(task: str, runs: pd.DataFrame) -> dict[str, float]:
    accuracy, first, central = SHORTCUT_FREE[task], first_layer(task), _CENTRAL_DECAY[task]
    means = runs.groupby("weight_decay").mean(numeric_only=True)
    regimes = ("regime", REGIMES) if task == "modular" else ("norm_shape", SHAPES)
    ends = means.index.isin([means.index.min(), means.index.max()])
    usual = runs[runs["weight_decay"] == central].mean(numeric_only=True)
    return {
        "P1": spearman(means.index, means["v_final"]) <= -0.9,
        "P2": bool(in_order("", runs, *regimes).holds),
        "P3": means.loc[~ends, accuracy].max() > means.loc[ends, accuracy].max(),
        "P4": usual["head_decay_percent"] > usual[f"{first}_decay_percent"],
        "P5": means["separation"].mean() >= 0.5,
        "P6": delay_r2(runs) > R2,
        "score": means["separation"].mean(),
    }
