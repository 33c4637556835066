"""Pure functions from tidy tables to numbers and verdicts. docs/definitions.md defines them."""

from nhtlib.analysis._architecture_claims import judge_architectures
from nhtlib.analysis._celeba_claims import judge_celeba
from nhtlib.analysis._choice import choose_decay
from nhtlib.analysis._cifar_claims import judge_correlation, judge_weight_decay
from nhtlib.analysis._emergence_claims import judge_emergence
from nhtlib.analysis._findings import Finding
from nhtlib.analysis._layer_claims import judge_layers
from nhtlib.analysis._modular_claims import judge_modular
from nhtlib.analysis._null import with_null
from nhtlib.analysis._phase_claims import judge_phase, phase_regions
from nhtlib.analysis._practice_claims import intervention_delays, judge_practice
from nhtlib.analysis._scaling_claims import held_out_delays, judge_scaling
from nhtlib.analysis._scorecard import scorecard
from nhtlib.analysis._seeds import group_table, over_seeds
from nhtlib.analysis._separation_claims import judge_separation, six_predictions
from nhtlib.analysis._summary import summarise
from nhtlib.analysis._theory_claims import judge_theory
from nhtlib.analysis._waterbirds_claims import judge_waterbirds

__all__ = [
    "Finding",
    "choose_decay",
    "group_table",
    "held_out_delays",
    "intervention_delays",
    "judge_architectures",
    "judge_celeba",
    "judge_correlation",
    "judge_emergence",
    "judge_layers",
    "judge_modular",
    "judge_phase",
    "judge_practice",
    "judge_scaling",
    "judge_separation",
    "judge_theory",
    "judge_waterbirds",
    "judge_weight_decay",
    "over_seeds",
    "phase_regions",
    "scorecard",
    "six_predictions",
    "summarise",
    "with_null",
]
