"""The claims ledger: data/claims.csv joined with what each section found."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from nhtlib._config import staged
from nhtlib._errors import NhtError
from nhtlib._project import Project
from nhtlib.analysis._findings import VERDICTS

COLUMNS = ("id", "section", "kind", "claim", "paper", "ours", "verdict", "scale", "notebook")
# The file is plain ASCII, and the report is not.
_SYMBOLS = {r"\blambda\b": "λ", r"\brho\b": "ρ", r"\bsigma\^2": "σ²"}
_SYMBOLS |= {"<=": "≤", ">=": "≥", r"\*": "·", "V_sc/V_st": "shortcut V ÷ structured V"}


def claims(project: Project) -> pd.DataFrame:
    """Every claim and its rule, indexed by id."""
    columns = [*COLUMNS[:5], "rule"]
    try:
        table = pd.read_csv(project.claims, dtype=str, keep_default_na=False, usecols=columns)
    except ValueError:
        raise NhtError(
            f"{project.show(project.claims)} must be UTF-8 with commas, and start with the line "
            f"{','.join(columns)}."
        ) from None
    table["claim"] = table["claim"].replace(_SYMBOLS, regex=True)
    return table.set_index("id")


def findings_file(folder: Path, notebook: str) -> Path:
    return folder / "findings" / f"{notebook}.json"


def findings(project: Project, section: str) -> dict[str, Any]:
    """What a section found when the pipeline last ran it."""
    path = findings_file(project.reports, project.notebooks()[section].stem)
    if not path.exists():
        raise NhtError(f"{project.show(path)} is missing. Run `dvc repro` first.")
    return dict(json.loads(path.read_bytes()))


def gather(project: Project, summary: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The ledger and the metrics, from the pipeline's findings in every section but `summary`."""
    judged: dict[str, dict[str, str]] = {}
    metrics = {}
    for section, notebook in staged(project).items():
        if section == summary:
            continue
        found = findings(project, section)
        metrics[section] = found["metrics"]
        for claim, row in found["verdicts"].items():
            if claim in judged:
                raise NhtError(f"{claim} is judged by {judged[claim]['notebook']} and {section}.")
            judged[claim] = row | {"notebook": notebook.stem}

    not_run = {"ours": "", "verdict": "not run", "scale": "", "notebook": ""}
    rows = [
        {"id": name, **row, **judged.get(name, not_run)} for name, row in claims(project).iterrows()
    ]
    ledger = pd.DataFrame(rows)[[*COLUMNS, "rule"]]
    counts = {word.replace(" ", "_"): int((ledger["verdict"] == word).sum()) for word in VERDICTS}
    return ledger, {"claims": counts, **metrics}
