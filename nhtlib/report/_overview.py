"""The paper's opening: what held and what did not, computed from the ledger."""

import pandas as pd

from nhtlib._config import staged
from nhtlib._project import Project
from nhtlib.analysis._findings import VERDICTS
from nhtlib.report import _tables

_OPENING = """# Overview {{.unnumbered}}

Truong and Truong (2026) say that weight decay moves a network from a high-norm shortcut to a
low-norm structured solution, after a predictable delay. We found no code for their paper, so we
wrote its experiments afresh, added controls, and judged each claim by a rule. This report is ours,
not theirs.

**Of {total} claims: {counts}.** A claim that fails at a reduced scale may hold at the paper's, and
a claim about a value needs that scale. Each verdict names the scale at which it was reached.

The report is built from stored records of our own training runs. Its figures and tables are
numbered by section, as in Figure 3.1. A plain "Figure 1", or a "section 5.9", is the original's."""


def overview(project: Project) -> str:
    ledger = pd.read_csv(project.reports / "claims.csv", dtype=str, keep_default_na=False)
    counts = ledger["verdict"].value_counts()
    words = ", ".join(f"{counts[word]} {word}" for word in VERDICTS if word in counts)
    rows = []
    for number, path in enumerate(staged(project).values(), start=1):
        own = ledger[(ledger["notebook"] == path.stem) & (ledger["kind"] != "value")]
        if own.empty:
            continue
        name = path.stem[3:].replace("_", " ")
        row = {"section and scale": f"{number}, {name}: {max(own['scale'], key=len)}"}
        for word in (word for word in VERDICTS[:3] if word in counts):
            row[word] = " ".join(f"{claim}." for claim in own.loc[own["verdict"] == word, "claim"])
        rows.append(row)
    caption = "What held and what did not. Claims about values are in the last section."
    opening = _OPENING.format(total=len(ledger), counts=words)
    return f"{opening}\n\n**Table.** {caption}\n\n{_tables.markdown(pd.DataFrame(rows))}"
