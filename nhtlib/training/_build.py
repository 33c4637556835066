"""From a spec to a trainer at step 0."""

import torch

from nhtlib.datasets._images import Images
from nhtlib.training._cifar_task import CifarTask
from nhtlib.training._loop import Trainer
from nhtlib.training._modular_task import ModularTask
from nhtlib.training._spec import ModularSpec, Spec


def build(spec: Spec, data: Images | None, device: torch.device) -> Trainer:
    """`data` is the edition that the spec names, or None for a task that makes its own."""
    # Models are initialised on the CPU and then moved, so every device starts alike.
    torch.manual_seed(spec.seed)
    if isinstance(spec, ModularSpec):
        return Trainer(spec, ModularTask(spec, device), device)
    assert data is not None
    return Trainer(spec, CifarTask(spec, data, device), device)
