"""What `NormMonitor` adds to a ResNet18 training loop."""

import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch.nn import functional as F
from torchvision.models import resnet18

from nhtlib._bench.baseline import now
from nhtlib._diagnostics.monitor import EVERY, NormMonitor

_BATCH, _PIXELS = 32, 32  # a short step is the hard case for the monitor


def measure(device: torch.device) -> dict[str, Any]:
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
