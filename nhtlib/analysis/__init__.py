"""Pure functions from tidy tables to numbers and verdicts. docs/definitions.md defines them."""

from nhtlib.analysis.bootstrap import interval, worst_group_draws
from nhtlib.analysis.claims._01_theory import judge_theory
from nhtlib.analysis.claims._02_modular import held_out_delays, judge_modular, judge_scaling
from nhtlib.analysis.claims._03_cifar import (
    DECAY_BANDS,
    judge_correlation,
    judge_layers,
    judge_phase,
    judge_weight_decay,
    phase_places,
    phase_regions,
)
from nhtlib.analysis.claims._07_architectures import judge_architectures
from nhtlib.analysis.claims._08_groups import judge_celeba, judge_waterbirds
from nhtlib.analysis.claims._10_separation import judge_separation, six_predictions
from nhtlib.analysis.claims._11_emergence import judge_emergence
from nhtlib.analysis.claims._12_practice import intervention_delays, judge_practice
from nhtlib.analysis.claims._12_sizes import judge_controls
from nhtlib.analysis.claims.claim import (
    CLAIMS,
    VERDICTS,
    Finding,
    amendment,
    claim,
    paper_values,
    verdict,
)
from nhtlib.analysis.claims.ruling import Ruling
from nhtlib.analysis.events import (
    decay_percent,
    first_reaching,
    norm_shape,
    regime,
    shortcut_free,
    summarise,
)
from nhtlib.analysis.fits import fit_contraction, fit_exponent, rank_interval
from nhtlib.analysis.null import null_curve, with_null
from nhtlib.analysis.scorecard import scorecard
from nhtlib.analysis.seeds import choose_decay, group_table, over_seeds, worst_groups

__all__ = ["Finding", "choose_decay", "claim", "group_table", "over_seeds", "paper_values"]
__all__ += ["DECAY_BANDS", "held_out_delays", "intervention_delays", "phase_regions", "scorecard"]
__all__ += ["Ruling", "fit_exponent", "rank_interval", "six_predictions", "summarise", "with_null"]
__all__ += ["interval", "judge_controls", "phase_places", "worst_group_draws", "worst_groups"]
__all__ += ["judge_architectures", "judge_celeba", "judge_correlation", "judge_emergence"]
__all__ += ["judge_layers", "judge_modular", "judge_phase", "judge_practice", "judge_scaling"]
__all__ += ["judge_separation", "judge_theory", "judge_waterbirds", "judge_weight_decay"]
