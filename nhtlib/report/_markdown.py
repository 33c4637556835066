"""Tables as Markdown, which JupyterLab, GitHub and pandoc all render."""

import re

import pandas as pd

# Column names as a reader should see them. CSV files keep the names on the left.
HEADINGS = {
    "weight_decay": "λ",
    "rho": "ρ",
    "t_fit": "fit step",
    "t_transition": "transition step",
    "t_peak": "peak step",
    "v_fit": "V at fit",
    "v_transition": "V at transition",
    "v_peak": "peak V",
    "v_final": "final V",
    "decay_percent": "decay (%)",
    "contraction_multiple": "rate ÷ lr·λ",
    "contraction_r2": "R²",
    "clean_acc": "clean accuracy",
    "conflict_acc": "wrong-border accuracy",
    "colored_acc": "right-border accuracy",
    "shortcut_acc": "reliance",
}


def escape(value: object) -> str:
    """Text that Markdown will show as it is."""
    text = f"{value:g}" if isinstance(value, float) else " ".join(str(value).split())
    text = text.replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"([\\`*_\[\]|$~]|:(?=[\w+-]+:))", r"\\\1", text)


def table(frame: pd.DataFrame) -> str:
    headings = [escape(HEADINGS.get(name, str(name).replace("_", " "))) for name in frame.columns]
    cells = [list(map(escape, row)) for row in frame.fillna("").itertuples(index=False)]
    return "\n".join(
        f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *cells]
    )
