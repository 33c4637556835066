"""What a notebook uses to show and save its figures, tables and verdicts."""

from nhtlib._plotting import PAPER
from nhtlib.report._plots import draw_curves, draw_groups, draw_seeds, draw_table
from nhtlib.report._section import Section
from nhtlib.report._style import panels

__all__ = ["PAPER", "Section", "draw_curves", "draw_groups", "draw_seeds", "draw_table", "panels"]
