"""Times sweeps beside a plain PyTorch script that does the same work, and times the monitor.

Run `python benchmarks/speed.py`, with `--json` for every figure. docs/compute.md has the method.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from joblib import cpu_count
from torch.nn import functional as F
from torchvision.models import resnet18

from baseline import CUE, now
from nhtlib.core.console import say
from nhtlib.core.errors import NhtError
from nhtlib.core.project import Project, python_path
from nhtlib.datasets.cache import prepare
from nhtlib.datasets.editions import Source
from nhtlib.diagnosis.monitor import EVERY, NormMonitor
from nhtlib.models.transformer import linear
from nhtlib.tasks.device import precision_on
from nhtlib.tasks.spec import make_spec
from nhtlib.training.compute import Compute
from nhtlib.training.locate import locate
from nhtlib.training.machine import origin
from nhtlib.training.pool import Pool

ROUNDS = 3
# The paper's sizes. Speed does not depend on the pixels, so generated ones serve.
WORK: dict[str, dict[str, Any]] = {
    "cnn": {"task": "cifar", "edition": "stand-in", "precision": "auto"}
    | {"evaluations": 1, "eval_size": 10},
    "modular": {"task": "modular", "stop_after": 10**9},
    # A sweep of the faint cue, whose steps are so small that Python's own time is most of them.
    "small_task": {"task": "cue.py:faint_cue", "optimizer": "sgd", "lr": 0.1, "batch_size": 256}
    | {"weight_decay": 0.001},
}
# Run lengths are multiples of this, so that both sides evaluate equally often.
_UNIT = {"cnn": 1, "modular": 50, "small_task": 50}
_BATCH, _PIXELS = 32, 32  # a short step is the hard case for the monitor


def measure(seconds: float, device: str) -> dict[str, Any]:
    compute = Compute.model_validate({"device": device})
    slots = compute.slots()
    machine = origin(torch.device(slots[0])) | {"cores": cpu_count(), "workers": len(slots)}
    with tempfile.TemporaryDirectory(prefix="nht") as folder:
        project = Project(Path(folder))
        prepare(project, Source("cifar", "stand-in"))
        shutil.copy(CUE, folder)
        found = {name: _compare(name, project, compute, seconds) for name in WORK}
        if slots[0] == "cpu":
            found["lone_run"] = _lone_run(project, found["cnn"]["steps_per_run"])
    say("monitor: timing it in a ResNet18 loop")
    return found | {"monitor": _monitor_overhead(torch.device(slots[0])), "machine": machine}


def in_words(found: dict[str, Any]) -> str:
    machine = found["machine"]
    lines = [
        f"{machine['hardware']}, {machine['cores']} cores, {machine['workers']} workers, "
        f"torch {machine['torch']}; medians of {ROUNDS} rounds",
        f"{'':30}{'steps/s':>9}{'of matrix rate':>16}{'peak MB a process':>19}",
    ]
    for name in WORK:
        work = found[name]
        for side in filter(work.__contains__, ("baseline", "autocast_baseline", "sweep")):
            rate, share = work[side]["steps_per_second"], work[side]["share_of_matrix_rate"]
            memory = work[side]["peak_memory_mb"]
            lines.append(
                f"{name:12}{side.replace('_', ' '):18}{rate:9.2f}{share:16.0%}{memory:19,}"
            )
        rounds = ", ".join(f"{speedup:.2f}" for speedup in work["speedup_by_round"])
        lines.append(
            f"{name:12}speed-up {work['speedup']:.2f} in {work['precision']} ({rounds}); "
            f"{work['ceiling']:.2f} at the matrix rate, {work['matrix_gflops']:,.0f} GFLOP/s"
        )
        if "speedup_over_autocast" in work:
            lines.append(f"{name:12}speed-up {work['speedup_over_autocast']:.2f} over autocast")
    if lone := found.get("lone_run"):
        rounds = ", ".join(f"{speedup:.2f}" for speedup in lone["speedup_by_round"])
        lines.append(
            f"a lone cnn run is {lone['speedup']:.2f} times as fast on {machine['cores']} cores as "
            f"on one ({rounds}), and peaks at {lone['peak_memory_mb']:,} MB"
        )
    monitor = found["monitor"]
    lines.append(
        f"monitor adds {monitor['overhead']:.2%} to a ResNet18 step of "
        f"{1000 * monitor['step_seconds']:.0f} ms, measuring every {monitor['every']} steps"
    )
    return "\n".join(lines)


def _compare(name: str, project: Project, compute: Compute, seconds: float) -> dict[str, Any]:
    slots = compute.slots()
    device, unit, spec = slots[0], _UNIT[name], make_spec(WORK[name])
    precision = precision_on(torch.device(device), spec.precision)
    baselines = {"baseline": name}
    if precision == "bf16":
        baselines["autocast_baseline"] = "cnn_autocast"
    with closing(Pool(compute)) as pool:
        say(f"{name}: starting the workers, and finding how many steps fill {seconds:g} s")
        _sweep(pool, project, name, unit, range(len(slots)))
        steps = 2 * unit
        while True:  # a run's set-up and evaluations take a fixed time, so one guess falls short
            rate = _sweep(pool, project, name, steps, range(len(slots)))["steps_per_second"]
            if (took := steps * len(slots) / rate) > 0.9 * seconds:
                break
            steps = unit * math.ceil(steps / unit * min(8, seconds / took))

        loaders = 0
        if name == "cnn":
            say(f"{name}: finding the baseline's best number of loader workers")
            loaders = _best_loaders(lambda n: _plain(name, device, steps, n)["steps_per_second"])

        rounds = []
        for number in range(1, ROUNDS + 1):  # in turns, so that both meet the same disturbances
            say(f"{name}: round {number} of {ROUNDS}")
            seeds = range(number * len(slots), (number + 1) * len(slots))
            ours = _sweep(pool, project, name, steps, seeds)
            plain = {side: _plain(work, device, steps, loaders) for side, work in baselines.items()}
            rounds.append({"sweep": ours, **plain})

    matrix = _matrix_rate(torch.device(device), precision) * len(set(slots))
    # The faint cue's network has 31 inputs, 64 hidden units and one output.
    flops = 6 * 32 * 64 * spec.batch_size if name == "small_task" else spec.step_flops()
    fastest = matrix / flops
    sides = {}
    for side in rounds[0]:
        sides[side] = {key: median(r[side][key] for r in rounds) for key in rounds[0][side]}
        sides[side]["share_of_matrix_rate"] = sides[side]["steps_per_second"] / fastest
    speedups = _ratios(rounds, "sweep", "baseline")
    found = {
        "precision": precision,
        "speedup": median(speedups),
        "speedup_by_round": speedups,
        "ceiling": fastest / sides["baseline"]["steps_per_second"],
        "matrix_gflops": matrix / 1e9,
        "batch_size": spec.batch_size,
        "steps_per_run": steps,
        "baseline_loader_workers": loaders,
        **sides,
    }
    if "autocast_baseline" in sides:
        found["speedup_over_autocast"] = median(_ratios(rounds, "sweep", "autocast_baseline"))
    return found


def _best_loaders(rate_with: Callable[[int], float]) -> int:
    """From the most downwards, until it gets slower: a few loaders starve a GPU for minutes."""
    best, chosen = 0.0, 0
    for loaders in sorted({min(n, cpu_count()) for n in (0, 1, 2, 4, 8, 16)}, reverse=True):
        if (rate := rate_with(loaders)) < best:
            break
        best, chosen = rate, loaders
    return chosen


def _lone_run(project: Project, steps: int) -> dict[str, Any]:
    """One CNN run on all cores, against the same on one."""
    say("lone run: timing it on one core and on all")
    seeds, rounds = count(10**6), []  # new ones, so that no run is served from its record
    with (
        closing(Pool(Compute(device="cpu", cores=1))) as one,
        closing(Pool(Compute(device="cpu"))) as every,
    ):
        for length in (2, *[steps] * ROUNDS):  # the first only starts the workers
            pools = {"one": one, "all": every}.items()
            rounds.append({n: _sweep(p, project, "cnn", length, [next(seeds)]) for n, p in pools})
    speedups = _ratios(rounds[1:], "all", "one")
    return {"speedup": median(speedups), "speedup_by_round": speedups} | {
        key: median(r["all"][key] for r in rounds[1:]) for key in rounds[0]["all"]
    }


def _ratios(rounds: list[dict[str, dict[str, float]]], side: str, other: str) -> list[float]:
    return [r[side]["steps_per_second"] / r[other]["steps_per_second"] for r in rounds]


def _sweep(
    pool: Pool, project: Project, name: str, steps: int, seeds: Iterable[int]
) -> dict[str, float]:
    """One run for each seed, timed from handing them out to the last record."""
    runs = locate(project, [make_spec(WORK[name] | {"steps": steps, "seed": s}) for s in seeds])
    start, left = time.perf_counter(), len(runs)
    for run in runs:
        pool.submit(run)
    while left:
        time.sleep(0.01)
        for _, outcome in pool.poll():
            if outcome.status != "done":
                raise NhtError(f"a benchmark run failed: {outcome.message}")
            left -= 1
    rate = steps * len(runs) / (time.perf_counter() - start)
    origins = [run.read_record()["origin"] for run in runs]
    peaks = {key: max(o[key] for o in origins) for key in origins[0] if key.startswith("peak_")}
    return {"steps_per_second": rate, **peaks}


def _plain(name: str, device: str, steps: int, loaders: int) -> dict[str, float]:
    command = [sys.executable, str(Path(__file__).with_name("baseline.py")), name, device]
    done = subprocess.run(
        [*command, str(steps), str(loaders)],
        env=os.environ | {"PYTHONPATH": python_path()},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise NhtError(f"the baseline failed:\n{done.stderr[-1000:]}")
    return dict(json.loads(done.stdout))


def _matrix_rate(device: torch.device, precision: str) -> float:
    """The best FLOP/s that one product in `precision` reaches on all cores, or on one GPU."""
    torch.backends.cuda.matmul.fp32_precision = "ieee" if precision == "fp32" else "tf32"
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    rates = []
    for size in np.repeat([4096, 8192] if device.type == "cuda" else [512, 1024, 2048], 10):
        a, b, product = torch.randn(3, size, size, device=device, dtype=dtype).unbind()
        # `linear` may use a faster library. Twice each, since a first call sets up.
        ways: list[Callable[..., object]] = [partial(torch.mm, out=product), linear]
        for multiply in 2 * ways:
            start = now(device)
            multiply(a, b)
            rates.append(2 * float(size) ** 3 / (now(device) - start))
    return max(rates)


def _monitor_overhead(device: torch.device) -> dict[str, Any]:
    """Time the monitor's hooks inside the loop, over one default spacing of its measurements.

    Two whole loops differ by more from noise than from the monitor, so hooks on either side of
    the monitor's own take its time directly.
    """
    model = resnet18(num_classes=10).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.1)
    x = torch.randn(_BATCH, 3, _PIXELS, _PIXELS, device=device)
    y = torch.randint(10, (_BATCH,), device=device)
    marks: list[float] = []

    def mark(*_: object) -> None:
        marks.append(now(device))

    def step() -> tuple[float, float]:
        """Seconds in all, and in the monitor."""
        marks.clear()
        start = now(device)
        optimizer.zero_grad()
        torch.autograd.backward(F.cross_entropy(model(x), y))
        optimizer.step()
        return now(device) - start, sum(marks[1::2]) - sum(marks[::2])

    with tempfile.TemporaryDirectory(prefix="nht") as folder:
        hooks = optimizer.register_step_pre_hook, optimizer.register_step_post_hook
        for register in hooks:
            register(mark)
        NormMonitor(model, optimizer, Path(folder, "log.jsonl"), live=False)
        for register in hooks:
            register(mark)
        step()
        times = [step() for _ in range(EVERY)]
    plain = median(whole - own for whole, own in times)
    added = sum(own for _, own in times) / EVERY
    return {"overhead": added / plain, "step_seconds": plain, "batch_size": _BATCH, "every": EVERY}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="about how long a round takes")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_args()
    if not 1 <= options.seconds <= 3600:
        parser.error("--seconds must be from 1 to 3600")
    try:
        figures = measure(options.seconds, options.device)
    except NhtError as error:
        sys.exit(f"error: {error}")
    print(json.dumps(figures, indent=2) if options.json else in_words(figures))
