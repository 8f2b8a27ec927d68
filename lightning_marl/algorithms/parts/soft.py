"""What the maximum-entropy methods share: a temperature, a critic, and each agent's view of the others."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.off_policy import OffPolicy
from lightning_marl.algorithms.parts.optimisation import adam, target_of
from lightning_marl.data.replay_buffer import Transitions
from lightning_marl.envs.game import Box, Game
from lightning_marl.functional.seats import other_seats
from lightning_marl.functional.targets import td_target
from lightning_marl.networks.network import Network
from lightning_marl.options import MAX_FLOAT32, LearningRate, validated
from lightning_marl.policies.exploration import Draw, OrnsteinUhlenbeck, Sampled

Noise = dict[str, Tensor]
PENALTY_COEF = 1e-3  # The weight of the penalty on the outputs of a Gaussian head.
ONE_SHOT = "a one-shot game has no next state to bootstrap from"


class SoftLearner(OffPolicy):
    """Tensors are `[seed, seat, sample, ...]`. The others' actions lie side by side, in the order of their seats.

    Args:
        lr: the learning rate of every network but the critics.
        critic_lr: the critics' learning rate.
        alpha: the temperature, in units of reward.
    """

    action_kinds = (Box,)
    glorot = True  # It gives a new sampler a wide spread.
    schedulable: tuple[str, ...] = ("lr", "critic_lr", "alpha", "curiosity_coef")

    @validated
    def __init__(
        self,
        game: Game,
        *,
        lr: LearningRate = 0.003,
        critic_lr: LearningRate = 0.003,
        alpha: Annotated[float, Field(ge=1e-6, le=MAX_FLOAT32)] = 0.05,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        self.require_bounded_actions()
        self.lr, self.critic_lr, self.alpha = lr, critic_lr, alpha
        # In a one-shot game the critic is a regression on the reward.
        self.bootstraps = not (game.horizon == 1 and game.terminal_horizon)
        if not self.bootstraps:
            self.target_normaliser = None

        self._others: Tensor = nn.Buffer(other_seats(self.seats, game.num_agents).to(game.device), persistent=False)
        existing = game.existing_actions[None, :, None].to(game.dtype)
        self.own_exists: Tensor = nn.Buffer(self.own(existing)[0], persistent=False)
        self.others_exist: Tensor = nn.Buffer(self.others(existing)[0], persistent=False)
        self.own_size, self.others_size = game.action_size, game.action_size * (game.num_agents - 1)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if not self.bootstraps:
            unused |= dict.fromkeys(("gamma", "tau"), ONE_SHOT)
        return unused

    @abstractmethod
    def noise_parts(self) -> dict[str, int]:
        """For each use of noise in a round, how many numbers it takes per seat and sample."""

    @property
    def noise_size(self) -> int:
        return sum(self.noise_parts().values())

    def for_bootstrap(self, noise_size: int) -> int:
        """A one-shot game has no bootstrap, and draws no noise for one."""
        return noise_size if self.bootstraps else 0

    def split(self, noise: Tensor) -> Noise:
        """The learned seats' noise, by use."""
        sizes = self.noise_parts()
        return dict(zip(sizes, self.own(noise).split_with_sizes(list(sizes.values()), -1), strict=True))

    def others(self, action: Tensor) -> Tensor:
        """From all agents' actions to each learned seat's view of the others'."""
        return action[:, self._others].transpose(2, 3).flatten(3)

    def gaussian_head(self, name: str, inputs: int, size: int) -> Network:
        """Networks for `SquashedGaussian` that start near the standard normal, so they favour no part of the box."""
        return self.network(name, inputs, 2 * size, last_bound=0.003)

    def run(self, network: Network, *inputs: Tensor, weights: Tensor | None = None) -> Tensor:
        """The network on its inputs side by side, with dropout if it is being trained."""
        dropout = self._dropout if torch.is_grad_enabled() else None
        return network.forward(torch.cat(inputs, -1), weights, dropout)

    def frozen(self, network: Network, *inputs: Tensor) -> Tensor:
        """Like `run`, but without dropout, and with gradients for the inputs only."""
        return network.forward(torch.cat(inputs, -1), network.weights.detach())

    def sampling(
        self, draw: Draw, noise_size: int, greedy: bool | None, exploration: OrnsteinUhlenbeck | None = None
    ) -> Sampled:
        """The policy that plays `draw` on normalised observations, with `noise_size` uniform numbers per seat."""
        return Sampled(self.head(draw), noise_size, self.seats, self.game, bool(greedy), exploration)

    def add_critic(self, inputs: int, count: int = 0) -> None:
        self.critic = self.network("critic", inputs, 1, count)
        self.critic_optimizer = adam(self.critic.parameters())
        self.target_critic = target_of(self.critic) if self.bootstraps else None

    def value(self, *inputs: Tensor, by_target: bool = False) -> Tensor:
        """The least of a seat's critics, `[seed, seat, sample]`. Their weights get no gradient."""
        critic = (by_target and self.target_critic) or self.critic
        values = self.frozen(critic, *map(self.per_critic, inputs))[..., 0]
        return self.over_critics(torch.minimum, values)

    def fit_critic(self, steps: Transitions, inputs: Sequence[Tensor], next_value: Callable[[], Tensor]) -> Metrics:
        """One step towards r + γV′."""
        target = steps.reward
        if self.bootstraps:
            with torch.no_grad():
                target = td_target(steps.reward, next_value(), self.own_terminated(steps), self.gamma)
        values = self.run(self.critic, *map(self.per_critic, inputs))[..., 0]
        loss = self.where_present(values - self.per_critic(target), steps).square().mean(-1)
        self.descend(self.critic_optimizer, loss, self.critic_lr)
        return {"loss/critic": self.over_critics(torch.add, loss)}
