"""Stein variational gradient descent (Liu and Wang 2016). Particles are `[..., particle, m]`, one set per row."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

Space = Literal["pre_tanh", "action"]
MIN_BANDWIDTH = 1e-3


def kernel(fixed: Tensor, moving: Tensor) -> tuple[Tensor, Tensor]:
    """The radial kernel `[..., fixed, moving]`, and its bandwidth `[..., 1, 1]` by the median rule."""
    squares = torch.cdist(fixed, moving, compute_mode="donot_use_mm_for_euclid_dist").square()
    pairs = squares.flatten(-2)
    # `median` also returns an index, for which CUDA has no deterministic kernel.
    median = pairs.topk((pairs.shape[-1] + 1) // 2, largest=False, sorted=False).values.amax(-1)[..., None, None]
    bandwidth = (median / math.log(fixed.shape[-2])).clamp_min(MIN_BANDWIDTH)
    return (-squares / bandwidth).exp(), bandwidth


def stein_direction(fixed: Tensor, moving: Tensor, score: Tensor) -> Tensor:
    """Where each moving particle should go: along the `score` of the fixed ones near it, and away from them."""
    weights, bandwidth = kernel(fixed, moving)
    repulsion = 2 * (moving * weights.sum(-2)[..., None] - weights.mT @ fixed) / bandwidth
    return (weights.mT @ score + repulsion) / fixed.shape[-2]


def sampler_loss(
    u: Tensor, log_density: Callable[[Tensor], Tensor], moving: int, space: Space, exists: Tensor
) -> Tensor:
    """A loss `[...]` whose gradient moves the actions tanh u towards `log_density` (Haarnoja et al. 2017).

    Only the last `moving` particles carry a gradient, and nothing inside `log_density` receives one. The loss's
    value is half their squared Stein direction.

    Args:
        u: particles before the tanh, with 0 in padded components.
        log_density: of actions `[..., particle, m]`, up to a constant.
        space: `pre_tanh` moves u, and its actions reach the density. `action` moves the actions and still adds
            the tanh's correction, as soft Q-learning's code does, so they reach it times Π(1 − a²).
        exists: 0 on padded components, else 1.
    """
    particles = u if space == "pre_tanh" else u.tanh()
    fixed, movers = particles.split_with_sizes([u.shape[-2] - moving, moving], -2)
    fixed = fixed.detach()
    action = (fixed.tanh() if space == "pre_tanh" else fixed.clone()).requires_grad_()
    (slope,) = torch.autograd.grad(log_density(action).sum(), action)
    with torch.no_grad():
        room = 1 - action.square()
        score = slope * room - 2 * action if space == "pre_tanh" else slope - 2 * action / (room + 1e-6)
        direction = stein_direction(fixed, movers, score * exists)
    return (direction * (direction / 2 - (movers - movers.detach()))).sum((-2, -1))
