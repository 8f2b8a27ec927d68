"""Pieces of the update rules for differentiable games. Every agent maximises; vectors are `[seed, agent, weight]`.

g holds the agents' own gradients, H their mixed second derivatives, and η the learning rate that they expect.
"""

import torch
from torch import Tensor

from lightning_marl.functional.differentiable import ExactDerivatives
from lightning_marl.functional.estimators import SampledDerivatives
from lightning_marl.functional.solvers import Solution, Tolerance, conjugate_gradient, gmres, solve

Derivatives = ExactDerivatives | SampledDerivatives


def equilibrium(
    game: Derivatives, eta: Tensor, zero_sum: bool, tolerance: Tolerance, guess: Tensor | None = None
) -> tuple[Tensor, Solution]:
    """Solve y = g + Hηy as (I − K)z = √η g, where z = √η y and K = √η H √η. `guess` is an earlier `solution.x`."""
    g, root = game.gradient, eta.sqrt()

    def couple(z: Tensor) -> Tensor:
        return (root * game.mixed(root * z.view_as(g))).flatten(1)

    b = (root * g).flatten(1)
    if zero_sum:
        # K is skew-symmetric, so multiplying by I + K gives each agent a positive definite system.
        solution = solve(conjugate_gradient, lambda z: z - couple(couple(z)), b + couple(b), guess, tolerance)
    else:
        solution = solve(gmres, lambda z: z - couple(z), b, guess, tolerance)
    return torch.where(root > 0, solution.x.view_as(g) / root, g), solution


def stable_share(gradient: Tensor, lookahead: Tensor, shaping: Tensor, a: float, b: float) -> Tensor:
    """SOS's p per seed: as much shaping as keeps the step aligned with look-ahead and fades near fixed points."""
    agreement = (shaping * lookahead).sum((1, 2))
    aligned = torch.where(agreement >= 0, 1, (-a * lookahead.square().sum((1, 2)) / agreement).clamp_max(1))
    square = gradient.square().sum((1, 2))
    return torch.minimum(aligned, torch.where(square < b**2, square, 1))


def rms_scale(mean_square: Tensor, gradient: Tensor, step: int, decay: float, eps: float) -> tuple[Tensor, Tensor]:
    """The new running mean of g², and each weight's bias-corrected learning rate factor. `step` starts at 1."""
    mean_square = decay * mean_square + (1 - decay) * gradient.square()
    unbiased = 1 - decay ** gradient.new_full((), step, dtype=torch.float64)
    return mean_square, unbiased.sqrt() / (mean_square.sqrt() + eps)


def clip_norm(step: Tensor, limit: float) -> Tensor:
    """Shrink each seed's joint step to a norm of at most `limit`."""
    norm: Tensor = torch.linalg.vector_norm(step, dim=(1, 2), keepdim=True)
    return step * (limit / norm).clamp_max(1)
