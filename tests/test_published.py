"""What is committed agrees with itself: records, notebooks, reports and dvc.lock."""

import json
import re

import nbformat
import pandas as pd
import pytest
from helpers import ROOT, dvc, nht

from nhtlib._config import cell_parameters, read_params, section_parameters
from nhtlib._project import Project
from nhtlib.analysis._findings import VERDICTS
from nhtlib.training._compute import Compute
from nhtlib.training._spec import TASKS
from nhtlib.training._store import stored_run

PROJECT = Project(ROOT)


def test_every_run_that_the_paper_needs_is_published():
    plan = json.loads(nht(ROOT, "plan", "--json"))
    assert plan["runs"] > 0
    assert plan["missing_runs"] == []


def test_every_record_is_intact_and_lies_under_its_own_key():
    paths = sorted(PROJECT.runs.glob("*.json"))
    assert paths
    assert [stored_run(PROJECT, path).record for path in paths] == paths


@pytest.mark.parametrize("section", PROJECT.notebooks())
def test_a_notebook_has_the_values_of_params_and_no_outputs(section):
    path = PROJECT.notebooks()[section]
    assert cell_parameters(path) == section_parameters(PROJECT, section, read_params(PROJECT))
    assert not any(cell.get("outputs") for cell in nbformat.read(path, as_version=4).cells)


def test_the_manual_lists_every_setting():
    for page, models in (("parameters", TASKS.values()), ("compute", [Compute])):
        text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
        assert [
            name for model in models for name in model.model_fields if f"`{name}`" not in text
        ] == []


def test_the_reports_were_built_from_this_source():
    """Outputs that git ignores may be absent, as in a fresh clone. Nothing may be out of date."""
    status = dvc(ROOT, "status", "--json")
    assert set(re.findall(r'": "([a-z ]+)"', status)) <= {"deleted", "not in cache"}, "make paper"


def test_the_readme_agrees_with_the_ledger():
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    ledger = pd.read_csv(ROOT / "reports/claims.csv", index_col="id")["verdict"]
    rows = text.split("| Not reproduced |\n")[1].split("\n\n")[0].splitlines()[1:]
    assert rows
    for row in rows:
        for cell, verdict in zip(row.split("|")[2:4], VERDICTS[:2], strict=True):
            names = re.search("<!--(.*)-->", cell)[1].split()
            if cell.split()[0] == "None":  # names an area, in which no claim has this verdict
                area = ledger.filter(like=f"{names[0]}.")
                assert len(area), cell
                assert verdict not in set(area), cell
            else:
                assert set(ledger[names]) == {verdict}, cell
    counts = ", ".join(f"{(ledger == word).sum()} {word}" for word in VERDICTS)
    assert f"Of {len(ledger)} claims: {counts}." in text
