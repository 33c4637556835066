"""What users made with the release daebd90 works with this library.

The archive has that commit's notebooks, parameters, pipeline, profiles and list of claims, the
checksums of its records, and a checkpoint that it wrote at step 15.
"""

import hashlib
import json
import shutil
import tarfile

import pandas as pd
import pytest
from helpers import MODULAR, ROOT, Page, dvc, finish, trainer

from nhtlib._tools.layout import lay_out
from nhtlib.training import train


@pytest.fixture
def study(tmp_path, monkeypatch):
    with tarfile.open(ROOT / "tests/released/daebd90.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_its_study_builds_its_paper_and_trains_nothing(study):
    (study / "data/runs").mkdir()
    for line in (study / "data/runs.sha256").read_text().splitlines():
        checksum, name = line.split()
        copy = shutil.copy(ROOT / "data/runs" / name, study / "data/runs" / name)
        assert hashlib.sha256(copy.read_bytes()).hexdigest() == checksum
    shutil.rmtree(study / "data/cache")
    lay_out(ROOT, [], study)
    dvc(study, "repro")
    assert not (study / "data/cache").exists()  # which any training would have made
    assert (study / "reports/paper.pdf").read_bytes().startswith(b"%PDF")
    Page(study).check()
    theirs, ours = (pd.read_csv(f / "reports/claims.csv", index_col="id") for f in (study, ROOT))
    assert len(theirs) == 69
    # Our notebooks give these more runs: the faint cue's, or more seeds.
    same = theirs.index[~theirs.index.str.match(r"practice|phase|arch")]
    # Where our ledger has a full-size verdict, the section's own is the one to compare.
    for name in same[ours.loc[same, "notebook"] == "16_full_size"]:
        notebook = theirs.loc[name, "notebook"]
        found = json.loads((ROOT / f"reports/findings/{notebook}.json").read_bytes())
        for column, value in (found["verdicts"][name] | {"notebook": notebook}).items():
            ours.loc[name, column] = value or None
    pd.testing.assert_frame_equal(theirs.loc[same], ours.loc[same])
    assert not theirs["verdict"].eq("not run").any()


def test_its_checkpoint_resumes(study):
    fields = MODULAR | {"decayed": "weights"}
    found = train(fields | {"seed": 0}, "cpu")
    assert found.runs.loc[0, "hardware"].startswith("unknown, ")  # which only a resumed run has
    for name, value in finish(trainer(fields)).final.items():
        if "norm" in name or "loss" in name:
            assert found.curves[name].iloc[-1] == pytest.approx(value, rel=1e-4)
