"""Soft actor-critic (Haarnoja et al. 2018), with critics that see every agent."""

from typing import Any, Literal

import torch
from torch import Tensor

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.off_policy import NEAR_ZERO, ONE_SHOT, OffPolicy
from lightning_marl.algorithms.parts.critic import CriticOptimizer, frozen_copy, soft_update
from lightning_marl.algorithms.parts.optimisation import Optimizer
from lightning_marl.algorithms.parts.transitions import Transitions
from lightning_marl.envs.actions import Box
from lightning_marl.envs.game import Game
from lightning_marl.functional.soft import PENALTY_COEF, SquashedGaussian
from lightning_marl.functional.streams import Stream, normal
from lightning_marl.functional.targets import td_target
from lightning_marl.networks.steps import Step
from lightning_marl.options import LearningRate, Temperature, validated


class MASAC(OffPolicy):
    """A Gaussian actor and twin critics per agent. In the actor's loss the others act as in the buffer.

    Args:
        critic: a critic sees `all` agents' observations and actions, or only its `own`.
        lr: the learning rate of every network but the critics.
        critic_lr: the critics' learning rate.
        alpha: the temperature, in units of the scaled reward.
    """

    action_kinds = (Box,)
    glorot = masks_absent_agents = True
    schedulable = ("lr", "critic_lr", "alpha", "curiosity_coef")

    @validated
    def __init__(
        self,
        game: Game,
        *,
        critic: Literal["all", "own"] = "all",
        lr: LearningRate = 0.003,
        critic_lr: LearningRate = 0.003,
        alpha: Temperature = 0.05,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        self.lr, self.critic_lr, self.alpha = self.per_seat(lr), self.per_seat(critic_lr), self.per_seat(alpha)
        self.noise_size, self.reads_next_actions = self.own_size, critic == "all" and not self.one_shot
        if self.reads_next_actions:
            self.require_replayable_opponents()
        self.actor = self.networks.policy("actor", 2 * self.own_size, len(self.seats), last_bound=NEAR_ZERO)
        self.actor_optimizer = Optimizer(self.actor, clip=self.grad_clip)
        self.critic = self.q_critics(sees=critic, copies=2)
        self.target_critic = None if self.one_shot else frozen_copy(self.critic)
        self.critic_optimizer = CriticOptimizer(self.critic, self.grad_clip)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.one_shot:
            unused |= dict.fromkeys(("gamma", "tau"), ONE_SHOT)
        return unused

    def act(self, step: Step, noise: Tensor) -> Tensor:
        return self.sample(step, noise)[0]

    def sample(self, step: Step, noise: Tensor) -> tuple[Tensor, Tensor, SquashedGaussian]:
        """A reparameterised action, its log density, and their distribution."""
        policy = SquashedGaussian(self.actor(step), self.own_exists)
        u = policy.sample(normal(noise))
        return u.tanh(), policy.log_density(u), policy

    def learn(self, batch: Transitions, stream: Stream, update: int) -> Metrics:
        step, next_step, y = batch.now, batch.next, batch.reward
        if self.target_critic is not None:
            with torch.no_grad():  # y = r + γ (min Q̄(s′, a′, b′) − α log π(a′ | o′))
                action, log_density, _ = self.sample(next_step, next_step.uniform(stream, self.own_size))
                others = [next_step.others] if self.reads_next_actions else []
                next_value = self.target_critic(next_step, action, *others).amin(0) - self.alpha * log_density
                y = td_target(batch.reward, next_value, batch.terminated, batch.discount(self.gamma))
        self.critic.rescale(y, batch)
        critic_loss = self.critic.loss(self.critic(step, step.action, step.others), y, batch)
        self.critic_optimizer.minimize(critic_loss, self.critic_lr)

        action, log_density, policy = self.sample(step, step.uniform(stream, self.own_size))
        q = self.critic.frozen(step, action, step.others).amin(0)
        actor_loss = batch.mean(self.alpha * log_density - q + PENALTY_COEF * policy.penalty())
        self.actor_optimizer.minimize(actor_loss, self.lr)

        soft_update(self.target_critic, self.critic, self.tau)
        return {"loss/critic": critic_loss, "loss/actor": actor_loss, "train/entropy": -log_density.mean(-1)}
