"""What a notebook uses to show and save its figures, tables and verdicts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nhtlib.core.console import PAPER

if TYPE_CHECKING:
    from nhtlib.report.lines import draw_means, label_lines
    from nhtlib.report.plots import draw_curves, draw_groups, draw_seeds, draw_table, panels
    from nhtlib.report.section import Section

__all__ = ["PAPER", "Section", "draw_curves", "draw_groups", "draw_seeds", "draw_table", "panels"]
__all__ += ["draw_means", "label_lines"]
_MODULES = {"Section": "section", "draw_means": "lines", "label_lines": "lines"}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that the notebook runner does not wait for plotting libraries."""
    if name not in __all__:
        raise AttributeError(f"module 'nhtlib.report' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'plots')}"), name)
