"""Soft actor-critic (Haarnoja et al. 2018), with critics that see every agent."""

from typing import Any, Literal

from torch import Tensor

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.parts.optimisation import adam
from lightning_marl.algorithms.parts.soft import PENALTY_COEF, SoftLearner
from lightning_marl.data.replay_buffer import Transitions
from lightning_marl.envs.game import Game
from lightning_marl.functional.seats import side_by_side
from lightning_marl.functional.soft import SquashedGaussian
from lightning_marl.functional.streams import normal
from lightning_marl.options import validated
from lightning_marl.policies.policy import Policy


class MASAC(SoftLearner):
    """A Gaussian actor and twin critics per agent. In the actor's loss the others act as in the buffer.

    Args:
        critic: a critic sees `all` agents' observations and actions, or only its `own`.
    """

    masks_absent_agents = True

    @validated
    def __init__(self, game: Game, *, critic: Literal["all", "own"] = "all", **kwargs: Any) -> None:
        super().__init__(game, **kwargs)
        self.central = critic == "all"
        if self.central and self.bootstraps:
            self.read_next_actions()
        self.actor = self.gaussian_head("actor", self.features, self.own_size)
        self.actor_optimizer = adam(self.actor.parameters())
        self.critics_each = 2
        self.add_critic((self.features + self.own_size) * (game.num_agents if self.central else 1), 2 * len(self.seats))
        self._bootstrap_noise = self.for_bootstrap(self.target_action_noise_size)

    def noise_parts(self) -> dict[str, int]:
        return {"bootstrap": self._bootstrap_noise, "actor": self.own_size}

    def policy(self, greedy: bool | None = None) -> Policy:
        return self.sampling(lambda observation, noise: self.sample(observation, noise)[0], self.own_size, greedy)

    def sample(self, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, SquashedGaussian]:
        """A reparameterised action, its log density, and their distribution."""
        policy = SquashedGaussian(self.run(self.actor, observation), self.own_exists)
        u = policy.sample(normal(noise[..., : self.own_size]))
        return u.tanh(), policy.log_density(u), policy

    def learn(self, steps: Transitions, noise: Tensor, round_number: int) -> Metrics:
        observation = self.normalised(steps.observation)
        inputs = self._critic_inputs(observation, self.own(steps.action), steps.action)
        metrics = self.fit_critic(steps, inputs, lambda: self.next_value(steps, noise))

        action, log_density, policy = self.sample(self.own(observation), self.split(noise)["actor"])
        value = self.value(*self._critic_inputs(observation, action, steps.action))
        loss = self.where_present(self.alpha * log_density - value + PENALTY_COEF * policy.penalty(), steps).mean(-1)
        self.descend(self.actor_optimizer, loss, self.lr)
        self.update_targets()
        return metrics | {"loss/actor": loss, "train/entropy": -log_density.mean(-1)}

    def next_value(self, steps: Transitions, noise: Tensor) -> Tensor:
        action, log_density, _ = self.sample(self.own(self.normalised(steps.next_observation)), self.own(noise))
        joint = self.with_opponents(action, steps, noise) if steps.next_action is None else steps.next_action
        if steps.present is not None and steps.next_legal is not None:  # Agents that have left play zeros.
            joint = joint * steps.next_legal
        inputs = self._critic_inputs(self.normalised(steps.next_observation, by_target=True), action, joint)
        return self.value(*inputs, by_target=True) - self.alpha * log_density

    def _critic_inputs(self, observation: Tensor, own_action: Tensor, joint: Tensor) -> tuple[Tensor, ...]:
        if not self.central:
            return self.own(observation), own_action
        return side_by_side(observation).expand(-1, len(self.seats), -1, -1), own_action, self.others(joint)
