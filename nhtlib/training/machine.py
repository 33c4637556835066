"""Describes the machine that trains a run, for the run's record."""

import hashlib
import platform
import sys
from pathlib import Path

import torch

import nhtlib


def origin(device: torch.device) -> dict[str, str]:
    """Name the hardware and software, but not the host or its user."""
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    processor = f"{name} ({torch.backends.cpu.get_cpu_capability()})"
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else processor
    versions = {"torch": str(torch.__version__), "python": platform.python_version()}
    return {"device": device.type, "hardware": hardware, **versions, "nhtlib": nhtlib.__version__}


def segment(device: torch.device, precision: str) -> dict[str, str]:
    """Describe all that decides how a run's sums are rounded while it trains here."""
    found = {name: origin(device)[name] for name in ("device", "hardware", "torch")}
    found["precision"] = precision
    if device.type == "cpu":
        # A virtual machine may give several generations of processor one name, so add a hash of
        # the instruction sets and cache sizes, by which PyTorch picks its kernels.
        features = sorted(torch.cpu.get_capabilities().items())
        kept = [(name, value) for name, value in features if value and not name.startswith("num_")]
        found["features"] = hashlib.sha256(repr(kept).encode()).hexdigest()[:8]
    return found


def peak_memory(device: torch.device) -> dict[str, int]:
    """Return the most memory that this process has held so far, in MB, shared pages included."""
    try:
        # On Linux, getrusage would start from the parent's figure.
        held = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    except (OSError, IndexError):
        import resource  # here, because Windows lacks it, and should get to hear of WSL

        unit = 1 if sys.platform == "darwin" else 1024
        held = unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peaks = {"peak_memory_mb": held // 10**6}
    if device.type == "cuda":
        peaks["peak_gpu_memory_mb"] = torch.cuda.max_memory_reserved(device) // 10**6
    return peaks
