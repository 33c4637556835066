"""The claims ledger: every claim, joined with what each section found."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from nhtlib.analysis.claims.claim import CLAIMS, VERDICTS
from nhtlib.core.errors import NhtError
from nhtlib.core.project import Project
from nhtlib.report.tables import SYMBOLS

_CLAIM = ("id", "section", "kind", "claim", "paper")
COLUMNS = (*_CLAIM, "ours", "verdict", "scale", "notebook", "rule", "caveat", "amended")


def known_claims(project: Project) -> dict[str, dict[str, str]]:
    """The library's claims by id, or those that the project lists in data/claims.csv instead."""
    ours = {name: each.row() for name, each in CLAIMS.items()}
    if not (path := project.root / "data" / "claims.csv").exists():
        return ours
    columns = [*_CLAIM, "rule"]
    try:
        table = pd.read_csv(path, dtype=str, keep_default_na=False, usecols=columns)
    except ValueError:
        line = ",".join(columns)
        raise NhtError(
            f"data/claims.csv must be UTF-8 with commas, and start with {line}."
        ) from None
    table["claim"] = table["claim"].replace(SYMBOLS, regex=True)
    return {row["id"]: ours.get(row["id"], {}) | row for row in table.to_dict("records")}


def notes(ledger: pd.DataFrame) -> list[str]:
    """What stands beside each verdict: its caveat, and its amendment if that changed the word."""
    return [
        ". ".join(filter(None, [caveat, "" if amended.endswith(f": {word}") else amended]))
        for caveat, amended, word in ledger[["caveat", "amended", "verdict"]].to_numpy()
    ]


def named(ledger: pd.DataFrame) -> pd.Series:
    """Each claim with its id, which tells two tasks' claims apart. The paper makes it a link."""
    return ledger["claim"] + " (" + ledger["id"] + ")"


def findings_file(folder: Path, notebook: str) -> Path:
    return folder / "findings" / f"{notebook}.json"


def read_findings(project: Project, section: str) -> dict[str, Any]:
    """What a section found when the pipeline last ran it."""
    path = findings_file(project.reports, project.notebooks()[section].stem)
    if not path.exists():
        raise NhtError(f"{project.show(path)} is missing. Run `dvc repro` first.")
    return dict(json.loads(path.read_bytes()))


def gather(project: Project, own: str) -> tuple[dict[str, dict[str, str]], dict[str, Any]]:
    """Each claim's row and the metrics, from the findings of every section but the `own` one."""
    not_run = {"ours": "", "verdict": "not run", "scale": "", "notebook": ""}
    not_run |= {"caveat": "", "amended": ""}
    rows = {name: row | not_run for name, row in known_claims(project).items()}
    staged = {name: path for name, path in project.staged().items() if name not in (own, "summary")}
    found = {section: read_findings(project, section) for section in staged}
    metrics = {section: findings["metrics"] for section, findings in found.items()}
    for overruling in (False, True):
        judges: dict[str, str] = {}
        for section, findings in found.items():
            for name, row in findings["verdicts"].items():
                if (name in findings.get("overrules", ())) != overruling:
                    continue
                if judges.setdefault(name, section) != section:
                    raise NhtError(f"{name} is judged by both {judges[name]} and {section}.")
                rows[name] = rows.get(name, not_run) | row | {"notebook": staged[section].stem}
    words = [row["verdict"] for row in rows.values()]
    counts = {word.replace(" ", "_"): words.count(word) for word in VERDICTS}
    return rows, {"claims": counts, **metrics}
