"""Soft Q-learning on a team's joint action, with five ways to wire its sampler."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from tensordict import TensorDictBase
from torch import Tensor, nn

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.off_policy import ONE_SHOT, OffPolicy
from lightning_marl.algorithms.parts.critic import Critic, CriticOptimizer, frozen_copy, soft_update
from lightning_marl.algorithms.parts.likeness import rewards_cancel
from lightning_marl.algorithms.parts.optimisation import Optimizer
from lightning_marl.algorithms.parts.stein import SVGD, Particles, ValueParticles
from lightning_marl.algorithms.parts.transitions import Transitions
from lightning_marl.envs.actions import Box
from lightning_marl.envs.game import Game
from lightning_marl.errors import ConfigError, OptionError
from lightning_marl.functional.seats import side_by_side
from lightning_marl.functional.soft import soft_value
from lightning_marl.functional.stein import Space
from lightning_marl.functional.streams import Stream, normal
from lightning_marl.functional.targets import td_target
from lightning_marl.networks.steps import Step
from lightning_marl.options import Count, Fraction, LayerSize, LearningRate, Temperature, validated
from lightning_marl.policies.policy import Policy

Wiring = Literal["jsql", "gpf", "agpf", "ccf", "accf"]
UNEQUAL_REWARDS = "The agents' rewards differ, and a team method learns from their mean."


class SteinTeam(OffPolicy):
    """One critic of the team's mean reward, and one kernel on the joint action. The team acts on one joint sample.

    Args:
        wiring: `jsql` is one central sampler. In the others each agent has a network, which reads its
            predecessors' observations and proposals (`gpf`), their observations and noise (`agpf`), or everyone's
            last proposal, starting from an opening (`ccf`) or from noise (`accf`).
        rounds: the rounds of proposals in `ccf` and `accf`. With 0, `ccf` samples each agent independently.
        noise_dim: the size of the noise that all agents of `gpf` share.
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
    glorot = True
    schedulable = ("lr", "critic_lr", "alpha", "curiosity_coef")

    @validated
    def __init__(
        self,
        game: Game,
        *,
        wiring: Wiring = "jsql",
        rounds: Annotated[int, Field(ge=0, le=32)] = 1,
        noise_dim: LayerSize = 1,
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
        if wiring == "accf" and not rounds:
            raise OptionError("rounds", "must be at least 1 for 'accf', whose opening is only noise.")
        self.wiring, self.rounds = wiring, rounds

        members, own = len(self.seats), self.own_size
        joint, self.noise_size = members * own, noise_dim if wiring == "gpf" else own
        self.exists: Tensor = nn.Buffer(side_by_side(self.own_exists[None])[0], persistent=False)
        if wiring == "jsql":
            self.actor = self.networks.policy("actor", joint, 1, views=members, view=_team, extra=joint)
        elif wiring in ("gpf", "agpf"):
            extra = joint + noise_dim if wiring == "gpf" else joint
            self.actor = self.networks.policy("actor", own, members, views=members, view=_predecessors, extra=extra)
        else:
            self.actor = self.networks.policy("actor", own, members, extra=joint if rounds else own)
        self.opening = self.networks.policy("opening", own, members, extra=own) if wiring == "ccf" and rounds else None
        self.actor_optimizer = Optimizer(*self.networks.policies, clip=self.grad_clip)
        layout: dict[str, Any] = {"views": game.num_agents, "view": _everyone, "extra": joint}
        self.critic = Critic(self.networks.critic(1, follows_memory=True, context=self.central_context(), **layout))
        self.target_critic = None if self.one_shot else frozen_copy(self.critic)
        self.critic_optimizer = CriticOptimizer(self.critic, self.grad_clip)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.one_shot:
            unused |= dict.fromkeys(("gamma", "tau", "value_particles"), ONE_SHOT)
        if self.wiring not in ("ccf", "accf"):
            unused["rounds"] = "wiring is neither 'ccf' nor 'accf'"
        if self.wiring != "gpf":
            unused["noise_dim"] = "wiring is not 'gpf'"
        return unused

    def check_game(self, batch: TensorDictBase | None = None) -> None:
        if rewards_cancel(self.game, self.seats, batch):
            raise ConfigError(
                "a team method learns from the agents' mean reward, which never changes in a zero-sum game. "
                "Use masql or masac, in which each agent learns from its own."
            )

    def remarks(self, metrics: Mapping[str, NDArray[Any]]) -> list[str]:
        names = [f"train/reward_per_step/{self.game.agents[seat]}" for seat in self.seats]
        rewards = [metrics[name] for name in names if name in metrics]
        if rewards and not np.allclose(rewards, rewards[0], atol=1e-6, equal_nan=True):
            return [UNEQUAL_REWARDS]
        return []

    def policy(self, greedy: bool | None = None) -> Policy:
        policy = super().policy(greedy)
        policy.needs_all_agents = True
        return policy

    def act(self, step: Step, noise: Tensor) -> Tensor:
        return self.sample(step, noise).tanh()

    def sample(self, step: Step, noise: Tensor) -> Tensor:
        """Each seat's action before its tanh. Gradients flow through every proposal."""
        xi, members = normal(noise), len(self.seats)
        if self.wiring == "jsql":
            u: Tensor = self.actor(step, side_by_side(xi))[:, 0].unflatten(-1, (members, -1)).transpose(1, 2)
        elif self.wiring == "agpf":
            u = self.actor(step, _nested(xi))
        elif self.wiring == "gpf":  # A proposal waits for those before it, so each pass settles one more.
            u = xi.new_zeros(*xi.shape[:3], self.own_size)
            for _ in range(members):
                u = self.actor(step, _nested(u * self.own_exists, -1), xi[:, :1].expand_as(xi))
        else:
            u = xi if self.wiring == "accf" else (self.opening or self.actor)(step, xi)
            for _ in range(self.rounds):
                u = self.actor(step, side_by_side(u * self.own_exists).expand(-1, members, -1, -1))
        return u * self.own_exists

    def learn(self, batch: Transitions, stream: Stream, update: int) -> Metrics:
        batch = replace(batch, weights=None)  # Every member acts at every step.
        step, next_step, y = batch.now, batch.next, batch.reward.mean(1, keepdim=True)
        if self.target_critic is not None:
            with torch.no_grad():  # y = r + γ α log ∫ exp(Q̄(s′, a) / α) da, from uniform joint actions
                points = side_by_side(2 * next_step.uniform(stream, self.own_size, self.value_particles) - 1)
                next_q = self.target_critic(next_step, points * self.exists).unflatten(2, (-1, self.value_particles))
                next_value = soft_value(next_q, self.alpha, self.exists.sum(-1))
                y = td_target(y, next_value, batch.terminated.all(1, keepdim=True), self.gamma)
        self.critic.rescale(y, batch)
        critic_loss = self.critic.loss(self.critic(step, side_by_side(step.action)), y, batch)
        self.critic_optimizer.minimize(critic_loss, self.critic_lr)

        step = self.svgd.thinned(step, update)  # The sampler moves towards the density ∝ exp(Q / α).
        u = side_by_side(self.sample(step, step.uniform(stream, self.noise_size, self.svgd.particles)))
        sampler_loss = self.svgd.loss(step, u, lambda joint: self.critic.frozen(step, joint) / self.alpha, self.exists)
        self.actor_optimizer.minimize(sampler_loss, self.lr)

        soft_update(self.target_critic, self.critic, self.tau)
        return {"loss/critic": critic_loss[:, 0], "loss/sampler": sampler_loss[:, 0]}


def _nested(x: Tensor, diagonal: int = 0) -> Tensor:
    """For each seat, its predecessors' values and its own side by side, then zeros. `diagonal` −1 omits its own."""
    heard = x.new_ones(x.shape[1], x.shape[1]).tril(diagonal)
    return (x.transpose(1, 2)[:, None] * heard[:, None, :, None]).flatten(3)


def _everyone(step: Step) -> Tensor:
    return step.with_state(side_by_side(step.observations))


def _team(step: Step) -> Tensor:
    return side_by_side(step.observation)


def _predecessors(step: Step) -> Tensor:
    return _nested(step.observation)
