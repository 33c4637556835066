"""Sections at two sizes, and which of the two judges a claim.

The "full-size" records here are published reduced ones, filed under full-size keys in a copy of the
project. So a rule that has the same runs at both sizes has to report the same figures.
"""

import base64
import io
import json
import re
import shutil

import nbformat
import pandas as pd
import pytest
from helpers import CIFAR, MODULAR, ROOT, nht, stage, tagged, write_record
from PIL import Image

from nhtlib import NhtError
from nhtlib.analysis import Ruling, claim
from nhtlib.core.project import Project
from nhtlib.layout import PIPELINE, lay_out
from nhtlib.report import Sizes
from nhtlib.report.ledger import gather, missing_runs
from nhtlib.tasks.base import make_model
from nhtlib.tasks.loop import learning_rate
from nhtlib.tasks.spec import make_spec
from nhtlib.training import read_stored, train
from nhtlib.training.locate import locate
from nhtlib.training.sections import full_size_of, section_runs
from nhtlib.training.sweep import grid, read_profile

SECTIONS = ["weight_decay", "correlation", "phase_diagram", "layerwise"]
SECTIONS += ["architectures", "waterbirds"]
OWN = ("task", "model", "weight_decay", "rho", "target", "spurious")


def copy_in(project, runs):
    """File the nearest reduced record under the key of each of these full-size runs."""
    cpu = read_profile(project, "cpu")
    for run in runs:
        fields = {name: run.spec.fields[name] for name in OWN if name in run.spec.fields}
        twins = locate(project, grid(fields | {"seed": [run.spec.seed, 0]}, cpu))
        twin = next(twin for twin in twins if twin.record.exists())
        record = twin.read_record()
        rows = pd.DataFrame(record.pop("curves")).to_dict("records")
        for row in rows:
            row["step"] = round(row["step"] * run.spec.steps / twin.spec.steps)
        run.record.unlink(missing_ok=True)
        write_record(run, {n: record[n] for n in record.keys() - {"key", *run.identity}}, rows)


@pytest.fixture
def study(tmp_path, monkeypatch):
    """A copy of the pipeline with the published records and findings."""
    lay_out(ROOT, [*PIPELINE, "data/runs", "reports/findings"], tmp_path)
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


def outputs(folder, notebook):
    cells = nbformat.read(folder / "reports" / notebook.name, 4).cells
    return [output for cell in cells for output in cell.get("outputs", []) if "data" in output]


def check_at_full_size(project, section):
    """Run a section, whose every verdict, figure and table must then be at the paper's size."""
    stage(project.root, "notebook", section)
    notebook = project.notebooks()[section]
    ledger = pd.DataFrame(gather(project)[0]).T.query(f"notebook == '{notebook.stem}'")
    judged = ledger[ledger["kind"] != "exact"]
    assert judged["scale"].str.match(r"(cpu/)?paper profile; ").all()
    assert not judged["verdict"].eq("needs paper scale").any()
    assert not judged["caveat"].str.contains("Rests on").any()
    assert not judged["lacks"].any()
    shown = outputs(project.root, notebook)
    figures = [output for output in shown if "image/png" in output.data]
    assert figures
    for figure in figures:
        assert "paper profile" in figure.metadata["scale"]
        assert not re.search("JPEG|30k|16 px|width (4|8|16),", figure.metadata["scale"])
        picture = Image.open(io.BytesIO(base64.b64decode(figure.data["image/png"])))
        colours = picture.convert("RGB").getcolors(2**24)
        assert sum(n for n, rgb in colours if len(set(rgb)) > 1) > 300  # axes alone are all grey
    texts = [output.data.get("text/markdown", "") for output in shown]
    captions = [text.partition("\n")[0] for text in texts if re.match(r"\*\*(Fig|Tab)", text)]
    for caption in (caption for caption in captions if "Training images as" not in caption):
        assert re.search("At the paper's size|paper profile|paper-size model", caption), caption
    assert not any("reduced size" in text for text in texts)
    return judged


