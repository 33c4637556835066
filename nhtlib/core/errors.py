"""The error that users see."""

import difflib
from collections.abc import Iterable


class NhtError(Exception):
    """A problem the user can fix. The message names the cause and the fix."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a stack trace, which would bury the message.
        return [f"NhtError: {self}"]


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """Say that `name` is not a valid `kind`, and which valid name is nearest."""
    names = sorted(valid)
    folded = {each.casefold(): each for each in names}
    nearest = [folded[n] for n in difflib.get_close_matches(str(name).casefold(), folded, 1, 0)]
    if not nearest:
        return f"unknown {kind} '{name}'; none is expected here."
    return f"unknown {kind} '{name}'. Did you mean '{nearest[0]}'? Valid: {', '.join(names)}."
