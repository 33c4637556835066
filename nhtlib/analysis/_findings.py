"""What a rule finds, and the ledger's word for it."""

from dataclasses import dataclass

VERDICTS = ("reproduced", "not reproduced", "inconclusive", "needs paper scale", "not run")


@dataclass(frozen=True)
class Finding:
    """A claim's rule, applied. `holds` is None where the runs cannot tell."""

    claim: str
    holds: bool | None
    ours: str

    def __post_init__(self) -> None:
        if self.holds is not None:
            object.__setattr__(self, "holds", bool(self.holds))  # NumPy's are not JSON


def verdict(finding: Finding, kind: str, paper_scale: bool, stand_in: bool) -> str:
    """The ledger's word for a finding on a claim of this `kind`, at this scale."""
    if stand_in and kind != "exact":
        return "not run"
    if kind == "value" and not paper_scale:
        return "needs paper scale"
    return {True: "reproduced", False: "not reproduced", None: "inconclusive"}[finding.holds]
