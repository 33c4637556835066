"""When a run counts as fitted. The trainer's interventions and the analysis share this rule."""

from typing import Any

ACCURACY = 0.99


def fit_threshold(metrics: Any) -> Any:
    """The training accuracy to reach, for one evaluation or a table of them.

    With a spurious feature it is a share of what that feature alone would score.
    """
    return ACCURACY * metrics.get("train_spurious_acc", 1)