def test_a_section_is_at_the_papers_size_once_its_records_are_copied_in(study):
    copy_in(study, full_size_of(study, "waterbirds"))
    judged = check_at_full_size(study, "waterbirds")
    assert judged.loc["waterbirds.worst_group", "ours"] == "near: 3.9% to 8.6%"  # the reduced runs'
    assert not study.cache.exists()  # which any training would have made


@pytest.mark.release
def test_with_all_73_records_every_section_and_the_article_take_them_in(study):
    runs = {run.key: run for name in SECTIONS for run in full_size_of(study, name)}
    assert len(runs) == 73
    copy_in(study, [*runs.values(), *full_size_of(study, "celeba")])
    for section in (*SECTIONS, "celeba", "separation"):
        check_at_full_size(study, section)
    stage(study.root, "notebook", "article")
    shown = outputs(study.root, study.notebooks()["article"])
    numbers = {n: x for output in shown for n, x in output.metadata.get("numbers", {}).items()}
    assert numbers["central_seeds"] == 4
    charts = (output.data.get("application/vnd.vegalite.v5+json") for output in shown)
    choices = next(filter(None, charts))["params"][0]["bind"]["options"]
    controls = {run.key for run in full_size_of(study, "controls") if run.record.exists()}
    controls = len(controls - runs.keys())
    assert sum(choice.startswith("Full-size") for choice in choices) == 73 + 12 + controls
    assert not study.cache.exists()


@claim("test.accurate", "1", over=None)
def accurate(runs, seeds=1):
    """It learns. Rule: above chance, given enough seeds."""
    enough = runs["seed"].nunique() >= seeds
    return Ruling(runs["clean_acc"].mean() > 0.1 if enough else None, f"{len(runs)} runs")


def test_a_claim_is_judged_on_the_largest_runs_that_decide_it_and_names_the_rest(study):
    sweep = {"task": "cifar", "weight_decay": [0.01, 0.05, 0.5], "seeds": 2}
    large = locate(study, grid(sweep, read_profile(study, "paper")))
    for run in large:
        run.record.unlink(missing_ok=True)

    def judged(seeds):
        sizes = Sizes("cpu", decays=sweep)
        ruling = sizes.judge(lambda runs: accurate(runs, seeds), "decays")
        shown = [size.full for size in sizes.shown("decays")]
        profiles = [found.profile for found in ruling.on]
        return profiles, ruling.ours, ruling.caveat, ruling.lacks, shown

    # A run is 39,200 steps of 59 GFLOP, and 8% more for its evaluations, at 50 GFLOP/s.
    seeds = "3 more seeds (about 41 core-hours)"
    lacks = f"a run at each of λ = 0.01, 0.05, 0.5 (about 41 core-hours), and {seeds}"
    assert judged(1) == (["cpu"], "6 runs", "", lacks, [False])
    copy_in(study, large[:2])
    rests = "Rests on 2 of its 6 full-size runs"
    assert judged(1) == (["paper"], "2 runs", rests, "", [True, False])
    lacks = f"a run at λ = 0.5 (about 14 core-hours), and {seeds}"
    assert judged(2) == (["cpu"], "6 runs", "At full size so far: 2 runs", lacks, [True, False])
    copy_in(study, large[2:])
    assert judged(3) == (["paper"], "6 runs", "", "", [True])  # there is nothing more to wait for


def test_the_runs_that_several_claims_lack_are_named_once():
    lacks = {"a.one": "a run", "a.two": "", "a.three": "a run", "a.four": "a seed"}
    text = missing_runs([{"id": name, "lacks": runs} for name, runs in lacks.items()])
    assert text.split("\n\n")[1:] == [
        "At full size, a.one and a.three lack a run.",
        "At full size, a.four lacks a seed.",
    ]


