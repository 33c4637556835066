"""Pure functions from tidy tables to numbers and verdicts. docs/definitions.md defines them."""

from nhtlib.analysis._cifar_claims import judge_correlation, judge_weight_decay
from nhtlib.analysis._findings import Finding
from nhtlib.analysis._modular_claims import judge_modular
from nhtlib.analysis._summary import over_seeds, summarise

__all__ = [
    "Finding",
    "judge_correlation",
    "judge_modular",
    "judge_weight_decay",
    "over_seeds",
    "summarise",
]
