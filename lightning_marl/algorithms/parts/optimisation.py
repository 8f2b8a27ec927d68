"""Optimiser steps and target networks, for every seed and agent at once."""

import copy
from collections.abc import Iterable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lightning_marl.functional.processes import Processes
from lightning_marl.functional.targets import clip_rows
from lightning_marl.networks.network import Network

M = TypeVar("M", bound=nn.Module)


def adam(parameters: Iterable[Tensor], eps: float = 1e-8) -> torch.optim.Adam:
    """Adam is element-wise, so one over stacked networks equals one for each."""
    return torch.optim.Adam([each for each in parameters if each.requires_grad], eps=eps, fused=True)


def descend(optimizer: Optimizer, loss: Tensor, lr: float, clip: float | None, processes: Processes) -> None:
    """One step on this process's mean losses `[seed, network]`. Only the optimiser's own weights move."""
    local = torch.autograd.grad(loss.sum(), optimizer.param_groups[0]["params"])
    gradients = local if processes.size == 1 else [processes.sum(each) / processes.size for each in local]
    apply_gradients(optimizer, gradients if clip is None else [clip_rows(each, clip) for each in gradients], lr)


def apply_gradients(optimizer: Optimizer, gradients: Sequence[Tensor], lr: float) -> None:
    """One step, given a gradient for each of the optimiser's tensors."""
    (group,) = optimizer.param_groups
    group["lr"] = lr
    for weights, gradient in zip(group["params"], gradients, strict=True):
        weights.grad = gradient.contiguous()
    if not isinstance(optimizer, torch.optim.Adam):
        optimizer.step()
        return
    # Adam's kernel is called directly, because the wrappers of its `step` cost more than the step.
    options = {name: group[name] for name in ("lr", "eps", "weight_decay", "amsgrad", "maximize")}
    options["beta1"], options["beta2"] = group["betas"]
    for weights in group["params"]:
        if not (state := optimizer.state[weights]):
            state["step"] = torch.zeros((), dtype=torch.float32, device=weights.device)
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(weights), torch.zeros_like(weights)
        tensors = [weights.detach()], [weights.grad], [state["exp_avg"]], [state["exp_avg_sq"]]
        torch._fused_adam_(*tensors, [], [state["step"].add_(1)], **options)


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
