"""The error that users see."""

import difflib
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class NhtError(Exception):
    """A problem the user can fix. The message names the cause and the fix."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a stack trace, which would bury the message.
        return [f"NhtError: {self}"]


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """Say that `name` is not a valid `kind`, and which valid name is nearest."""
    names = sorted(valid)
    folded = {each.casefold(): each for each in names}
    for near in difflib.get_close_matches(str(name).casefold(), folded, n=1, cutoff=0):
        return f"unknown {kind} '{name}'. Did you mean '{folded[near]}'? Valid: {', '.join(names)}."
    return f"unknown {kind} '{name}'; none is expected here."


def refuse_windows() -> None:
    """Raise on Windows, which lacks the locks, pipes and signals that training relies on."""
    if platform.system() == "Windows":
        raise NhtError("on Windows only `nht diagnose` works. For the rest, use WSL.")


@contextmanager
def located(place: str) -> Iterator[None]:
    """Start the message of any `NhtError` with the `place` that has the mistake."""
    try:
        yield
    except NhtError as error:
        raise NhtError(f"{place}: {error}") from None
