"""Adam steps and target networks, for every seed and agent at once."""

import copy
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from lightning_marl.functional.processes import Processes
from lightning_marl.functional.targets import clip_rows

M = TypeVar("M", bound=nn.Module)
ADAM_DEFAULTS: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0.0,
    "amsgrad": False,
    "maximize": False,
}


def adam(parameters: Iterable[Tensor]) -> torch.optim.Adam:
    """Adam is element-wise, so one over stacked networks equals one for each."""
    return torch.optim.Adam([each for each in parameters if each.requires_grad], fused=True)


def descend(
    optimizer: torch.optim.Optimizer, loss: Tensor, lr: float, clip: float | None, processes: Processes
) -> None:
    """One step of an `adam` on this process's mean losses `[seed, network]`. Only the optimiser's own weights move."""
    (group,) = optimizer.param_groups
    for weights, local in zip(group["params"], torch.autograd.grad(loss.sum(), group["params"]), strict=True):
        gradient = local if processes.size == 1 else processes.sum(local) / processes.size
        weights.grad = gradient = (gradient if clip is None else clip_rows(gradient, clip)).contiguous()
        _adam_step(optimizer.state[weights], weights.detach(), gradient, lr)


def _adam_step(state: dict[str, Tensor], weights: Tensor, gradient: Tensor, lr: float) -> None:
    """What `Adam.step` does to its state and the weights, without the wrappers that cost more than the step."""
    if not state:
        state["step"] = torch.zeros((), dtype=torch.float32, device=weights.device)
        state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(weights), torch.zeros_like(weights)
    moments = [state["exp_avg"]], [state["exp_avg_sq"]]
    torch._fused_adam_([weights], [gradient], *moments, [], [state["step"].add_(1)], lr=lr, **ADAM_DEFAULTS)


def target_of(module: M) -> M:
    return copy.deepcopy(module).requires_grad_(False)


@torch.no_grad()
def follow(target: nn.Module, online: nn.Module, tau: float) -> None:
    """θ̄ ← (1 − τ) θ̄ + τ θ, for weights and statistics."""
    pairs = zip((*target.parameters(), *target.buffers()), (*online.parameters(), *online.buffers()), strict=True)
    for slow, fast in pairs:
        slow.lerp_(fast, tau)
