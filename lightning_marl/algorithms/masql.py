"""Multi-agent soft Q-learning (Wei et al. 2018)."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.parts.optimisation import adam
from lightning_marl.algorithms.parts.soft import ONE_SHOT
from lightning_marl.algorithms.parts.stein import SteinLearner, per_row, repeated
from lightning_marl.data.replay_buffer import Transitions
from lightning_marl.envs.game import Game
from lightning_marl.functional.streams import normal
from lightning_marl.policies.policy import Policy


class MASQL(SteinLearner):
    """Each agent samples a whole joint action that would suit it, and plays its own part.

    Agents draw independently, so under a critic with two peaks they can pick different ones.
    """

    def __init__(self, game: Game, **kwargs: Any) -> None:
        super().__init__(game, **kwargs)
        self._exists: Tensor = nn.Buffer(torch.cat([self.own_exists, self.others_exist], -1), persistent=False)
        self._joint_size = self.own_size + self.others_size
        self.actor = self.network("actor", self.features + self._joint_size, self._joint_size)
        self.actor_optimizer = adam(self.actor.parameters())
        self.add_critic(self.features + self._joint_size)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if not self.bootstraps:
            unused["value_particles"] = ONE_SHOT
        return unused

    def noise_parts(self) -> dict[str, int]:
        return {
            "bootstrap": self.for_bootstrap(self.value_particles * self._joint_size),
            "sampler": self.thinned_size(self.particles * self._joint_size),
        }

    def policy(self, greedy: bool | None = None) -> Policy:
        def own_part(observation: Tensor, noise: Tensor) -> Tensor:
            return self.sample(observation, noise)[..., : self.own_size].tanh()

        return self.sampling(own_part, self._joint_size, greedy)

    def sample(self, observation: Tensor, noise: Tensor) -> Tensor:
        """A joint action before its tanh, the agent's own part first."""
        return self.run(self.actor, observation, normal(noise)) * self._exists

    def learn(self, steps: Transitions, noise: Tensor, round_number: int) -> Metrics:
        parts, observation = self.split(noise), self.own(self.normalised(steps.observation))
        inputs = observation, self.own(steps.action), self.others(steps.action)
        metrics = self.fit_critic(steps, inputs, lambda: self.next_value(steps, parts["bootstrap"]))

        rows, count = self.thinned(observation), self.particles
        u = self.sample(repeated(rows, count), self.thinned_noise(parts["sampler"], count, self._joint_size))
        loss = self.sampler_loss(u, self._exists, rows)
        self.descend(self.actor_optimizer, loss, self.lr)
        self.update_targets()
        return metrics | {"loss/sampler": loss}

    def next_value(self, steps: Transitions, noise: Tensor) -> Tensor:
        following = self.own(self.normalised(steps.next_observation, by_target=True))
        return self.soft_next_value(per_row(noise, self.value_particles, self._joint_size), self._exists, following)
