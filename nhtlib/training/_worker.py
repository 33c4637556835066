"""A local worker: reads runs from stdin and answers each on stdout, one JSON line apiece.

The end of stdin is the order to save and stop, so a worker never outlives its sweep, however
the sweep died.
"""

import gc
import json
import os
import queue
import signal
import sys
import threading
from pathlib import Path

from nhtlib._project import Project
from nhtlib.training._job import attempt
from nhtlib.training._spec import make_spec
from nhtlib.training._store import Run


def main(device: str, checkpoint_seconds: float) -> None:
    # Keep stdout for the answers; anything that a library prints goes to the log.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    stop = threading.Event()

    def end(*_: object) -> None:
        stop.set()
        requests.put("")

    def listen() -> None:
        for line in sys.stdin:
            requests.put(line)
        end()

    signal.signal(signal.SIGTERM, end)
    threading.Thread(target=listen, daemon=True).start()
    while (line := requests.get()) and not stop.is_set():
        request = json.loads(line)
        run = Run(Project(Path(request["root"])), make_spec(request["spec"]), request["maths"])
        outcome = attempt(run, device, checkpoint_seconds, stop.is_set)
        gc.collect()  # a trainer refers to itself, so its data would linger into the next run
        if not stop.is_set():
            print(json.dumps(outcome), file=answers)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
    os._exit(0)  # all is saved, and tearing PyTorch down would take another second
