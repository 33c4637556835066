"""What people see: the colours and text of plots, and messages while they wait."""

import os
import sys
import time
from typing import Any, TextIO

from tqdm import tqdm

from nhtlib.core.project import STAGE_VARIABLE

# Okabe and Ito's colours, which stay apart under colour blindness. Vermilion is the paper's alone.
OURS, PAPER = "#0072b2", "#d55e00"
PALETTE = [OURS, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
# The pipeline sets this when it passes a kernel's messages on to a terminal.
TERMINAL_VARIABLE = "NHT_TERMINAL"
LOG_SECONDS = 60  # between two lines of progress, where they cannot overwrite each other
# Only while it is new, since a saved notebook runs its scripts again when it is opened.
_SCROLL = """if (Date.now() / 1000 < %.0f + 60)
setTimeout(() => element.scrollIntoView({block: "center"}), 300)"""


def label(value: object) -> str:
    """A value as plot text. A dollar sign would otherwise start maths."""
    return f"{value:g}" if isinstance(value, float) else str(value).replace("$", r"\$")


def say(message: str) -> None:
    """Write a line above any progress bar. The pipeline's executed notebooks do not keep it."""
    tqdm.write(message, file=_stream())


def in_notebook() -> bool:
    """Whether this is a notebook's kernel, other than one that the pipeline runs."""
    shell = sys.modules.get("IPython") and sys.modules["IPython"].get_ipython()
    return hasattr(shell, "kernel") and STAGE_VARIABLE not in os.environ


def scroll_here() -> None:
    """Bring this cell's output into view. JupyterLab's Run All leaves its user at the last cell."""
    if in_notebook():
        script = {"application/javascript": _SCROLL % time.time(), "text/plain": ""}
        sys.modules["IPython.display"].display(script, raw=True)


def in_terminal() -> bool:
    return sys.stderr.isatty() or bool(os.environ.get(TERMINAL_VARIABLE))


def progress_bar(**options: Any) -> tqdm:
    """A tqdm bar, which in a log moves once a minute."""
    seconds = 1 if in_terminal() or in_notebook() else LOG_SECONDS
    return tqdm(mininterval=seconds, maxinterval=seconds, file=_stream(), **options)


def _stream() -> TextIO:
    return sys.stdout if in_notebook() else sys.stderr  # JupyterLab shows stderr in red
