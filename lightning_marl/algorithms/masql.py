"""Multi-agent soft Q-learning (Wei et al. 2018)."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.off_policy import ONE_SHOT, OffPolicy
from lightning_marl.algorithms.parts.critic import CriticOptimizer, frozen_copy, soft_update
from lightning_marl.algorithms.parts.optimisation import Optimizer
from lightning_marl.algorithms.parts.stein import SVGD, Particles, ValueParticles
from lightning_marl.algorithms.parts.transitions import Transitions
from lightning_marl.envs.actions import Box
from lightning_marl.envs.game import Game
from lightning_marl.functional.soft import soft_value
from lightning_marl.functional.stein import Space
from lightning_marl.functional.streams import Stream, normal
from lightning_marl.functional.targets import td_target
from lightning_marl.networks.steps import Step
from lightning_marl.options import Count, Fraction, LearningRate, Temperature, validated


class MASQL(OffPolicy):
    """Each agent samples a whole joint action that would suit it, and plays its own part.

    Agents draw independently, so under a critic with two peaks they can pick different ones.

    Args:
        lr: the learning rate of every network but the critics.
        critic_lr: the critics' learning rate.
        alpha: the temperature, in units of the scaled reward.
        particles: how many a sampler draws for a row.
        update_ratio: the fraction of them that moves; the rest gives the direction.
        value_particles: how many points estimate a soft value.
        particle_stride: samplers and actors learn from one row of the batch in this many, and from at least one.
        svgd_space: move particles before the tanh, or as `action`s, which biases them towards the centre.
    """

    action_kinds = (Box,)
    glorot = masks_absent_agents = True
    schedulable = ("lr", "critic_lr", "alpha", "curiosity_coef")

    @validated
    def __init__(
        self,
        game: Game,
        *,
        lr: LearningRate = 0.003,
        critic_lr: LearningRate = 0.003,
        alpha: Temperature = 0.05,
        particles: Particles = 32,
        update_ratio: Fraction = 0.5,
        value_particles: ValueParticles = 16,
        particle_stride: Count = 4,
        svgd_space: Space = "pre_tanh",
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        self.lr, self.critic_lr, self.alpha = self.per_seat(lr), self.per_seat(critic_lr), self.per_seat(alpha)
        self.svgd, self.value_particles = SVGD(particles, update_ratio, particle_stride, svgd_space), value_particles
        self.exists: Tensor = nn.Buffer(torch.cat([self.own_exists, self.others_exist], -1), persistent=False)
        self.noise_size = self.own_size + self.others_size
        self.actor = self.networks.policy("actor", self.noise_size, len(self.seats), extra=self.noise_size)
        self.actor_optimizer = Optimizer(self.actor, clip=self.grad_clip)
        self.critic = self.q_critic()
        self.target_critic = None if self.one_shot else frozen_copy(self.critic)
        self.critic_optimizer = CriticOptimizer(self.critic, self.grad_clip)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.one_shot:
            unused |= dict.fromkeys(("gamma", "tau", "value_particles"), ONE_SHOT)
        return unused

    def act(self, step: Step, noise: Tensor) -> Tensor:
        return self.sample(step, noise)[..., : self.own_size].tanh()

    def sample(self, step: Step, noise: Tensor) -> Tensor:
        """A joint action before its tanh, the agent's own part first."""
        return self.actor.forward(step, normal(noise)) * self.exists

    def learn(self, batch: Transitions, stream: Stream, update: int) -> Metrics:
        step, next_step, y = batch.now, batch.next, batch.reward
        if self.target_critic is not None:
            with torch.no_grad():  # y = r + γ α log ∫ exp(Q̄(o′, a, b) / α) da db, from uniform points
                points = (2 * next_step.uniform(stream, self.noise_size, self.value_particles) - 1) * self.exists
                next_q = self.target_critic(next_step, points).unflatten(2, (-1, self.value_particles))
                next_value = soft_value(next_q, self.alpha, self.exists.sum(-1))
                y = td_target(batch.reward, next_value, batch.terminated, batch.discount(self.gamma))
        self.critic.rescale(y, batch)
        critic_loss = self.critic.loss(self.critic(step, step.action, step.others), y, batch)
        self.critic_optimizer.minimize(critic_loss, self.critic_lr)

        step = self.svgd.thinned(step, update)  # The sampler moves towards the density ∝ exp(Q / α).
        u = self.sample(step, step.uniform(stream, self.noise_size, self.svgd.particles))
        sampler_loss = self.svgd.loss(step, u, lambda joint: self.critic.frozen(step, joint) / self.alpha, self.exists)
        self.actor_optimizer.minimize(sampler_loss, self.lr)

        soft_update(self.target_critic, self.critic, self.tau)
        return {"loss/critic": critic_loss, "loss/sampler": sampler_loss}
