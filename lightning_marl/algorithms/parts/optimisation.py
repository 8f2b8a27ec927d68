"""Adam steps and target networks, for every seed and agent at once."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from lightning_marl.functional.processes import Processes
from lightning_marl.functional.targets import clip_rows
from lightning_marl.networks.network import Network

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
    local = torch.autograd.grad(loss.sum(), optimizer.param_groups[0]["params"])
    gradients = local if processes.size == 1 else [processes.sum(each) / processes.size for each in local]
    adam_step(optimizer, gradients if clip is None else [clip_rows(each, clip) for each in gradients], lr)


def adam_step(optimizer: torch.optim.Optimizer, gradients: Sequence[Tensor], lr: float) -> None:
    """What `step` does to an `adam` and its weights, without the wrappers that cost more than the step."""
    (group,) = optimizer.param_groups
    group["lr"] = lr
    for weights, gradient in zip(group["params"], gradients, strict=True):
        if not (state := optimizer.state[weights]):
            state["step"] = torch.zeros((), dtype=torch.float32, device=weights.device)
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(weights), torch.zeros_like(weights)
        weights.grad = gradient.contiguous()
        tensors = [weights.detach()], [weights.grad], [state["exp_avg"]], [state["exp_avg_sq"]]
        torch._fused_adam_(*tensors, [], [state["step"].add_(1)], lr=lr, **ADAM_DEFAULTS)


def target_of(module: M) -> M:
    return copy.deepcopy(module).requires_grad_(False)


@torch.no_grad()
def soft_update(target: nn.Module, online: nn.Module, tau: float) -> None:
    """θ̄ ← (1 − τ) θ̄ + τ θ, for weights and statistics."""
    if isinstance(target, Network) and isinstance(online, Network):  # listing its one tensor costs more than moving it
        target.weights.lerp_(online.weights, tau)
        return
    pairs = zip((*target.parameters(), *target.buffers()), (*online.parameters(), *online.buffers()), strict=True)
    for slow, fast in pairs:
        slow.lerp_(fast, tau)
