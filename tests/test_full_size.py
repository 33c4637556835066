"""Full-size runs beside the reduced ones, and which of the two the ledger takes.

The "full-size" records here are published reduced ones, filed under full-size keys in a copy of the
project. So a rule that has the same runs at both sizes has to report the same figures.
"""

import json
import re
import shutil

import nbformat
import pandas as pd
import pytest
from helpers import MODULAR, ROOT, stage, tagged, write_record

from nhtlib import NhtError
from nhtlib.core.project import Project
from nhtlib.layout import PIPELINE, lay_out
from nhtlib.report.ledger import gather
from nhtlib.tasks.base import make_model
from nhtlib.tasks.loop import learning_rate
from nhtlib.tasks.spec import make_spec
from nhtlib.training import read_stored, train
from nhtlib.training.sections import section_runs

LIST = [str(ROOT / "full-size.yaml")]


def study(folder, count):
    """A copy of the pipeline in which the first `count` of the full-size runs have ended."""
    lay_out(ROOT, [*PIPELINE, "data/runs", "reports/findings"], folder)
    project = Project(folder)
    (large,), (small,) = (section_runs(project, LIST, name).values() for name in ("paper", "cpu"))
    for run in large:
        run.record.unlink(missing_ok=True)
    for run, twin in zip(large[:count], small, strict=False):
        record = twin.read_record()
        record["final"].setdefault("train_conflict_acc", 0.5)  # which some reduced records lack
        rows = pd.DataFrame(record.pop("curves")).to_dict("records")
        for row in rows:
            row["step"] = round(row["step"] * run.spec.steps / twin.spec.steps)
        write_record(
            run, {name: record[name] for name in record.keys() - {"key", *run.identity}}, rows
        )
    stage(folder, "notebook", "full_size")
    assert not project.cache.exists()  # which any training would have made
    ledger = pd.DataFrame(gather(project)[0]).T
    return ledger, ledger[ledger["notebook"] == "16_full_size"]


def paragraph(folder):
    """The sentences with which the executed notebook sums up."""
    cells = nbformat.read(folder / "reports/16_full_size.ipynb", 4).cells
    (cell,) = (cell for cell in cells if "In one paragraph" in cell.source)
    return cell.outputs[-1].data["text/markdown"].split(". ")


@pytest.mark.release
def test_with_every_run_in_the_ledger_takes_the_sweeps_seeds_layers_and_schedule(tmp_path):
    ledger, moved = study(tmp_path, 16)
    wanted = ledger.index[ledger.index.str.match(r"cifar\.(?!parameters)|layer\.")]
    assert set(moved.index) == {*wanted, "practice.not_the_schedule"}
    assert moved["scale"].str.match("paper profile; official CIFAR-10").all()
    assert not moved["caveat"].str.contains("Rests on").any()
    assert not moved["verdict"].eq("needs paper scale").any()
    # These have the same four seeds at both sizes.
    reduced = json.loads((ROOT / "reports/findings/06_layerwise.json").read_bytes())["verdicts"]
    assert moved.loc["layer.head_more", "ours"] == reduced["layer.head_more"]["ours"]
    assert len(pd.read_csv(tmp_path / "reports/16_full_size/settings.csv")) == 2 * 12
    words = ". ".join(paragraph(tmp_path))
    assert "where we have 4 seeds" in words
    assert not re.search(r"(cifar|layer|practice)\.\w", words)  # a claim with no phrase


