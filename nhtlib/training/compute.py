"""Where runs train: the settings, what this machine has, and what a worker is told."""

import hashlib
import platform
import re
import resource
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from pydantic import Field

import nhtlib
from nhtlib.core.console import say
from nhtlib.core.errors import NhtError
from nhtlib.core.project import cores, python_path
from nhtlib.core.settings import Count, Settings
from nhtlib.training.store import Run

if TYPE_CHECKING:
    import torch

_DRIVERS = {"12": "525", "13": "580"}  # the oldest for each major version of CUDA


class Compute(Settings):
    """The `compute` block of `params.yaml`."""

    backend: Literal["local", "slurm"] = "local"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    workers: Count | None = None
    cores: Count | None = None
    runs_per_gpu: Count = 4
    checkpoint_seconds: float = Field(default=30.0, ge=0)
    slurm: dict[str, str | int | bool | None] = Field(default_factory=dict)

    def usable_cores(self) -> int:
        return min(self.cores, cores()) if self.cores else cores()

    def slots(self) -> list[str]:
        """The device of each local worker. GPUs take turns, so few runs still use them all."""
        gpus, problems = ([], []) if self.device == "cpu" else usable_gpus()
        if self.device == "cuda" and not gpus:
            cause = " ".join(problems) or "PyTorch sees no GPU. Check CUDA_VISIBLE_DEVICES."
            raise NhtError(f"device is 'cuda'. {cause} Or set device to 'cpu'.")
        if problems:
            say(f"{' '.join(problems)} Training on the {'other GPUs' if gpus else 'CPU'} instead.")
        if not gpus:
            return ["cpu"] * (self.workers or self.usable_cores())
        most = min(len(gpus) * self.runs_per_gpu, self.usable_cores())
        count = self.workers or max(len(gpus), most)
        return [f"cuda:{gpus[slot % len(gpus)]}" for slot in range(count)]


def usable_gpus() -> tuple[list[int], list[str]]:
    """The GPUs that this PyTorch can train on, and why it cannot use any others."""
    import torch  # here, so that a sweep served from records never pays for the import

    build, cuda = f"PyTorch {torch.__version__}", torch.version.cuda
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
        count = torch.cuda.device_count()  # from the driver's own list, even if CUDA cannot start
        if not cuda:  # a build for the CPU, or for AMD's GPUs
            return list(range(count)), []
        if not available:
            if not count and not any("too old" in str(warning.message) for warning in caught):
                return [], []
            driver = _DRIVERS.get(cuda.partition(".")[0], f"for CUDA {cuda}")
            return [], [
                f"{build} cannot start CUDA: it needs NVIDIA driver {driver} or later. "
                "Update the driver, or install a PyTorch built for an older CUDA."
            ]
        found = [torch.cuda.get_device_capability(gpu) for gpu in range(count)]
    oldest = min(divmod(int(re.sub(r"\D", "", arch)), 10) for arch in torch.cuda.get_arch_list())
    problems = [
        f"{torch.cuda.get_device_name(gpu)} has compute capability {has[0]}.{has[1]}, and {build} "
        f"needs {oldest[0]}.{oldest[1]}. Install a PyTorch built for an older CUDA."
        for gpu, has in enumerate(found)
        if has < oldest
    ]
    return [gpu for gpu, has in enumerate(found) if has >= oldest], list(dict.fromkeys(problems))


class Outcome(NamedTuple):
    """How an attempt at a run ended. `busy` means that another process is training it."""

    status: Literal["done", "busy", "stopped", "failed"]
    message: str = ""


@dataclass
class Orders:
    """What a run is told while it trains. It looks before every step."""

    threads: int = 1
    stop: bool = False


class Backend(Protocol):
    on_this_cpu: bool

    def has_room(self) -> bool: ...

    def submit(self, run: Run) -> None: ...

    def poll(self) -> list[tuple[Run, Outcome]]:
        """The attempts that ended since the last call."""

    def close(self) -> None:
        """Have whatever is training save its state and stop."""


def worker_environment() -> dict[str, str]:
    """The variables that a training process needs from its very start."""
    return {
        "PYTHONPATH": python_path(),
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        # glibc would hand activations back to the kernel and fault them in again at each step.
        "MALLOC_TRIM_THRESHOLD_": str(2**28),
        "MALLOC_MMAP_THRESHOLD_": str(2**25),
    }


def origin(device: "torch.device") -> dict[str, str]:
    """The hardware and software, without naming the host or its user."""
    import torch

    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    processor = f"{name} ({torch.backends.cpu.get_cpu_capability()})"
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else processor
    versions = {"torch": str(torch.__version__), "python": platform.python_version()}
    return {"device": device.type, "hardware": hardware, **versions, "nhtlib": nhtlib.__version__}


def segment(device: "torch.device", precision: str) -> dict[str, str]:
    """All that decides how a run's sums are rounded, for as long as it trains here."""
    import torch

    found = {name: origin(device)[name] for name in ("device", "hardware", "torch")}
    found["precision"] = precision
    if device.type == "cpu":
        # A virtual machine may give several generations of processor one name, so add a hash of
        # the instruction sets and cache sizes, by which PyTorch picks its kernels.
        features = sorted(torch.cpu.get_capabilities().items())
        kept = [(name, value) for name, value in features if value and not name.startswith("num_")]
        found["features"] = hashlib.sha256(repr(kept).encode()).hexdigest()[:8]
    return found


def peak_memory(device: "torch.device") -> dict[str, int]:
    """The most that this process has held so far, in MB, shared pages included."""
    import torch

    try:
        # On Linux, getrusage would start from the parent's figure.
        held = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    except (OSError, IndexError):
        unit = 1 if sys.platform == "darwin" else 1024
        held = unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peaks = {"peak_memory_mb": held // 10**6}
    if device.type == "cuda":
        peaks["peak_gpu_memory_mb"] = torch.cuda.max_memory_reserved(device) // 10**6
    return peaks
