"""Describes the hardware and software, without naming the host or its user."""

import platform
import re
import resource
import sys
from contextlib import suppress
from pathlib import Path

import torch

import nhtlib


def origin(device: torch.device) -> dict[str, str]:
    return {
        "device": device.type,
        "hardware": torch.cuda.get_device_name(device) if device.type == "cuda" else _processor(),
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "nhtlib": nhtlib.__version__,
    }


def _processor() -> str:
    name = platform.machine()
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            name = found[1].strip()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"


def peak_memory(device: torch.device) -> dict[str, int]:
    """The most that this process has held so far, in MB, shared pages included."""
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