def test_a_claim_moves_once_its_rule_is_decided_and_says_what_it_lacks(tmp_path):
    ledger, moved = study(tmp_path, 3)  # λ = 0.1, 0.001 and 1
    assert moved.loc["cifar.three_regimes", "caveat"].startswith("Rests on 3 of the sweep's 7 ")
    assert moved.loc["cifar.weak_accuracy", "verdict"] == "not reproduced"
    assert set(moved["verdict"].drop("cifar.redrawn_borders")) == {"reproduced", "not reproduced"}
    assert ledger.loc["cifar.decay_monotone", "notebook"] == "03_weight_decay"  # it needs all 7
    lacks = "It lacks 7 full-size runs (λ = 0.01, 0.05, 0.3, 0.5; and seed = 1, 2, 3 at the "
    lacks += "central setting, for a spread), or 28 to 105 core-hours"
    assert ledger.loc["cifar.decay_monotone", "caveat"].endswith(lacks)
    assert "At full size so far: clean accuracy" in ledger.loc["cifar.rho_accuracy", "caveat"]
    assert moved.loc["layer.head_more", "caveat"] == "Rests on 1 of the sweep's 4 seeds"
    waiting = ledger[ledger["verdict"] == "needs paper scale"]
    assert waiting["caveat"].str.contains("It lacks .* core-hours").all()
    assert "three shapes" in paragraph(tmp_path)[0]
    (missed,) = (words for words in paragraph(tmp_path) if words.startswith("We do not reproduce"))
    assert "the accuracy under weak decay" in missed
    assert "three shapes" not in missed


def waiting_with_no_cost(folder):
    found = json.loads((folder / "reports/findings/16_full_size.json").read_bytes())["waiting"]
    assert found
    return [name for name, words in found.items() if not re.search("It lacks .* core-hours", words)]


def test_every_published_claim_that_waits_names_its_runs_and_their_cost():
    assert waiting_with_no_cost(ROOT) == []


@pytest.mark.release
def test_a_claim_that_has_its_settings_and_is_undecided_asks_for_seeds(tmp_path):
    ledger, _ = study(tmp_path, 12)  # every ρ, and three of the four seeds
    lacks = "It lacks one full-size run (seed = 3 at the central setting, for a spread)"
    assert lacks in ledger.loc["cifar.rho_monotone", "caveat"]
    assert waiting_with_no_cost(tmp_path) == []


def test_the_null_curve_starts_from_the_real_models_and_follows_its_recursion():
    null = tagged("16_full_size", "null")
    for name, model in {"SimpleCNN": "simple_cnn", "ResNet18": "resnet18_batchnorm"}.items():
        weights = list(make_model(make_spec({"task": "cifar", "model": model}))[0].parameters())
        assert null.MODELS[name][0] == sum(w.numel() for w in weights)
        assert null.MODELS[name][1] == pytest.approx(
            sum(w.square().sum().item() for w in weights), 0.02
        )
    (size, norm), spec = null.MODELS["ResNet18"], make_spec({"task": "cifar"})
    for step in range(spec.steps):
        rate = learning_rate(spec, step)
        norm = (1 - 0.1 * rate) ** 2 * norm + rate**2 * size
    assert null.null_run("ResNet18", 0.1)[200] == pytest.approx(norm, 1e-3)


def test_only_one_section_may_judge_a_claim_and_only_one_overrule_it(tmp_path):
    lay_out(ROOT, [*PIPELINE, "reports/findings"], tmp_path)
    path = tmp_path / "reports/findings/01_theory.json"
    found = json.loads(path.read_bytes())
    found["verdicts"]["phase.regions"] = found["verdicts"]["theory.delay_law"]
    path.write_text(json.dumps(found))
    with pytest.raises(
        NhtError, match=r"phase\.regions is judged by both theory and phase_diagram"
    ):
        gather(Project(tmp_path))
    path.write_text(json.dumps(found | {"overrules": ["phase.regions"]}))
    assert gather(Project(tmp_path))[0]["phase.regions"]["notebook"] == "01_theory"


def test_read_stored_gives_what_there_is_and_trains_nothing(project):
    sweep = MODULAR | {"seed": [0, 1]}
    assert read_stored(sweep, "smoke") is None
    trained = train(sweep | {"seed": 1}, "smoke")
    shutil.rmtree(project.cache)
    pd.testing.assert_frame_equal(read_stored(sweep, "smoke").curves, trained.curves)
    assert not project.cache.exists()
    (record,) = project.runs.iterdir()
    record.write_text(record.read_text().replace("finished", "diverged"))
    with pytest.raises(NhtError, match="is damaged"):
        read_stored(sweep, "smoke")