def test_a_sweep_that_departs_from_the_papers_size_is_shown_as_it_is_and_lacks_nothing(project):
    sizes = Sizes("smoke", small=CIFAR, full_large={"task": "cifar", "seed": 0})
    assert sizes.shown("small") == [sizes.reduced]
    assert sizes.shown("full_large") == []
    assert sizes.judge(accurate, "small").lacks == ""
    assert len(list(project.runs.iterdir())) == 1
    with pytest.raises(NhtError, match="unknown sweep 'smal'"):
        sizes.shown("smal")
    with pytest.raises(NhtError, match="Did you mean 'rho'"):
        Sizes("smoke", small=CIFAR, full_large={"task": "cifar", "roh": 1})


def test_make_full_size_has_every_run_that_a_claim_needs():
    project = Project(ROOT)
    (listed,) = section_runs(project, [str(ROOT / "full-size.yaml")]).values()
    needed = [*SECTIONS, "celeba.sweep", "separation.celeba_sweep", "separation.cifar_sweep"]
    needed += [f"controls.{name}_sweep" for name in ("redrawn", "resnet", "full_schedule")]
    for runs in section_runs(project, needed, "paper").values():
        assert {run.key for run in runs} <= {run.key for run in listed}
    assert all(run.full_size for run in listed)
    assert listed[0].spec.fields["colour_draw"] == "each_epoch"
    assert [run.spec.task for run in listed[-6:]] == ["celeba"] * 6
    # The paper's 13, three more seeds with almost no decay, and four other controls.
    assert sum(run.publishes_weights for run in listed) == 13 + 3 + 4


def test_every_published_claim_that_needs_paper_scale_names_its_runs_and_their_cost():
    waiting = pd.read_csv(ROOT / "reports/claims.csv").query("verdict == 'needs paper scale'")
    assert waiting["lacks"].str.contains("(?:a run at|more seed).* core-hours", na=False).all()


def test_notebook_03_opens_with_the_full_size_accuracy_beside_the_papers():
    first = outputs(ROOT, Project(ROOT).notebooks()["weight_decay"])[0].data["text/markdown"]
    central = read_stored({"task": "cifar"}, "paper").runs["clean_acc"].mean()
    assert f"scores {central:.1%} on clean images, where the paper has 58.5%" in first


@pytest.mark.parametrize("step", [["prepare"], ["notebook", "layerwise"]])
def test_the_pipeline_stops_before_a_paper_size_run_on_a_cpu(project, step):
    for name, path in project.notebooks().items():
        if name != "layerwise":
            path.unlink()
    (project.root / "params.yaml").write_text("{profile: paper, compute: {device: cpu}}")
    text = stage(project.root, *step, succeeds=False)
    assert re.search("lacks 4 of the runs .* about 55 core-hours on a CPU.* `nht train`", text)
    assert not project.cache.exists()


def test_a_later_data_set_that_is_missing_stops_only_its_own_full_size_runs(project):
    text = nht(
        project.root,
        "train",
        str(MODULAR | {"seed": 0}),
        "{task: celeba, seed: 0}",
        "--profile=paper",
        succeeds=False,
    )
    assert "data set not found: " in text
    assert [path.name[:7] for path in project.runs.iterdir()] == ["modular"]


def test_the_null_curve_starts_from_the_real_models_and_follows_its_recursion():
    null = tagged("12_controls")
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


def test_only_one_section_may_judge_a_claim(tmp_path):
    lay_out(ROOT, [*PIPELINE, "reports/findings"], tmp_path)
    path = tmp_path / "reports/findings/01_theory.json"
    found = json.loads(path.read_bytes())
    found["verdicts"]["phase.regions"] = found["verdicts"]["theory.delay_law"]
    path.write_text(json.dumps(found))
    with pytest.raises(
        NhtError, match=r"phase\.regions is judged by both theory and phase_diagram"
    ):
        gather(Project(tmp_path))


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
