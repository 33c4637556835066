"""Real sweeps in real processes: kills, damage, races and limits."""

import json
import os
import shutil
import signal
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
from helpers import CIFAR, MODULAR, ROOT, nht, output, results, set_params, start, wait_for, working

from nhtlib.analysis import summarise
from nhtlib.tasks.spec import make_spec
from nhtlib.training import train
from nhtlib.training.compute import Compute
from nhtlib.training.locate import locate
from nhtlib.training.pool import Pool
from smoke import copy_pipeline

# Long enough to be caught in the middle.
LONG = MODULAR | {"steps": 1200, "eval_every": 70, "schedule": "cosine", "seed": [0, 1, 2]}
LONG |= {"stop_after": 10**8}
TRAIN = ("train", "layerwise", "--workers=2")


def ask_for(folder, sweep, checkpoint_seconds=0.05):
    compute = {"device": "cpu", "checkpoint_seconds": checkpoint_seconds}
    set_params(folder, layerwise={"sweep": sweep}, compute=compute)


def workers(sweep):
    return psutil.Process(sweep.pid).children()


def gone(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def caught_training(project, sweep):
    """A worker that is frozen part of the way through a run, which has saved a step or more."""
    for worker in workers(sweep):
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ValueError):
            worker.suspend()
            held = [Path(file.path) for file in worker.open_files() if file.path.endswith(".lock")]
            for lock in held:
                if json.loads(lock.with_suffix(".live").read_text())["saved_step"] > 0:
                    return worker
        with suppress(psutil.NoSuchProcess):
            worker.resume()
    return None


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """A project in which one worker has trained LONG without a break."""
    folder = tmp_path_factory.mktemp("unbroken")
    copy_pipeline(ROOT, folder, "smoke")
    ask_for(folder, LONG, checkpoint_seconds=1000)
    text = nht(folder, "train", "06", "--workers=1")
    assert "3/3 runs 100%" in text
    assert text.count("/3 runs") < 5  # a log gets a line a minute
    return folder


@pytest.mark.release
def test_killed_again_and_again_it_ends_like_an_unbroken_sweep(project, unbroken):
    ask_for(project.root, LONG)
    for _ in range(2):
        earlier = {path.stat().st_mtime_ns for path in working(project, "checkpoint")}
        sweep = start(project.root, *TRAIN)
        wait_for(
            lambda e=earlier: {p.stat().st_mtime_ns for p in working(project, "checkpoint")} - e
        )
        doomed = workers(sweep)
        for process in (sweep, *doomed):
            process.kill()
        output(sweep, succeeds=False)
        wait_for(lambda d=doomed: gone(d))
    assert working(project, "checkpoint")
    nht(project.root, *TRAIN)
    assert results(project.root) == results(unbroken)
    assert not working(project, "checkpoint")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.release
def test_ending_the_sweep_stops_its_workers_and_loses_nothing(project, number):
    ask_for(project.root, LONG | {"seed": 0, "steps": [10, 10**7, 10**7 + 1]}, 1000)
    sweep = start(project.root, *TRAIN)
    ended = wait_for(lambda: results(project.root))
    wait_for(lambda: len({path.stem for path in working(project, "live")} - ended.keys()) == 2)
    started = workers(sweep)
    sweep.send_signal(number)
    output(sweep, succeeds=False)
    wait_for(lambda: gone(started), seconds=30)
    assert (len(started), len(results(project.root))) == (2, 1)
    assert len(working(project, "checkpoint")) == 2


@pytest.mark.release
def test_a_worker_that_dies_fails_only_its_own_run(project, unbroken):
    ask_for(project.root, LONG)
    sweep = start(project.root, *TRAIN)
    wait_for(lambda: caught_training(project, sweep)).kill()
    text = output(sweep, succeeds=False)
    assert "1 of 3 runs failed" in text
    assert "its worker was killed (SIGKILL)" in text
    assert len(results(project.root)) == 2
    assert "2 from records, 1 to train" in nht(project.root, *TRAIN)
    assert results(project.root) == results(unbroken)


@pytest.mark.release
def test_a_run_that_is_too_large_for_memory_fails_alone(project):
    ask_for(project.root, MODULAR | {"batch_size": [10**14, 32]})
    text = nht(project.root, "train", "06", "--workers=1", succeeds=False)
    assert "batch_size=100000000000000, weight_decay=1.0): it ran out of memory" in text
    assert [record["spec"]["batch_size"] for record in results(project.root).values()] == [32]


@pytest.mark.release
def test_two_sweeps_train_each_run_once(project, unbroken):
    ask_for(project.root, LONG)
    # Each training that ends leaves a line here.
    with (project.root / "nhtlib/training/weights.py").open("a") as source:
        source.write(
            "\n_write = write_weights\ndef write_weights(*a):\n"
            "    with open('trainings', 'a') as log: log.write('x')\n    return _write(*a)\n"
        )
    for sweep in [start(project.root, *TRAIN) for _ in range(2)]:
        assert "Every run is in the store" in output(sweep)
    assert (project.root / "trainings").read_text() == "xxx"
    assert results(project.root) == results(unbroken)


