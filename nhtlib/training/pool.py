"""Trains runs in worker processes on this machine, one per core or GPU slot."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress

from nhtlib.training.compute import Compute, Outcome, worker_environment
from nhtlib.training.store import Run

_SECONDS_TO_SAVE = 60


class Pool:
    """Workers start when first needed. One that fails is replaced, and fails only its own run."""

    def __init__(self, compute: Compute) -> None:
        self._compute = compute
        self._cores = compute.usable_cores()
        self._unstarted = compute.slots()
        self.on_this_cpu = self._unstarted[0] == "cpu"
        self._workers: list[_Worker] = []

    def has_room(self) -> bool:
        return bool(self._unstarted) or any(worker.run is None for worker in self._workers)

    def submit(self, run: Run) -> None:
        worker = next((worker for worker in self._workers if worker.run is None), None)
        if worker is None:
            worker = _Worker(self._unstarted.pop(0), self._compute.checkpoint_seconds)
            self._workers.append(worker)
        worker.send(run)

    def poll(self) -> list[tuple[Run, Outcome]]:
        self._share_cores()
        ended = []
        for worker in list(self._workers):
            if worker.run is None or not (outcome := worker.answer()):
                continue
            ended.append((worker.run, outcome))
            worker.run = None
            if outcome.status == "failed":  # its CUDA context or its heap may be beyond use
                worker.kill()
                self._workers.remove(worker)
                self._unstarted.append(worker.device)
        return ended

    def close(self) -> None:
        try:
            for worker in self._workers:
                worker.ask_to_stop()
            for worker in self._workers:
                with suppress(subprocess.TimeoutExpired):
                    worker.process.wait(_SECONDS_TO_SAVE)
        finally:  # a second Ctrl-C ends the wait
            for worker in self._workers:
                worker.kill()

    def _share_cores(self) -> None:
        """Divide the cores among the runs, so that none idles while a sweep's last runs train."""
        busy = [worker for worker in self._workers if worker.run is not None]
        for place, worker in enumerate(busy):
            worker.use(max(1, len(range(place, self._cores, len(busy)))))


class _Worker:
    def __init__(self, device: str, checkpoint_seconds: float) -> None:
        self.device = device
        self.run: Run | None = None
        self._threads = 1
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by kill)
        module = "nhtlib.training.worker"
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, device, str(checkpoint_seconds)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | worker_environment(),
            # Ctrl-C then reaches the sweep alone, which stops its workers in good order.
            start_new_session=True,
        )
        assert self.process.stdin
        assert self.process.stdout
        self._requests, self._answers = self.process.stdin, self.process.stdout

    def send(self, run: Run) -> None:
        self.run = run
        place = {"root": str(run.project.root), "data": run.project.data}
        self._tell(**place, spec=run.spec.identity(), code=run.code)

    def use(self, threads: int) -> None:
        if threads != self._threads:
            self._threads = threads
            self._tell(threads=threads)

    def answer(self) -> Outcome | None:
        if not select.select([self._answers], [], [], 0)[0]:
            return None
        if (line := self._answers.readline()).endswith(b"\n"):
            return Outcome(*json.loads(line))
        return Outcome("failed", self._cause_of_death())

    def ask_to_stop(self) -> None:
        with suppress(BrokenPipeError):
            self._requests.close()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self.ask_to_stop()
        self._answers.close()
        self._log.close()

    def _tell(self, **request: object) -> None:
        with suppress(BrokenPipeError):  # `answer` reports the death
            self._requests.write(json.dumps(request).encode() + b"\n")
            self._requests.flush()

    def _cause_of_death(self) -> str:
        code = self.process.wait()
        if code == -signal.SIGKILL:
            return (
                "its worker was killed (SIGKILL), as the system does when it runs out of memory. "
                "If so, use fewer workers."
            )
        if code == 0:
            return "its worker was told to stop (SIGTERM)."
        self._log.seek(0)
        tail = self._log.read().decode(errors="replace").strip().splitlines()[-6:]
        how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return "\n".join([f"its worker died ({how}).", *tail])
