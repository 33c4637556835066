"""The ledger of claims: each one's row, how it is shown, and the rows of all sections joined."""

import html
import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from nhtlib.analysis.claims import SOURCES, VERDICTS, Ruling
from nhtlib.core.console import escape
from nhtlib.core.errors import NhtError
from nhtlib.core.project import Project
from nhtlib.training.results import Results

Row = dict[str, str]
COLUMNS = ["id", "section", "kind", "claim", "paper", "ours", "verdict", "scale", "notebook"]
COLUMNS += ["rule", "caveat", "amended", "source", "first_verdict", "runs", "lacks"]


def ledger_row(ruling: Ruling, results: list[Results], scale: str, caveat: str) -> Row:
    """Give a `ruling` its verdict, at the scale of the `results` that it was judged on."""
    if not (by := getattr(ruling, "by", None)):
        raise NhtError("`verdicts` takes what claims return. Decorate the rule with `claim`.")
    paper_scale = all(result.paper_scale for result in results)
    verdict = by.verdict(ruling, paper_scale, any(result.stand_in for result in results))
    row: Row = by.row() | {"id": by.id, "ours": ruling.ours, "verdict": verdict}
    row["scale"] = "paper-size model; no data" if by.kind == "exact" else scale
    data = sorted({label for each in results for label in each.runs["data"]})
    size = "" if not any(data) else "full size, " if paper_scale else "reduced, "
    row["runs"] = size + ("; ".join(label or "generated data" for label in data) or "no training")
    row["caveat"] = ". ".join(filter(None, [caveat, ruling.caveat]))
    row["lacks"] = ruling.lacks
    amendment: Row = by.amendment(ruling, paper_scale)
    return row | (dict.fromkeys(amendment, "") if verdict == "not run" else amendment)


def verdict_table(rows: list[Row]) -> pd.DataFrame:
    """Set each claim beside its verdict, its caveat, and any amendment that changed the verdict."""
    table = pd.DataFrame(rows, columns=["claim", "paper", "rule", "ours", "verdict"])
    table["claim"] = [f"{row['claim']} ({row['id']})" for row in rows]  # the paper links the id
    changed = ["" if r["first_verdict"] in ("", r["verdict"]) else _amended(r) for r in rows]
    notes = zip([row["caveat"] for row in rows], changed, strict=True)
    table["note"] = [". ".join(filter(None, each)) for each in notes]
    return table.drop(columns=[name for name in ("paper", "note") if not table[name].any()])


def missing_runs(rows: list[Row]) -> str:
    """Say in Markdown which full-size runs these claims lack, once for all that lack the same."""
    waiting = defaultdict[str, list[str]](list)
    for row in (row for row in rows if row["lacks"]):
        waiting[row["lacks"]].append(escape(row["id"]))
    return "".join(
        f"\n\nAt full size, {' and '.join(ids)} {'lack' if ids[1:] else 'lacks'} {escape(runs)}."
        for runs, ids in waiting.items()
    )


def _amended(row: Mapping[str, str]) -> str:
    return f"Amended: {row['amended']}. By the first rule: {row['first_verdict']}"


def rule_fold(name: str, row: Mapping[str, str]) -> str:
    """Write a fold, in Markdown, with a claim's rule, the runs that it needs, and its code."""
    title = f"<summary>The rule's code: {html.escape(row['claim'])}</summary>"
    words = f"{name}: {row['rule']}. {row['settings']}"
    words += f" {_amended(row)}." if row.get("amended") else ""
    body = f"{escape(words)}\n\n``````python\n{row['code']}\n``````"
    return f'<details id="rule-{html.escape(name)}">{title}\n\n{body}\n\n</details>\n\n'


def read_findings(project: Project, section: str) -> dict[str, Any]:
    """Return what a section found when the pipeline last ran it."""
    if section not in (staged := project.staged()):
        raise NhtError(f"dvc.yaml has no stage for '{section}'. Add it, or remove what reads it.")
    return dict(json.loads(project.built(f"findings/{staged[section].stem}.json").read_bytes()))


def sections(project: Project) -> dict[str, Path]:
    """Return the notebooks of the paper that have findings of their own."""
    return {n: path for n, path in project.staged().items() if n not in ("article", "summary")}


def gather(project: Project) -> tuple[dict[str, Row], dict[str, Any]]:
    """Return each claim's row and each section's metrics, from the findings of all sections."""
    staged = sections(project)
    found = {section: read_findings(project, section) for section in staged}
    rows, counts = dict[str, Row](), {source: dict.fromkeys(VERDICTS, 0) for source in SOURCES}
    for section, findings in found.items():
        for name, row in findings["verdicts"].items():
            if name in rows:
                raise NhtError(
                    f"{name} is judged by both {rows[name]['notebook'][3:]} and {section}."
                )
            rows[name] = row | {"notebook": staged[section].stem}
            counts[row["source"]][row["verdict"]] += row["kind"] != "exact"  # which is only a check
    return rows, {"claims": counts} | {name: each["metrics"] for name, each in found.items()}