def test_copied_records_are_served_and_damaged_files_are_named_and_redone(project, unbroken):
    ask_for(project.root, LONG)
    shutil.copytree(unbroken / "data/runs", project.runs)
    assert "3 from records, 0 to train" in nht(project.root, *TRAIN)

    record = next(project.runs.iterdir())
    altered = record.read_text().replace('"finished"', '"diverged"')
    record.write_text(altered)
    checkpoint = project.cache / "runs" / f"{record.stem}.checkpoint"
    checkpoint.parent.mkdir(parents=True)
    checkpoint.write_bytes(b"\0" * 100)
    text = nht(project.root, *TRAIN)
    assert f"{record.name} is damaged" in text
    assert f"{checkpoint.name} is damaged" in text
    assert results(project.root) == results(unbroken)
    assert [path.read_text() for path in (project.cache / "damaged").iterdir()] == [altered]


@pytest.mark.release
def test_the_paper_profile_stops_on_time_and_goes_on_without_dvc_or_jupyter(project, tmp_path):
    absent = ["dvc", "IPython", "ipykernel", "jupyter_client", "nbformat", "nbconvert", "papermill"]
    for name in [*absent, "matplotlib", "seaborn", "pooch", "submitit"]:
        (tmp_path / f"{name}.py").write_text("raise ImportError('not installed')")
    arguments = ["train", "03", "--profile=paper", "-S", "cifar.edition=stand-in", "--workers=1"]
    arguments += ["-S", "cifar.eval_size=10"]
    steps = [0]
    for seconds in (12, 12, 24, 24, 48, 48, 96, 96):  # a slow machine may need long to start up
        text = nht(project.root, *arguments, f"--time-limit={seconds}s", PYTHONPATH=str(tmp_path))
        assert "Stopped at the time limit" in text
        steps += [json.loads(path.read_text())["step"] for path in working(project, "live")]
        if len(set(steps)) == 3:
            break
    assert steps == sorted(steps)
    assert len(set(steps)) == 3
    assert len(working(project, "checkpoint")) == 1


def test_the_last_runs_of_a_sweep_get_the_idle_cores(project, monkeypatch):
    monkeypatch.setattr("nhtlib.training.compute.cpu_count", lambda: 5)
    runs = locate(project, [make_spec(MODULAR | {"steps": n, "stop_after": n}) for n in (10**7, 1)])
    with closing(Pool(Compute(device="cpu"))) as pool:
        for run in runs:
            pool.submit(run)
        pool.poll()
        assert [worker.threads for worker in pool._workers] == [3, 2]
        wait_for(pool.poll)
        pool.poll()
        assert pool._workers[0].threads == 5


@pytest.mark.release
def test_a_killed_run_on_all_cores_ends_like_an_unbroken_one_on_one(project):
    sweep = CIFAR | {"image_size": 32, "width": 16, "batch_size": 130, "precision": "auto"}
    ask_for(project.root, sweep | {"steps": 40})
    nht(project.root, "train", "06", "--cores=1")
    expected = results(project.root)
    shutil.rmtree(project.runs)
    running = start(project.root, "train", "06")
    wait_for(lambda: caught_training(project, running))
    for process in (*(doomed := workers(running)), running):
        process.kill()
    output(running, succeeds=False)
    wait_for(lambda: gone(doomed))
    assert not results(project.root)
    nht(project.root, "train", "06")
    assert results(project.root) == expected


def test_a_diverged_run_is_recorded_and_the_others_go_on(project, capsys):
    sweep = CIFAR | {"weight_decay": [1e12, 0.1], "checkpoint": ["last", "best"]}
    found = train(sweep, "smoke")
    assert "Diverged: " in capsys.readouterr().err
    runs = summarise(found.runs, found.curves).set_index(["weight_decay", "checkpoint"])
    assert runs["status"].tolist() == ["diverged"] * 2 + ["finished"] * 2
    assert runs.loc[(1e12, "last"), "regime"] == "diverged"
    curve = found.curves[found.curves["run"] == runs.loc[(0.1, "best"), "run"]]
    assert runs.loc[(0.1, "best"), "clean_acc"] == curve["clean_acc"].max()
    assert "stand-in" in found.scale
    train(sweep, "smoke")
    assert "2 from records, 0 to train" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's memory maps")
@pytest.mark.release
def test_workers_share_the_data_and_do_not_grow(project):
    sweep = CIFAR | {"steps": 60, "batch_size": 256, "width": 16, "seed": list(range(16))}
    ask_for(project.root, sweep, checkpoint_seconds=0.2)
    running = start(project.root, *TRAIN)

    def read_by_both():
        maps = [m for w in workers(running) for m in w.memory_maps() if "train_images" in m.path]
        return [m.rss > 5e6 for m in maps] == [True, True] and maps

    maps = wait_for(lambda: len(results(project.root)) >= 2 and read_by_both())
    output(running)
    assert [m.anonymous for m in maps] == [0, 0]  # the file's pages, not copies
    by_age = sorted(project.runs.iterdir(), key=os.path.getmtime)
    peaks = [json.loads(path.read_text())["origin"]["peak_memory_mb"] for path in by_age]
    assert max(peaks) - max(peaks[:6]) < 25
