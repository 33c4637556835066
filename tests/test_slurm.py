"""Sweeps under SLURM: on mocks of its commands, and on a real cluster on the loopback address.

Opt in to the cluster with `make test-slurm`, as root, with Debian's slurm-wlm and munge installed.
"""

import errno
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from helpers import MODULAR, nht, output, results, set_params, start, wait_for, working

from nhtlib import NhtError
from nhtlib.core.files import locked
from nhtlib.tasks.spec import make_spec
from nhtlib.training import slurm as _slurm
from nhtlib.training.compute import Compute, Orders
from nhtlib.training.dispatch import train_missing
from nhtlib.training.locate import locate
from nhtlib.training.worker import attempt
from nhtlib.verification.certify import _LISTED

CONFIGURATION = """\
ClusterName=nht
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=main Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2
"""
SWEEP = MODULAR | {"steps": 5000, "eval_every": 500, "stop_after": 5000, "seed": [0, 1, 2]}


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


def jobs():
    return slurm("squeue", "--noheader", "--format=%i", "--partition=main")


@pytest.fixture(scope="module")
def cluster():
    if os.environ.get("NHT_TEST_SLURM") != "1":
        pytest.skip("opt in with `make test-slurm`")
    assert os.geteuid() == 0, "starting SLURM needs root"
    assert shutil.which("slurmctld"), "install it: apt-get install slurm-wlm munge"
    daemons = []

    def launch(*command):
        # SLURM binds to the address of the host's name, so give it a private name for loopback.
        private = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "-"]
        daemons.append(subprocess.Popen([*private, *command], cwd=folder))

    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        folder = Path(name)
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
        (folder / "munge.key").write_bytes(os.urandom(128))
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        try:
            files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
            launch("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
            wait_for((folder / "munge.socket").exists, seconds=20)
            launch("slurmctld", "-D")
            launch("slurmd", "-D")
            wait_for(lambda: "idle" in slurm("sinfo", "--noheader", "--format=%t"), seconds=60)
            yield
            slurm("scancel", "--user=root")
            wait_for(lambda: not jobs())
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait(60)


def ask_for(project, **options):
    # No timed checkpoints, so any that appears was saved on SLURM's signal.
    compute = {"backend": "slurm", "workers": 2, "checkpoint_seconds": 1000, "slurm": options}
    set_params(project.root, layerwise={"sweep": SWEEP}, compute=compute | {"device": "cpu"})


@pytest.mark.usefixtures("cluster")
def test_a_sweep_survives_cancellation_and_preemption_and_matches_the_pool(project):
    ask_for(project)
    sweep, queued = start(project.root, "train", "06"), []

    def watch(condition):
        wait_for(lambda: queued.append(len(jobs())) or condition(), seconds=600)

    watch(lambda: len(working(project, "live")) == 2)
    slurm("scancel", jobs()[0])
    watch(lambda: working(project, "checkpoint"))
    slurm("sbatch", "--partition=urgent", "--cpus-per-task=4", "--output=/dev/null", "--wrap=true")
    watch(lambda: sweep.poll() is not None)
    assert output(sweep).count("was ended early; sending it again") >= 2
    assert max(queued) == 2

    on_slurm = results(project.root)
    shutil.rmtree(project.runs)
    nht(project.root, "train", "06", "--backend=local")
    assert len(on_slurm) == 3
    assert on_slurm == results(project.root)


@pytest.mark.usefixtures("cluster")
def test_ctrl_c_ends_the_jobs_and_keeps_their_progress(project):
    ask_for(project)
    sweep = start(project.root, "train", "06")
    wait_for(lambda: len(working(project, "live")) == 2)
    sweep.send_signal(signal.SIGINT)
    output(sweep, succeeds=False)
    wait_for(lambda: not jobs())
    assert len(working(project, "checkpoint")) == 2


@pytest.mark.usefixtures("cluster")
def test_a_users_own_task_trains_as_it_does_in_the_pool(project):
    (project.root / "own.py").write_text(_LISTED["own.py"])
    sweep, found = "{task: 'own.py:signs', steps: 50, optimizer: 'own.py:rms'}", []
    for backend in ("slurm", "local"):
        nht(project.root, "train", sweep, f"--backend={backend}")
        found.append(results(project.root))
        shutil.rmtree(project.runs)
    assert found[0] == found[1] != {}


@pytest.mark.usefixtures("cluster")
def test_a_refused_job_is_explained(project):
    ask_for(project, partition="nowhere")
    assert "invalid partition" in nht(project.root, "train", "06", succeeds=False)


def test_a_misspelt_option_and_a_missing_cluster_are_named(project):
    ask_for(project, partiton="main")
    assert "Did you mean 'partition'?" in nht(project.root, "train", "06", succeeds=False)
    ask_for(project)
    assert "is not on PATH" in nht(project.root, "train", "06", succeeds=False, PATH="")


@pytest.fixture
def commands(project, tmp_path, monkeypatch):
    """Puts scripts in place of SLURM's commands. Each logs its name, and sbatch keeps its input."""

    def install(**scripts):
        for name in ("sbatch", "squeue", "scancel", "srun"):
            text = f"#!/bin/sh\ncd '{tmp_path}'; echo {name} >>log\n{scripts.get(name, '')}\n"
            (tmp_path / name).write_text(text)
            (tmp_path / name).chmod(0o755)
        (tmp_path / "log").touch()
        return lambda name: (tmp_path / "log").read_text().split().count(name)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(_slurm, "_POLL_SECONDS", 0.01)
    return install


ACCEPT = 'cat "$1" >script; echo Submitted batch job 7'
REFUSE = "echo QOSMaxSubmitJobPerUserLimit >&2; exit 1"


def two_runs(project):
    return locate(project, [make_spec(MODULAR | {"seed": seed}) for seed in (0, 1)])


def test_a_refusal_cancels_no_job_and_the_run_is_sent_later(project, commands):
    refuses = "n=$(grep -c sbatch log); [ $n -gt 1 ] && [ $n -lt 7 ]"
    calls = commands(sbatch=f"{refuses} && {{ {REFUSE}; }}; {ACCEPT}", squeue="echo 7")
    backend, (first, second) = _slurm.Slurm(Compute()), two_runs(project)
    backend.submit(first)
    for _ in range(5):
        backend.submit(second)
        assert [(run, outcome.status) for run, outcome in backend.poll()] == [(second, "stopped")]
        wait_for(backend.has_room)
    backend.submit(second)
    assert (backend.poll(), calls("sbatch"), calls("scancel")) == ([], 7, 0)


def test_a_sweep_whose_every_job_is_refused_ends(project, commands):
    calls = commands(sbatch=REFUSE)
    with pytest.raises(NhtError, match="QOSMaxSubmitJobPerUserLimit"):
        train_missing(two_runs(project), Compute(backend="slurm"))
    assert calls("sbatch") == _slurm.FRUITLESS_TRIES


@pytest.mark.parametrize(
    ("options", "sent"), [({}, []), ({"wckey": False}, []), ({"wckey": "lab"}, ["--wckey=lab"])]
)
def test_a_wckey_is_sent_only_if_one_is_given(project, commands, tmp_path, options, sent):
    commands(sbatch=ACCEPT)
    _slurm.Slurm(Compute(slurm=options)).submit(two_runs(project)[0])
    assert [word for word in (tmp_path / "script").read_text().split() if "--wck" in word] == sent


def test_a_job_inherits_nothing_from_a_job_that_the_sweep_runs_in(
    project, commands, tmp_path, monkeypatch
):
    names = {"SLURM_CONF": "a.conf", "SBATCH_ACCOUNT": "lab", "SLURM_MEM_PER_CPU": "9"}
    names |= {"SLURM_CPU_BIND": "mask", "SRUN_CPUS_PER_TASK": "8", "SUBMITIT_EXECUTOR": "slurm"}
    for name, value in names.items():
        monkeypatch.setenv(name, value)
    commands(sbatch=f"env >names; {ACCEPT}")
    _slurm.Slurm(Compute()).submit(two_runs(project)[0])
    given = {line.partition("=")[0] for line in (tmp_path / "names").read_text().splitlines()}
    assert given & names.keys() == {"SLURM_CONF", "SBATCH_ACCOUNT"}
    assert names.items() <= os.environ.items()


def test_a_run_that_starts_again_in_every_other_job_does_not_do_so_for_ever(project, commands):
    commands(sbatch=ACCEPT)
    backend, run, statuses = _slurm.Slurm(Compute()), two_runs(project)[0], []
    for step in (90, 0, 80, 0):
        backend.submit(run)
        run.write_checkpoint(b"state")
        run.write_live(step, step, [{"step": step}])
        statuses.append(wait_for(backend.poll)[0][1].status)
    assert statuses == ["stopped", "stopped", "stopped", "failed"]


def test_no_job_is_sent_for_a_run_that_another_sweep_is_training(project, commands):
    calls, run = commands(sbatch=ACCEPT), two_runs(project)[0]
    backend = _slurm.Slurm(Compute())
    with locked(run.working("lock")):
        backend.submit(run)
    assert (backend.poll()[0][1].status, calls("sbatch")) == ("busy", 0)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_killed_jobs_lock_file_blocks_nothing(project, monkeypatch, number):
    run = two_runs(project)[0]
    run.working("lock").parent.mkdir(parents=True)
    run.working("lock").write_text("1234\nanother-node\n")
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(number, "no locks")))
    outcome = attempt(run, "cpu", 30, Orders())
    assert (outcome.status, run.record_state()) == ("done", "intact")
    assert "has no locks" in outcome.message
