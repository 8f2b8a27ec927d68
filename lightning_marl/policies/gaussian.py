"""A network's means and log deviations as a policy."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_marl.envs.game import Game
from lightning_marl.functional.streams import normal
from lightning_marl.networks.network import Network
from lightning_marl.policies.categorical import NetworkPolicy
from lightning_marl.policies.policy import Memory, Policy


def action_limits(game: Game, seats: Sequence[int]) -> Tensor:
    """`[seat, 1]`: 1 for a bounded box, and else infinity."""
    limits = [[1 if game.action_products[seat].box.bounded else torch.inf] for seat in seats]
    return torch.tensor(limits, device=game.device, dtype=game.dtype)


class GaussianPolicy(NetworkPolicy):
    """Samples each component on its own, or if greedy plays the mean, and clips to the box.

    The discrete branches of a product are drawn from the softmax of their outputs instead.
    """

    def __init__(
        self, network: Network, seats: Sequence[int], game: Game, greedy: bool = False, weights: Tensor | None = None
    ) -> None:
        super().__init__(network, seats, greedy, weights)
        self.noise_size, self._limits = game.action_size, action_limits(game, seats)
        self._heads = game.heads(seats)

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        outputs, memory = self.outputs(observation, memory)
        action, noise = outputs, noise[..., : self.noise_size]
        if not self.greedy:
            action = action + self.network.log_std(self.weights).exp()[:, None] * normal(noise)
        action = action.clamp(-self._limits, self._limits)
        if self._heads is not None:
            action = self._heads.action(outputs, legal, None if self.greedy else noise, action)
        return action if legal is None else action * legal, memory

    def to(self, device: torch.device, dtype: torch.dtype) -> None:
        super().to(device, dtype)
        self._limits = self._limits.to(device, dtype)
        self._heads = self._heads and self._heads.to(device)


class LinearPolicy(Policy):
    """Plays a Gaussian whose mean is a matrix times the observation."""

    @abstractmethod
    def law(self, seeds: int) -> tuple[Tensor, Tensor]:
        """The gains and deviations `[seed, seat]`, where observations and actions are single numbers."""


class LinearGaussianPolicy(GaussianPolicy, LinearPolicy):
    def law(self, seeds: int) -> tuple[Tensor, Tensor]:
        gain = self.outputs(self.network.weights.new_ones(seeds, 1, len(self.seats), 1), {})[0][:, 0, :, 0]
        std = self.network.log_std(self.weights).exp()[..., 0].expand_as(gain)
        return gain, torch.zeros_like(gain) if self.greedy else std
