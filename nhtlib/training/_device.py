"""Repeatable arithmetic on a device."""

import os

import torch


def configure(device: torch.device, precision: str) -> None:
    """Set PyTorch's process-wide switches so that a seed and a device fix every bit of a run."""
    # The number of threads changes the order of sums. Sweeps fill the cores with workers.
    torch.set_num_threads(1)
    # Decay drives unused weights towards zero, and subnormal numbers are very slow on many CPUs.
    torch.set_flush_denormal(True)
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.cuda.set_device(device.index or 0)
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        torch.backends.cudnn.benchmark = False
        products = "ieee" if precision == "fp32" else "tf32"
        torch.backends.cuda.matmul.fp32_precision = products
        torch.backends.cudnn.conv.fp32_precision = products  # type: ignore[attr-defined]
