"""Sweeps on a real one-node SLURM cluster, which the tests start on the loopback address.

Opt in with `make test-slurm`, as root, with Debian's slurm-wlm and munge installed.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from helpers import MODULAR, nht, output, results, set_params, start, wait_for, working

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

    watch(lambda: len(working(project, "step")) == 2)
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
    wait_for(lambda: len(working(project, "step")) == 2)
    sweep.send_signal(signal.SIGINT)
    output(sweep, succeeds=False)
    wait_for(lambda: not jobs())
    assert len(working(project, "checkpoint")) == 2


@pytest.mark.usefixtures("cluster")
def test_a_refused_job_is_explained(project):
    ask_for(project, partition="nowhere")
    assert "invalid partition" in nht(project.root, "train", "06", succeeds=False)


def test_a_misspelt_option_and_a_missing_cluster_are_named(project):
    ask_for(project, partiton="main")
    assert "Did you mean 'partition'?" in nht(project.root, "train", "06", succeeds=False)
    ask_for(project)
    assert "is not on PATH" in nht(project.root, "train", "06", succeeds=False, PATH="")
