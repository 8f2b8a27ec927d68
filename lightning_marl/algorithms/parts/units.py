"""The unit in which a learner measures rewards, so that its temperatures, bonuses and gifts suit any game."""

from typing import Literal

import torch
from torch import Tensor, nn

from lightning_marl.functional.processes import Processes
from lightning_marl.networks.standardiser import RESOLUTION, Standardiser
from lightning_marl.options import Positive

RewardScale = Positive | Literal["auto"]
SMALLEST = 1e-18  # Below this, a deviation's square is 0 in 32 bits.


class RewardUnit(nn.Module):
    """Multiplies rewards by `scale`. If that is `auto`, it divides them by their deviation over all steps so far.

    Attributes:
        unit: that deviation, `[seed, 1, 1]`, as one number for all seats; or 1 under a given scale.
    """

    def __init__(self, scale: RewardScale, seeds: int, seats: int) -> None:
        super().__init__()
        self.scale = 1.0 if scale == "auto" else scale
        self.statistics = Standardiser(seeds, seats, 1, keeps_binary=False) if scale == "auto" else None
        self.unit: Tensor = nn.Buffer(torch.ones(seeds, 1, 1), persistent=scale == "auto")

    def forward(self, rewards: Tensor) -> Tensor:
        return rewards * self.factor.view(-1, *[1] * (rewards.ndim - 1))

    def in_game_units(self, amounts: Tensor) -> Tensor:
        return amounts / self.factor.view(-1, *[1] * (amounts.ndim - 1))

    @property
    def factor(self) -> Tensor:
        return self.scale / self.unit

    def track(self, rewards: Tensor, visits: Tensor, processes: Processes) -> None:
        """Add rewards `[seed, seat, sample]`, each of which counts `visits` times."""
        if self.statistics is None:
            return
        self.statistics.track(rewards[..., None], visits, processes)
        acted = (self.statistics.count > 0).to(rewards.dtype)  # A seat that has yet to act says nothing of the unit.
        shares = acted / acted.sum(1, keepdim=True).clamp_min(1)
        deviation, size = ((shares * x.square()).sum(1).sqrt() for x in (self.statistics.std, self.statistics.mean))
        # Rewards that never vary are measured by their size, and those that are all 0 need no unit yet.
        unit = torch.where(deviation > 2 * RESOLUTION * size + SMALLEST, deviation, size)
        self.unit.copy_(unit.where(unit > 0, 1))
