"""What a rule answers, and how answers are settled and joined."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

LEAST_MARGIN = 2  # standard errors
MARGIN_AMENDMENT = "A difference that decides it must exceed twice its standard error"


@dataclass(frozen=True)
class Ruling:
    """A rule's answer. A rule that needs only the first two may return them as a pair.

    Attributes:
        holds: Whether the rule holds, or None if the runs cannot tell.
        ours: Our figures, in words.
        margin: If a difference decides the rule, its size in standard errors; NaN if unknown.
        caveat: Why the answer may not mean what the claim says.
        first: What the rule answered before it was amended, if that can differ from `holds`.
    """

    holds: Any
    ours: str
    margin: float | None = None
    caveat: str = ""
    first: Any = ...

    def __post_init__(self) -> None:
        first = self.holds if self.first is ... else self.first
        for name, value in (("holds", self.holds), ("first", first)):  # NumPy's are not JSON
            object.__setattr__(self, name, None if value is None else bool(value))

    def settled(self) -> "Ruling":
        """The ruling with no answer if its margin is within the seeds' spread, or is unknown."""
        if self.margin is None or self.holds is None or math.isinf(self.margin):
            return self
        size = abs(self.margin)
        words = f"is {size:.1f} standard errors" if size >= 0 else "has no known spread"
        holds = self.holds if size > LEAST_MARGIN else None
        ours = f"{self.ours}; the deciding difference {words}"
        return replace(self, holds=holds, ours=ours, margin=math.inf)

    @staticmethod
    def all_of(parts: "Mapping[str, Ruling]", deciding: Collection[str] | None = None) -> "Ruling":
        """It fails if one part does, and holds if all do. `ours` gives each part's own answer.

        Each name starts a sentence, as "On CIFAR-10" does. With `deciding`, only those parts count.
        """
        parts = {name: part.settled() for name, part in parts.items()}
        words = {True: "holds", False: "fails", None: "cannot be told"}
        ours = ". ".join(f"{name} it {words[p.holds]}: {p.ours}" for name, p in parts.items())
        counted = [p.holds for name, p in parts.items() if deciding is None or name in deciding]
        return Ruling(
            holds=_every(counted),
            ours=ours,
            margin=math.inf if any(part.margin for part in parts.values()) else None,
            caveat=". ".join(dict.fromkeys(part.caveat for part in parts.values() if part.caveat)),
            first=_every([part.first for part in parts.values()]),
        )


def _every(answers: list[bool | None]) -> bool | None:
    return False if False in answers else True if set(answers) == {True} else None
