"""Update rules for differentiable games. Every agent maximises; vectors are `[seed, agent, weight]`.

A rule gives a direction y, and agent i steps by its learning rate times yᵢ. With g the agents' own gradients,
H the mixed second derivatives, χ the shaping term and η the learning rate that agents expect of each other:

    gda        y = g
    lookahead  y = g + Hηg
    lola       y = g + χ(η)              Foerster et al. 2018
    lola_full  y = g + Hηg + χ(η)        Letcher et al. 2019
    sos        y = g + Hηg + p χ(η)      Letcher et al. 2019
    cgd, rcgd  y = g + Hηy               Schäfer and Anandkumar 2019; Ma et al. 2021 for more than two agents
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from lightning_marl.functional.differentiable import ExactDerivatives
from lightning_marl.functional.estimators import SampledDerivatives
from lightning_marl.functional.solvers import Solution, Tolerance, conjugate_gradient, gmres, solve

Rule = Literal["rcgd", "cgd", "lookahead", "lola", "lola_full", "sos", "gda"]
SOLVING = frozenset({"cgd", "rcgd"})
LOOKING_AHEAD = frozenset({"lookahead", "lola_full", "sos"})
SHAPING = frozenset({"lola", "lola_full", "sos"})
Derivatives = ExactDerivatives | SampledDerivatives


class Direction(NamedTuple):
    """A direction, the sizes of the terms that the rules called for, and any solve that they needed."""

    value: Tensor
    metrics: dict[str, Tensor]
    solution: Solution | None


@dataclass(frozen=True)
class Rules:
    """One rule per agent. Each agent takes the direction that it would if all followed its rule."""

    names: Sequence[Rule]
    zero_sum: bool
    tolerance: Tolerance
    sos_a: float
    sos_b: float

    def direction(self, game: Derivatives, eta: Tensor, guess: Tensor | None = None) -> Direction:
        """`eta` broadcasts against the gradient; `guess` is an earlier `solution.x`."""
        g, used = game.gradient, set(self.names)
        by_rule, solution = {"gda": g}, None
        metrics: dict[str, Tensor] = {}
        if used & LOOKING_AHEAD:
            lookahead = game.mixed(eta * g)
            by_rule["lookahead"], metrics["lookahead_norm"] = g + lookahead, lookahead.norm(dim=-1)
        if used & SHAPING:
            shaping = game.shaping(eta)
            by_rule["lola"], metrics["shaping_norm"] = g + shaping, shaping.norm(dim=-1)
        if "lola_full" in used:
            by_rule["lola_full"] = g + lookahead + shaping
        if "sos" in used:
            p = metrics["sos_p"] = stable_share(g, g + lookahead, shaping, self.sos_a, self.sos_b)
            by_rule["sos"] = g + lookahead + p[:, None, None] * shaping
        if used & SOLVING:
            by_rule["cgd"], solution = self._equilibrium(game, eta, guess)
            by_rule["rcgd"] = by_rule["cgd"]
        value = torch.stack([by_rule[name][:, agent] for agent, name in enumerate(self.names)], 1)
        return Direction(value, metrics, solution)

    def _equilibrium(self, game: Derivatives, eta: Tensor, guess: Tensor | None) -> tuple[Tensor, Solution]:
        """Solve y = g + Hηy as (I − K)z = √η g, where z = √η y and K = √η H √η."""
        g, root = game.gradient, eta.sqrt()

        def couple(z: Tensor) -> Tensor:
            return (root * game.mixed(root * z.view_as(g))).flatten(1)

        b = (root * g).flatten(1)
        if self.zero_sum:
            # K is skew-symmetric, so multiplying by I + K gives each agent a positive definite system.
            solution = solve(conjugate_gradient, lambda z: z - couple(couple(z)), b + couple(b), guess, self.tolerance)
        else:
            solution = solve(gmres, lambda z: z - couple(z), b, guess, self.tolerance)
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
    return mean_square, (1 - decay**step) ** 0.5 / (mean_square.sqrt() + eps)


def clip_norm(step: Tensor, limit: float) -> Tensor:
    """Shrink each seed's joint step to a norm of at most `limit`."""
    norm: Tensor = torch.linalg.vector_norm(step, dim=(1, 2), keepdim=True)
    return step * (limit / norm).clamp_max(1)
