"""What a notebook uses to show and save its figures, tables and verdicts."""

from nhtlib.report._section import Section
from nhtlib.report._style import PAPER, draw_curves, draw_groups, draw_seeds, panels

__all__ = ["PAPER", "Section", "draw_curves", "draw_groups", "draw_seeds", "panels"]
