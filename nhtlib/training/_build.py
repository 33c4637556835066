"""From a spec to a trainer at step 0."""

import torch

from nhtlib.datasets._images import Data, Grouped, Images
from nhtlib.training._cifar_task import CifarTask
from nhtlib.training._groups_task import GroupsTask
from nhtlib.training._loop import Trainer
from nhtlib.training._modular_task import ModularTask
from nhtlib.training._spec import CifarSpec, ModularSpec, Spec


def build(spec: Spec, data: Data | None, device: torch.device) -> Trainer:
    """`data` is the edition that the spec names, or None for a task that makes its own."""
    # Models are initialised on the CPU and then moved, so every device starts alike.
    torch.manual_seed(spec.seed)
    if isinstance(spec, ModularSpec):
        return Trainer(spec, ModularTask(spec, device), device)
    if isinstance(spec, CifarSpec):
        assert isinstance(data, Images)
        return Trainer(spec, CifarTask(spec, data, device), device)
    assert isinstance(data, Grouped)
    return Trainer(spec, GroupsTask(spec, data, device), device)
