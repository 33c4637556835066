"""The paper's Table 3, and the `separation.*` claims."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from nhtlib.analysis.claims._02_modular import delay_r2
from nhtlib.analysis.claims.claim import (
    Answer,
    Finding,
    also_varied,
    claim,
    finished,
    in_order,
    paper_values,
)
from nhtlib.analysis.claims.ruling import Ruling
from nhtlib.analysis.events import REGIMES, SHAPES, SHORTCUT_FREE, first_layer
from nhtlib.analysis.fits import spearman
from nhtlib.analysis.margins import above, means

_CENTRAL_DECAY = {"modular": 1, "cifar": 0.1, "celeba": 0.1, "waterbirds": 0.1}  # the paper's
_by_domain = partial(claim, over=["task", "weight_decay"])
_SMALL = "three of the four domains are reduced"


def judge_separation(table: pd.DataFrame) -> list[Finding]:
    """Judge what `six_predictions` returns."""
    return [order(table), predicts(table)]


@_by_domain("separation.order", "4.1", "1.0; 0.5 to 0.7; -0.11; 0.0", unfair=_SMALL)
def order(table: pd.DataFrame) -> Answer:
    """Separation is highest for modular arithmetic, then CIFAR-10, then CelebA and Waterbirds.
    Rule: same order under our score; the paper gives no formula."""
    if lack := _lack(table):
        return None, lack
    score = table["score"]
    holds = score["modular"] > score["cifar"] > max(score["celeba"], score["waterbirds"])
    pairs = [("modular", "cifar"), ("cifar", "celeba"), ("cifar", "waterbirds")]
    ours = "; ".join(f"{task} {value:.2f}" for task, value in score.items())
    return Ruling(holds, ours, _margin(table, pairs))


@_by_domain("separation.predicts", "5.10", "6, 5, 4, 2 of 6")
def predicts(table: pd.DataFrame) -> Answer:
    """More predictions hold where separation is higher.
    Rule: our Table 3 counts never fall as our score rises."""
    if lack := _lack(table):
        return None, lack
    counts = table.sort_values(["score", "confirmed"])["confirmed"]
    rising = ", ".join(f"{task} {count}" for task, count in counts.items())
    pairs = [
        (more, fewer) for more in counts.index for fewer in counts.index[counts < counts[more]]
    ]
    caveat = f"The counts are {', '.join(map(str, counts))}, and they include the score itself (P5)"
    ours = f"as the score rises: {rising}"
    return Ruling(counts.is_monotonic_increasing, ours, _margin(table, pairs), caveat)


def six_predictions(sweeps: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """P1 to P6 by one set of rules, and the mean separation `score`, for each task's sweep.

    If a sweep varies more than lambda, a column `pooled` names those fields. The scores' standard
    errors are in the table's `attrs`.
    """
    rows = {task: _predictions(task, finished(runs)) for task, runs in sweeps.items()}
    table = pd.DataFrame.from_dict(rows, orient="index")
    table["confirmed"] = table.filter(regex=r"^P\d").sum(axis=1)
    table.attrs["errors"] = {task: _score_error(finished(runs)) for task, runs in sweeps.items()}
    pooled = [", ".join(also_varied(runs, ["weight_decay"])) for runs in sweeps.values()]
    return table.assign(pooled=pooled) if any(pooled) else table


def _score_error(runs: pd.DataFrame) -> float:
    errors = means(runs, "separation", "weight_decay")["error"]
    return float(np.sqrt((errors**2).mean(skipna=False) / max(1, len(errors))))


def _margin(table: pd.DataFrame, pairs: list[tuple[str, str]]) -> float:
    """The margin of the first domain's score being above the second's, in every pair."""
    scores = pd.DataFrame({"mean": table["score"], "error": pd.Series(table.attrs.get("errors"))})
    return float(np.min([np.inf, *(above(scores.loc[a], scores.loc[b]) for a, b in pairs)]))


def _lack(table: pd.DataFrame) -> str:
    if "pooled" in table:
        others = ", ".join(sorted(set(table["pooled"]) - {""}))
        return f"needs sweeps of λ alone, not of {others} too"
    scored = table["score"].reindex(list(_CENTRAL_DECAY)).notna().all()
    return "" if scored else "needs a run that fits in each domain"


def _predictions(task: str, runs: pd.DataFrame) -> dict[str, float]:
    accuracy, first, central = SHORTCUT_FREE[task], first_layer(task), _CENTRAL_DECAY[task]
    cells = runs.groupby("weight_decay").mean(numeric_only=True)
    regimes = ("regime", REGIMES) if task == "modular" else ("norm_shape", SHAPES)
    ends = cells.index.isin([cells.index.min(), cells.index.max()])
    usual = runs[runs["weight_decay"] == central].mean(numeric_only=True)
    return {
        "P1": spearman(cells.index, cells["v_final"]) <= -0.9,
        "P2": bool(in_order(runs, *regimes)[0]),
        "P3": cells.loc[~ends, accuracy].max() > cells.loc[ends, accuracy].max(),
        "P4": usual["head_decay_percent"] > usual[f"{first}_decay_percent"],
        "P5": cells["separation"].mean() >= 0.5,
        "P6": delay_r2(runs) > paper_values("modular.delay_vs_decay")[0],
        "score": cells["separation"].mean(),
    }
