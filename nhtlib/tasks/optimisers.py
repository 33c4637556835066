"""The optimiser that a spec names, behind the few calls that the loop makes."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from nhtlib.tasks.base import decayed_parameters
from nhtlib.tasks.spec import Spec
from nhtlib.tasks.user_code import WrongResultError, call, resolve


class Optimiser:
    """One optimiser for a model's decayed parameters, and one with no decay for any others."""

    def __init__(self, spec: Spec, model: nn.Module) -> None:
        decayed = list((named := decayed_parameters(spec, model)).values())
        spared = [
            p for name, p in model.named_parameters() if p.requires_grad and name not in named
        ]
        self.parameters = (*decayed, *spared)
        self.can_be_recorded = spec.optimizer == "adamw" and not spec.user_code  # as a CUDA graph
        self._may_be_fused = spec.optimizer != "sgd"
        parts = ((decayed, spec.weight_decay), (spared, 0.0))
        self.parts = [_make(spec, parameters, decay) for parameters, decay in parts if parameters]

    def set_rate(self, rate: float) -> None:
        for group in (group for part in self.parts for group in part.param_groups):
            if torch.is_tensor(group["lr"]):
                group["lr"].fill_(rate * group.get("lr_multiple", 1.0))
            else:
                group["lr"] = rate * group.get("lr_multiple", 1.0)

    def stop_decay(self) -> None:
        for group in self.parts[0].param_groups:
            group["weight_decay"] = 0.0

    def step(self, gradients: Sequence[Tensor | None]) -> None:
        """Update `parameters`, given the gradient of each, or None for one that was not used."""
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            # A fused kernel walks through memory, so both must store their numbers in one order.
            if (
                self._may_be_fused
                and gradient is not None
                and gradient.stride() != parameter.stride()
            ):
                gradient = torch.empty_like(parameter).copy_(gradient)
            parameter.grad = gradient
        for part in self.parts:
            part.step()

    def state(self) -> list[Any]:
        return [part.state_dict() for part in self.parts]

    def load(self, states: list[Any]) -> None:
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)


def _make(spec: Spec, parameters: list[nn.Parameter], weight_decay: float) -> Any:
    betas = spec.beta1, spec.beta2
    if spec.optimizer == "adamw":
        return FusedAdamW(parameters, spec, weight_decay)
    if spec.optimizer == "adam":
        return torch.optim.Adam(parameters, spec.lr, betas, spec.eps, weight_decay)
    if spec.optimizer == "sgd":
        return LeanSGD(parameters, spec, weight_decay)

    name = spec.optimizer  # a user's own
    made = call(name, spec.fields | {"weight_decay": weight_decay, "betas": betas}, parameters)
    if not isinstance(made, torch.optim.Optimizer):
        raise WrongResultError(name, f"it must return a torch.optim.Optimizer, not {made!r:.60}.")
    takes = inspect.signature(resolve(name)).parameters
    for group in made.param_groups:
        needs_decay = spec.intervention == "stop_decay" or "weight_decay" not in takes
        if weight_decay and needs_decay and "weight_decay" not in group:
            raise WrongResultError(name, "its parameter groups need a `weight_decay` entry.")
        if "weight_decay" not in takes:
            group["weight_decay"] = weight_decay
        if "lr" in takes:  # the function may give each group its own multiple of the rate
            group["lr_multiple"] = float(group["lr"]) / spec.lr
    return made


class FusedAdamW:
    """PyTorch's fused AdamW, through its functional form.

    `torch.optim.AdamW` runs the same kernel, but its bookkeeping shows on a 10 ms step, and it
    imports the compiler, which costs each worker seconds.
    """

    def __init__(self, params: list[nn.Parameter], spec: Spec, weight_decay: float) -> None:
        rate = torch.tensor(spec.lr, device=params[0].device)  # a CUDA graph can follow a tensor
        self.param_groups: list[dict[str, Any]] = [{"lr": rate, "weight_decay": weight_decay}]
        self._params = params
        self._constants = {"beta1": spec.beta1, "beta2": spec.beta2, "eps": spec.eps}
        self._moments = (
            [torch.zeros_like(p) for p in params],  # running mean of the gradient
            [torch.zeros_like(p) for p in params],  # running mean of its square
            [torch.zeros((), device=p.device) for p in params],  # steps taken
        )

    @torch.no_grad()
    def step(self) -> None:
        rows = zip(self._params, *self._moments, strict=True)
        used = [(p, p.grad, *moments) for p, *moments in rows if p.grad is not None]
        params, gradients, means, squares, steps = ([row[n] for row in used] for n in range(5))
        lr, decay = self.param_groups[0]["lr"], self.param_groups[0]["weight_decay"]
        options: dict[str, Any] = {"amsgrad": False, "maximize": False, **self._constants}
        options |= {"lr": lr, "weight_decay": decay, "fused": True, "capturable": lr.is_cuda}
        adamw(params, gradients, means, squares, [], steps, **options)

    def state_dict(self) -> tuple[list[Tensor], ...]:
        return self._moments

    def load_state_dict(self, state: tuple[list[Tensor], ...]) -> None:
        for ours, saved in zip(self._moments, state, strict=True):
            for tensor, value in zip(ours, saved, strict=True):
                tensor.copy_(value)


class LeanSGD:
    """The arithmetic of `torch.optim.SGD`, bit for bit, without its bookkeeping.

    On a small network that takes a fifth of a step. PyTorch's fused kernel rounds otherwise.
    """

    def __init__(self, params: list[nn.Parameter], spec: Spec, weight_decay: float) -> None:
        self.param_groups = [{"lr": spec.lr, "weight_decay": weight_decay}]
        self._rows = [(p, p.detach(), torch.zeros_like(p)) for p in params]
        # A Python number would be converted to a tensor again at each use.
        wide = torch.promote_types(params[0].dtype, torch.float32)
        self._momentum = torch.tensor(spec.momentum, dtype=wide)

    def step(self) -> None:
        lr, decay = self.param_groups[0]["lr"], self.param_groups[0]["weight_decay"]
        if used := [(p.grad, *rest) for p, *rest in self._rows if p.grad is not None]:
            gradients, weights, velocities = zip(*used, strict=True)
            torch._foreach_mul_(velocities, self._momentum)
            torch._foreach_add_(velocities, torch._foreach_add(gradients, weights, alpha=decay))
            torch._foreach_add_(weights, velocities, alpha=-lr)

    def state_dict(self) -> dict[str, Any]:
        return {"state": {n: {"momentum_buffer": row[2]} for n, row in enumerate(self._rows)}}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for number, state in saved["state"].items():
            self._rows[number][2].copy_(state["momentum_buffer"])
