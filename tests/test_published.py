"""What is committed agrees with itself: records, notebooks, reports and dvc.lock."""

import json
import re
import shutil

import nbformat
import pandas as pd
import pytest
from helpers import ROOT, dvc, nht, replace
from jupyter_server.services.contents.filemanager import FileContentsManager
from rules import CLAIMS

from lab_config import keep_if_unchanged
from nhtlib.analysis.claims import VERDICTS
from nhtlib.core.cells import cell_parameters
from nhtlib.core.project import Project
from nhtlib.layout import PIPELINE, lay_out
from nhtlib.pipeline import inputs
from nhtlib.tasks.spec import TASKS
from nhtlib.training import read_records
from nhtlib.training.compute import Compute
from nhtlib.training.store import stored_run
from nhtlib.training.weights import read_weights

PROJECT = Project(ROOT)


def test_every_run_that_the_paper_needs_is_published():
    plan = json.loads(nht(ROOT, "plan", "--json"))
    assert plan["runs"] > 0
    assert plan["missing_runs"] == []


def test_every_record_is_intact_and_lies_under_its_own_key():
    paths = sorted(PROJECT.runs.glob("*.json"))
    assert paths
    assert [stored_run(PROJECT, path).record for path in paths] == paths


def test_each_full_size_record_has_its_own_weights_and_no_others_are_published():
    runs = [stored_run(PROJECT, path) for path in sorted(PROJECT.runs.glob("*.json"))]
    large = [run for run in runs if run.publishes_weights]
    assert large
    files = sorted((ROOT / "data/weights").glob("*.safetensors"))
    assert [path.stem for path in files] == [run.record.stem for run in large]
    assert [read_weights(run)[1] for run in large] == [run.stored_checksum() for run in large]


@pytest.mark.parametrize("section", PROJECT.notebooks())
def test_a_notebook_has_the_values_of_params_and_no_outputs(section):
    path = PROJECT.notebooks()[section]
    assert cell_parameters(path) == PROJECT.section_parameters(section)
    assert not any(cell.get("outputs") for cell in nbformat.read(path, as_version=4).cells)


def test_the_manual_lists_every_setting():
    for page, models in (("parameters", TASKS.values()), ("compute", [Compute])):
        text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
        names = {name for model in models for name in model.model_fields} - {"arguments"}
        assert [name for name in names if f"`{name}`" not in text] == []


def stale(folder):
    """What `dvc status` holds against the stages, apart from the absence of ignored outputs."""
    found = []
    for stage, changes in json.loads(dvc(folder, "status", "--json")).items():
        for change in changes:
            if isinstance(change, str):  # such as "changed command"
                found += [] if change == "always changed" else [(stage, change)]
                continue
            for path, state in (item for files in change.values() for item in files.items()):
                ignored = re.fullmatch(r"build/.*|reports/\d\d_\w+", path)
                if not (ignored and state in ("deleted", "not in cache")):
                    found.append((stage, path))
    return found


def test_the_reports_were_built_from_this_source(tmp_path):
    """In a copy with the notebooks prepared, since the sections depend on those."""
    lay_out(ROOT, [*PIPELINE, "dvc.lock", "reports", "data/runs", "data/solutions"], tmp_path)
    nht(tmp_path, "prepare", module="nhtlib.pipeline")
    assert stale(tmp_path) == [], "run `make paper`"

    replace(tmp_path / "dvc.yaml", "pipeline paper", "pipeline  paper")
    replace(tmp_path / "build/notebooks/01_theory.ipynb", "theory", "Theory")
    (tmp_path / "reports/readme.png").unlink()
    affected = {"paper", "prepare", "section@theory", "picture"}
    assert {stage for stage, _ in stale(tmp_path)} == affected


def test_a_stage_depends_on_the_library_that_it_imports_and_on_no_more(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "PACKAGE", shutil.copytree(ROOT / "nhtlib", tmp_path / "nhtlib"))
    before = inputs._library_line()
    replace(tmp_path / "nhtlib/diagnosis/findings.py", "diagnose", "Diagnose")
    assert inputs._library_line() == before
    replace(tmp_path / "nhtlib/report/style.mplstyle", "9.6", "9.7")
    assert inputs._library_line() != before


def test_every_claim_is_judged_on_the_published_runs():
    ledger = pd.read_csv(ROOT / "reports/claims.csv", index_col="id")
    assert set(ledger.index) >= set(CLAIMS)
    assert (
        list(ledger.index[ledger["verdict"].eq("not run") | ledger["ours"].str.startswith("needs")])
        == []
    )


def test_the_readme_agrees_with_the_ledger():
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    ledger = pd.read_csv(ROOT / "reports/claims.csv", index_col="id")
    findings = re.findall(r"<!-- ([a-z ]+): (.*?) -->", text)
    assert {verdict for verdict, _ in findings} == set(VERDICTS[:3])
    for verdict, names in findings:
        assert set(ledger["verdict"][names.split()]) == {verdict}, names


def test_every_section_opens_with_its_question_and_its_answer_and_the_index_leads_to_it():
    index = (ROOT / "reports/00_summary.ipynb").read_text("utf-8")
    for section, path in PROJECT.staged().items():
        if section not in ("summary", "article"):
            title, answer, *_ = nbformat.read(PROJECT.built(path.name), as_version=4).cells
            assert title.source.endswith("?**"), section
            assert answer.outputs[0].data["text/markdown"].startswith("**Answer.** "), section
            assert f"({path.name})" in index


def test_no_published_finding_has_an_undefined_number():
    for path in ROOT.glob("reports/findings/*.json"):
        found = json.loads(path.read_bytes())
        texts = [row[part] for row in found["verdicts"].values() for part in ("ours", "caveat")]
        texts += found["answer"].values()
        assert [text for text in texts if re.search(r"\b(nan|inf|None)\b", text)] == []


def test_one_call_lists_the_stored_runs_of_a_profile(monkeypatch):
    monkeypatch.chdir(ROOT)
    runs = read_records(profile="paper").runs
    central = runs.query("task == 'cifar' and rho == 0.95 and weight_decay == 0.1 and seed == 0")
    assert set(central["steps"]) == {39200}
    assert central.query("schedule == 'cosine'")["clean_acc"].round(3).iloc[0] == 0.541


def test_saving_a_notebook_that_was_only_opened_changes_no_byte(tmp_path):
    original = (ROOT / "reports/08_waterbirds.ipynb").read_bytes()
    (path := tmp_path / "a.ipynb").write_bytes(original)
    manager = FileContentsManager(root_dir=str(tmp_path))
    manager.register_pre_save_hook(keep_if_unchanged)
    (model := manager.get("a.ipynb"))["content"].metadata["language_info"] = {"name": "python"}
    manager.save(model, "a.ipynb")
    assert path.read_bytes() == original
    (model := manager.get("a.ipynb"))["content"].cells[0].source = "An edit"
    manager.save(model, "a.ipynb")
    assert b"An edit" in path.read_bytes()


def test_a_run_with_no_transition_has_no_delay_in_the_table_of_interventions():
    notebook = PROJECT.built("13_early_warnings.ipynb").read_text("utf-8")
    table = notebook[notebook.index("| task | intervention |") :].split("**Table.**")[0]
    rows = [line.split(" | ") for line in table.splitlines() if '"| cifar | ' in line]
    assert [row[3:6] for row in rows] == [
        ["none", "never", "none"],
        ["none", "no number", "none"],
        ["none", "never", "none"],
    ]
