"""Messages for the person who is waiting."""

import sys

from tqdm import tqdm


def say(message: str) -> None:
    """Write a line to stderr, above any progress bar. Executed notebooks do not keep it."""
    tqdm.write(message, file=sys.stderr)
