"""The colours and the text of every plot, in the report and outside it."""

# Okabe and Ito's colours, which stay apart under colour blindness. Vermilion is the paper's alone.
OURS, PAPER = "#0072b2", "#d55e00"
PALETTE = [OURS, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]


def label(value: object) -> str:
    """A value as plot text. A dollar sign would otherwise start maths."""
    return f"{value:g}" if isinstance(value, float) else str(value).replace("$", r"\$")
