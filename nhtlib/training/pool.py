"""Trains runs in worker processes on this machine, one per core or GPU slot.

`Pool` sends a worker either a run to train or the number of threads to go on with, and `serve`
answers each run with its outcome. The end of the pipe is the order to save and stop, so a worker
never outlives its sweep, however the sweep died.
"""

import gc
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from nhtlib.training.compute import Compute, Orders, Outcome, worker_environment
from nhtlib.training.store import Run

_SECONDS_TO_SAVE = 60
_KILLED = "its worker was killed (SIGKILL), perhaps for lack of memory. If so, use fewer workers."


class Pool:
    """Workers start when first needed. One that fails is replaced, and fails only its own run."""

    def __init__(self, compute: Compute) -> None:
        self._compute, self._cores = compute, compute.usable_cores()
        self._unstarted = compute.slots()
        self.on_this_cpu = self._unstarted[0] == "cpu"
        self._workers: list[Worker] = []

    def has_room(self) -> bool:
        return bool(self._unstarted) or any(worker.run is None for worker in self._workers)

    def submit(self, run: Run) -> None:
        if not (worker := next((each for each in self._workers if each.run is None), None)):
            self._workers.append(worker := Worker(self._unstarted.pop(0)))
        worker.run = run
        worker.send((run, worker.device, self._compute.checkpoint_seconds))

    def poll(self) -> list[tuple[Run, Outcome]]:
        """Return the attempts that have ended since the last call."""
        ended, busy = [], [(worker, worker.run) for worker in self._workers if worker.run]
        for place, (worker, run) in enumerate(busy):
            # The cores are divided among the runs, so none idles while a sweep's last runs train.
            if (threads := max(1, len(range(place, self._cores, len(busy))))) != worker.threads:
                worker.threads = threads
                worker.send(threads)
            if worker.pipe.poll():
                ended.append((run, outcome := worker.receive()))
                worker.run = None
                if outcome.status == "failed":  # its CUDA context or its heap may be beyond use
                    worker.kill()
                    self._workers.remove(worker)
                    self._unstarted.append(worker.device)
        return ended

    def close(self) -> None:
        """Have every worker save its run and stop."""
        try:
            for worker in self._workers:
                worker.pipe.close()
            for worker in self._workers:
                with suppress(subprocess.TimeoutExpired):
                    worker.process.wait(_SECONDS_TO_SAVE)
        finally:  # a second Ctrl-C ends the wait
            for worker in self._workers:
                worker.kill()


class Worker:
    """One process that `serve` runs in, and the pipe to it."""

    def __init__(self, device: str) -> None:
        self.device, self.threads = device, 1
        self.run: Run | None = None
        self.pipe, far_end = Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by kill)
        # A fresh interpreter, since multiprocessing would run the user's own script again in it.
        self.process = subprocess.Popen(
            [sys.executable, "-Pc", f"from {__name__} import serve; serve({far_end.fileno()})"],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[far_end.fileno()],
            env=os.environ | worker_environment(),
            start_new_session=True,  # Ctrl-C then reaches the sweep alone, which stops its workers
        )
        far_end.close()

    def send(self, request: tuple[Run, str, float] | int) -> None:
        with suppress(OSError):  # `receive` reports the death
            self.pipe.send(request)

    def receive(self) -> Outcome:
        with suppress(EOFError, OSError):
            return Outcome(*self.pipe.recv())
        if (code := self.process.wait()) in (0, -signal.SIGKILL):
            return Outcome("failed", _KILLED if code else "its worker was told to stop (SIGTERM).")
        self._log.seek(0)
        tail = self._log.read().decode(errors="replace").strip().splitlines()[-6:]
        how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return Outcome("failed", "\n".join([f"its worker died ({how}).", *tail]))

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self.pipe.close()
        self._log.close()


def serve(descriptor: int) -> None:
    """Be a worker: train the runs that come through the pipe with this file `descriptor`."""
    from nhtlib.training.worker import attempt  # here, because it loads PyTorch

    pipe, orders = Connection(descriptor), Orders()
    requests: queue.SimpleQueue[tuple[Run, str, float] | None] = queue.SimpleQueue()

    def stop(*_: object) -> None:
        orders.stop = True
        requests.put(None)

    def listen() -> None:
        with suppress(EOFError, OSError):
            for request in iter(pipe.recv, None):
                if isinstance(request, int):
                    orders.threads = request
                else:
                    requests.put(request)
        stop()

    gc.freeze()  # or collecting after each run would walk through all of PyTorch
    signal.signal(signal.SIGTERM, stop)
    threading.Thread(target=listen, daemon=True).start()
    while (request := requests.get()) and not orders.stop:
        outcome = attempt(*request, orders)
        gc.collect()  # a trainer refers to itself, so its data would linger into the next run
        if not orders.stop:
            pipe.send(outcome)
    os._exit(0)  # all is saved, and tearing PyTorch down would take another second
