import gc
import os
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import ROOT
from hypothesis import settings

from nhtlib.analysis.claims import Claim
from nhtlib.core.project import Project
from smoke import copy_pipeline

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# Real data is for the tests that ask for it. One test may reach the Hugging Face hub.
# It goes on under another name, so that pytest's own workers inherit it.
REAL_DATA = os.environ.setdefault("NHT_TEST_DATA", os.environ.pop("NHT_DATA", ""))
os.environ.pop("NHT_MIRROR", None)
os.environ.update(NHT_OFFLINE="1", DVC_NO_ANALYTICS="1")


LONGEST = ["test_pipeline.py", "test_sweep.py", "test_user_code.py", "test_loop.py", "test_docs.py"]
LONGEST += ["test_tweaking.py", "test_parameters.py"]
ANSWERS = set()  # each claim's id with each answer that its rule has given, in any worker


def pytest_collection_modifyitems(items):
    """The longest files go first, so that the two workers end together."""
    items.sort(key=lambda item: item.path.name not in LONGEST)


@pytest.fixture(autouse=True)
def note_answers(request, monkeypatch):
    judge, answers = Claim.__call__, request.node.user_properties

    def noting(claim, *given, **named):
        ruling = judge(claim, *given, **named)
        answers.append((claim.id, ruling.holds))
        return ruling

    monkeypatch.setattr(Claim, "__call__", noting)


def pytest_runtest_logreport(report):
    ANSWERS.update(map(tuple, report.user_properties))


def pytest_sessionfinish(session, exitstatus):
    """The whole suite fails unless it has seen each published rule both hold and fail."""
    config = session.config
    whole = config.args_source != config.ArgsSource.ARGS and not config.option.keyword
    if (
        whole
        and exitstatus == 0
        and config.option.markexpr != "release"
        and not hasattr(config, "workerinput")
    ):
        claims = pd.read_csv(ROOT / "reports/claims.csv")["id"]
        wanted = {(name, holds) for name in claims for holds in (True, False)}
        wanted.discard(("theory.sufficiency", True))  # a counterexample can only refute it
        if unseen := wanted - ANSWERS:
            print(f"\nNo test gets these answers from these rules: {sorted(unseen)}")
            session.exitstatus = 1


@pytest.fixture(autouse=True)
def restore_switches():
    """A trainer sets these for its whole process, which in a sweep is a worker of its own."""
    yield
    torch.set_flush_denormal(False)
    if torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(False)
    if torch.cuda.is_initialized():
        gc.collect()  # a trainer refers to itself, and its graph holds a pool of GPU memory
        torch.cuda.empty_cache()


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty copy of the pipeline on the smoke profile, as the working directory."""
    folder = tmp_path / "a project"
    copy_pipeline(ROOT, folder, "smoke")
    with (folder / "params.yaml").open("a") as params:
        params.write("compute: {device: cpu}\n")
    monkeypatch.chdir(folder)
    return Project(folder)


@pytest.fixture
def real_data():
    def find(name):
        if not REAL_DATA or not Path(REAL_DATA, name).exists():
            pytest.skip(f"needs {name} in NHT_DATA")
        return Path(REAL_DATA, name)

    return find


@pytest.fixture
def companion_logs(real_data):
    """Each of the companion paper's runs, with the authors' figures, and its log."""
    runs, curves = (pd.read_csv(real_data("companion") / f"{n}.csv") for n in ("runs", "curves"))
    logs = curves.groupby("run_id")
    return [
        (run, logs.get_group(run.run_id).assign(lr=run.lr, weight_decay=run.weight_decay))
        for run in runs.itertuples()
    ]
