"""A regularised opponent model with a maximum-entropy objective (Tian et al. 2019).

An agent sees o and plays a, and the others play b. It learns a prior P(b | o), a model ρ(b | o), an actor π(a | o, b)
and a critic Q(o, a, b). Each Gaussian's loss adds a `penalty`, ½ (μ² + log² σ). A `frozen` network has its current
weights, and passes a gradient only to its inputs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.off_policy import NEAR_ZERO, ONE_SHOT, OffPolicy
from lightning_marl.algorithms.parts.critic import Critic, CriticOptimizer, frozen_copy, soft_update
from lightning_marl.algorithms.parts.optimisation import Optimizer
from lightning_marl.algorithms.parts.transitions import Transitions
from lightning_marl.envs.actions import Box
from lightning_marl.envs.game import Game
from lightning_marl.functional.soft import PENALTY_COEF, SquashedGaussian, unsquash
from lightning_marl.functional.streams import Stream, normal
from lightning_marl.functional.targets import td_target
from lightning_marl.networks.steps import Step
from lightning_marl.options import LearningRate, NonNegative, Temperature, validated


class Imagined(NamedTuple):
    """The others' action as the model draws it and the actor's answer, both before their tanh."""

    model: SquashedGaussian
    raw_others: Tensor
    policy: SquashedGaussian
    raw_own: Tensor


class ROMMEO(OffPolicy):
    """An agent imagines the others' action, then answers it.

    Its model of them leans towards what would pay, and is held near a prior that is fitted to their recent play.

    Args:
        model_lr: the opponent models' learning rate; by default `lr`. A low one lets the actor learn first.
        prior_coef: the weight of the penalty on the prior's outputs, which keeps the prior broad.
        lr: the learning rate of every network but the critics.
        critic_lr: the critics' learning rate.
        alpha: the temperature, in units of the scaled reward.
    """

    action_kinds = (Box,)
    glorot = masks_absent_agents = reads_recent = True
    schedulable = ("lr", "critic_lr", "alpha", "curiosity_coef")

    @validated
    def __init__(
        self,
        game: Game,
        *,
        model_lr: LearningRate | None = None,
        prior_coef: NonNegative = 1.0,
        lr: LearningRate = 0.003,
        critic_lr: LearningRate = 0.003,
        alpha: Temperature = 0.05,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        self.lr, self.critic_lr, self.alpha = self.per_seat(lr), self.per_seat(critic_lr), self.per_seat(alpha)
        self.require_others()
        self.model_lr = None if model_lr is None else self.per_seat(model_lr)
        own, others, seats = self.own_size, self.others_size, len(self.seats)
        self.prior_coef, self.noise_size = self.per_seat(prior_coef), own + others
        self.prior = self.networks.policy("prior", 2 * others, seats, last_bound=NEAR_ZERO)
        self.opponent_model = self.networks.policy("opponent_model", 2 * others, seats, last_bound=NEAR_ZERO)
        self.actor = self.networks.policy("actor", 2 * own, seats, extra=others, last_bound=NEAR_ZERO)
        self.prior_optimizer = Optimizer(self.prior, clip=self.grad_clip)
        self.model_optimizer = Optimizer(self.opponent_model, clip=self.grad_clip)
        self.actor_optimizer = Optimizer(self.actor, clip=self.grad_clip)
        self.critic = self.q_critic()
        self.target_critic = None if self.one_shot else frozen_copy(self.critic)
        self.critic_optimizer = CriticOptimizer(self.critic, self.grad_clip)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.one_shot:
            unused |= dict.fromkeys(("gamma", "tau"), ONE_SHOT)
        return unused

    def act(self, step: Step, noise: Tensor) -> Tensor:
        return self.imagine(step, noise, self.opponent_model, self.actor).raw_own.tanh()

    def imagine(
        self, step: Step, noise: Tensor, model: Callable[..., Tensor], actor: Callable[..., Tensor]
    ) -> Imagined:
        """Reparameterised samples b ~ ρ(b | o) and a ~ π(a | o, b)."""
        for_others, for_own = normal(noise).split_with_sizes([self.others_size, self.own_size], -1)
        rho = SquashedGaussian(model(step), self.others_exist)
        others = rho.sample(for_others)
        policy = SquashedGaussian(actor(step, others.tanh()), self.own_exists)
        return Imagined(rho, others, policy, policy.sample(for_own))

    def soft_q(self, critic: Critic, step: Step, drawn: Imagined) -> Tensor:
        """Q(o, a, b) − α log π(a | o, b)."""
        q = critic.frozen(step, drawn.raw_own.tanh(), drawn.raw_others.tanh())
        return q - self.alpha * drawn.policy.log_density(drawn.raw_own)

    def divergence(self, step: Step, drawn: Imagined) -> Tensor:
        """log ρ(b | o) − log P(b | o), one sample of KL(ρ ‖ P). Its weight is 1, whatever the temperature."""
        prior = SquashedGaussian(self.prior.frozen(step), self.others_exist)
        return drawn.model.log_density(drawn.raw_others) - prior.log_density(drawn.raw_others)

    def learn(self, batch: Transitions, stream: Stream, update: int) -> Metrics:
        step, next_step, y = batch.now, batch.next, batch.reward
        model, actor = self.opponent_model, self.actor

        # The critic learns y = r + γ (Q̄ − α log π − log ρ + log P), at the next observation.
        if self.target_critic is not None:
            with torch.no_grad():
                drawn = self.imagine(next_step, next_step.uniform(stream, self.noise_size), model, actor)
                next_value = self.soft_q(self.target_critic, next_step, drawn) - self.divergence(next_step, drawn)
                y = td_target(batch.reward, next_value, batch.terminated, batch.discount(self.gamma))
        self.critic.rescale(y, batch)  # PopArt, which leaves Q as it is
        critic_loss = self.critic.loss(self.critic(step, step.action, step.others), y, batch)  # the mean of (Q − y)²
        self.critic_optimizer.minimize(critic_loss, self.critic_lr)

        # The prior maximises the likelihood of the others' recent actions.
        recent = batch.latest
        prior = SquashedGaussian(self.prior(recent), self.others_exist)
        log_likelihood = recent.without_absent(prior.log_densities(unsquash(recent.others))).sum(-1)
        prior_loss = recent.mean(self.prior_coef * prior.penalty() - log_likelihood)
        self.prior_optimizer.minimize(prior_loss, self.lr)

        # The model maximises Q − α log π − KL(ρ ‖ P).
        drawn = self.imagine(step, step.uniform(stream, self.noise_size), model, actor.frozen)
        model_objective = self.soft_q(self.critic, step, drawn) - self.divergence(step, drawn)
        model_loss = batch.mean(PENALTY_COEF * drawn.model.penalty() - model_objective)
        self.model_optimizer.minimize(model_loss, self.lr if self.model_lr is None else self.model_lr)

        # The actor maximises Q − α log π, against a draw from the model.
        drawn = self.imagine(step, step.uniform(stream, self.noise_size), model.frozen, actor)
        actor_loss = batch.mean(PENALTY_COEF * drawn.policy.penalty() - self.soft_q(self.critic, step, drawn))
        self.actor_optimizer.minimize(actor_loss, self.lr)

        soft_update(self.target_critic, self.critic, self.tau)  # Q̄ ← τ Q + (1 − τ) Q̄
        losses = {"critic": critic_loss, "prior": prior_loss, "opponent_model": model_loss, "actor": actor_loss}
        return {f"loss/{name}": loss for name, loss in losses.items()}
