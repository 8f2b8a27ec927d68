"""Probabilistic recursive reasoning (Wen et al. 2019), and its levels and mixtures (Wen et al. 2020).

An agent sees o and plays a, and the others play b. It learns a critic Q(o, a, b), a sampler ρ(o, a) of the others'
reply, and an actor π(o, b). A second critic Qᵒ(o, a, b) values the other agents' mean reward.
A `frozen` network has its current weights, and passes a gradient only to its inputs.
"""

from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.off_policy import ONE_SHOT, OffPolicy
from lightning_marl.algorithms.parts.critic import Critic, CriticOptimizer, frozen_copy, soft_update
from lightning_marl.algorithms.parts.optimisation import Optimizer
from lightning_marl.algorithms.parts.policy_metrics import fixed_inputs, mean_actions
from lightning_marl.algorithms.parts.stein import SVGD, Particles, ValueParticles
from lightning_marl.algorithms.parts.transitions import Transitions
from lightning_marl.envs.actions import Box
from lightning_marl.envs.game import Game
from lightning_marl.functional.soft import poisson_weights, soft_maximum, soft_value
from lightning_marl.functional.stein import Space
from lightning_marl.functional.streams import Stream, normal
from lightning_marl.functional.targets import td_target
from lightning_marl.networks.network import Network
from lightning_marl.networks.steps import Step
from lightning_marl.options import Count, Fraction, LearningRate, NonNegative, Positive, Temperature, validated
from lightning_marl.policies.exploration import OrnsteinUhlenbeck
from lightning_marl.policies.policy import Policy

USUAL_SEARCH = 8


class GR2(OffPolicy):
    """An actor that answers a model of how the others would answer it, `k` levels deep.

    The model never sees what the others did. It learns the replies that would be best for them, and so the agent reads
    their rewards. As published, `opponent_objective` is `own` and `reply_value` is `soft`.

    Args:
        k: the depth of the chain of replies, which starts from a uniform action. 0 is PR2, which has no chain.
        mixture: play the mean of the chains of depth 1 to k, with Poisson weights.
        mu: the mean of that Poisson distribution.
        opponent_objective: the model's replies serve the `others`, by their mean reward, or its `own` agent.
        reply_value: an action is worth the `mean` of its values against the model's replies, or their `soft` maximum.
        search_actions: the actor jumps towards the best of so many uniform actions, where a helpful partner would make
            that better than its own. `auto` is 8 for `k` 0 while all get the same reward and bonus, or else 0.
        logit_coef: the weight of the penalty on the actor's squared raw outputs, which keeps its tanh from sticking.
        aux: also ask each of an agent's levels to beat the one two below it, against the same reply.
        rho_input: in the actor's loss, the model answers the actor's action (`policy`) or the stored one.
        noise: the scale of the Ornstein-Uhlenbeck exploration noise.
        ou_theta: the fraction by which that noise decays in each step.
        ou_sigma: the deviation of its steps.
        ou_reset: clear it between episodes.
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
    schedulable = ("lr", "critic_lr", "alpha", "noise", "curiosity_coef")

    @validated
    def __init__(
        self,
        game: Game,
        *,
        k: Annotated[int, Field(ge=0, le=32)] = 2,
        mixture: bool = False,
        mu: Positive = 1.5,
        opponent_objective: Literal["others", "own"] = "others",
        reply_value: Literal["mean", "soft"] = "mean",
        search_actions: Annotated[int, Field(ge=0, le=1024)] | Literal["auto"] = "auto",
        logit_coef: NonNegative = 0.001,
        aux: bool = True,
        rho_input: Literal["policy", "replay"] = "policy",
        noise: NonNegative = 0.3,
        ou_theta: Fraction = 0.15,
        ou_sigma: NonNegative = 0.3,
        ou_reset: bool = False,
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
        self.require_others()
        self.k, self.mixture, self.aux, self.rho_input = k, mixture and k >= 2, aux and k >= 2, rho_input
        self.reply_value, self._always_searches = reply_value, search_actions != "auto"
        self.search_actions = (0 if k else USUAL_SEARCH) if search_actions == "auto" else search_actions
        self.logit_coef = self.per_seat(logit_coef)
        self.noise, self.process = self.per_seat(noise), OrnsteinUhlenbeck(ou_theta, ou_sigma, ou_reset)
        # Each chain's weight, by its depth. A chain takes noise for its first action, and for each reply of the model.
        self._chains = dict(enumerate(poisson_weights(k, mu), 1)) if self.mixture else {k: 1.0}
        own, others, seats = self.own_size, self.others_size, len(self.seats)
        self._chain_noise_sizes = [others * (1 + depth // 2) if depth else 0 for depth in self._chains]
        self.noise_size = sum(self._chain_noise_sizes)

        self.actor = self.networks.policy("actor", own, seats, extra=others if k else 0)
        self.opponent_model = self.networks.policy("opponent_model", others, seats, extra=own + others)
        self.actor_optimizer = Optimizer(self.actor, clip=self.grad_clip)
        self.model_optimizer = Optimizer(self.opponent_model, clip=self.grad_clip)
        self.target_actor = None if self.one_shot else frozen_copy(self.actor)
        self.critic = self.q_critic()
        self.target_critic = None if self.one_shot else frozen_copy(self.critic)
        self.critic_optimizer = CriticOptimizer(self.critic, self.grad_clip)
        self.others_critic = self.target_others_critic = None
        if opponent_objective == "others":
            self.others_critic = self.q_critic("others_critic")
            self.target_others_critic = None if self.one_shot else frozen_copy(self.others_critic)
            self.others_optimizer = CriticOptimizer(self.others_critic, self.grad_clip)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.one_shot:
            unused |= dict.fromkeys(("gamma", "tau"), ONE_SHOT)
        if not self.mixture:
            unused["mu"] = "mixture is off"
        if self.k < 2:
            unused |= dict.fromkeys(("mixture", "mu", "aux"), "k is below 2")
        return unused

    def exploring_policy(self) -> Policy:
        return self.box_policy(False, (self.process, self.noise))

    def act(self, step: Step, noise: Tensor) -> Tensor:
        return self.decide(self.actor, step, noise)[0]

    def target_action(self, next_step: Step, stream: Stream) -> Tensor:
        return self.decide(self.target_actor or self.actor, next_step, next_step.uniform(stream, self.noise_size))[0]

    def reply(self, step: Step, action: Tensor, noise: Tensor) -> Tensor:
        """ρ(o, a) before its tanh."""
        return self.opponent_model.forward(step, action, normal(noise)) * self.others_exist

    def chain(self, actor: Network, step: Step, depth: int, noise: Tensor) -> list[Tensor]:
        """The actions of levels 0 to `depth`. Level 0 is uniform, and then π and ρ take turns, so that π comes last."""
        if depth == 0:
            return [actor(step).tanh() * self.own_exists]
        start, *for_replies = noise.split(self.others_size, -1)
        exists = self.others_exist if depth % 2 else self.own_exists
        levels = [(2 * start[..., : exists.shape[-1]] - 1) * exists]
        for above in reversed(range(depth)):
            if above % 2:
                with torch.no_grad():
                    levels.append(self.reply(step, levels[-1], for_replies.pop()).tanh())
            else:
                levels.append(actor(step, levels[-1]).tanh() * self.own_exists)
        return levels

    def decide(self, actor: Network, step: Step, noise: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The action, which is the Poisson mixture of the chains' ends; and the levels of the deepest chain."""
        parts = noise.split_with_sizes(self._chain_noise_sizes, -1)
        chains = [self.chain(actor, step, depth, part) for depth, part in zip(self._chains, parts, strict=True)]
        ends = [weight * chain[-1] for weight, chain in zip(self._chains.values(), chains, strict=True)]
        return sum(ends[1:], ends[0]), chains[-1]

    def learn(self, batch: Transitions, stream: Stream, update: int) -> Metrics:
        step, q, count = batch.now, self.critic.frozen, self.value_particles
        num_others = self.game.num_agents - 1

        # The critic learns y = r + γ V′, and the second critic does so for the others' mean reward.
        y = self.target(batch, batch.reward, self.target_critic, self.reply_value == "soft", stream)
        self.critic.rescale(y, batch)  # PopArt, which leaves Q as it is
        metrics = {"loss/critic": self.critic.loss(self.critic(step, step.action, step.others), y, batch)}  # (Q − y)²
        self.critic_optimizer.minimize(metrics["loss/critic"], self.critic_lr)
        judge, judge_alpha = self.critic, self.alpha
        if self.others_critic is not None:
            judge, judge_alpha = self.others_critic, self.alpha / num_others
            reward = (batch.rewards.sum(1, keepdim=True) - batch.reward) / num_others
            y = self.target(batch, reward, self.target_others_critic, False, stream)
            judge.rescale(y, batch)
            metrics["loss/others_critic"] = judge.loss(judge(step, step.action, step.others), y, batch)
            self.others_optimizer.minimize(metrics["loss/others_critic"], self.critic_lr)

        # SVGD moves the model towards ρ(b | o, a) ∝ exp((n − 1) Qᵒ / α); as published, towards exp(Q / α).
        # The paper's term −Q(o, a) is constant in b. `svgd.loss` applies the tanh and its Jacobian.
        step = self.svgd.thinned(step, update)
        particles = self.reply(step, step.action, step.uniform(stream, self.others_size, self.svgd.particles))
        loss = self.svgd.loss(
            step, particles, lambda b: judge.frozen(step, step.action, b) / judge_alpha, self.others_exist
        )
        self.model_optimizer.minimize(loss, self.lr)
        metrics["loss/opponent_model"] = loss

        # The actor maximises the mean of Q(o, a, b) over the model's replies b; as published, α log mean exp(Q / α).
        action, levels = self.decide(self.actor, step, step.uniform(stream, self.noise_size))
        with torch.no_grad():
            answered = action if self.rho_input == "policy" else step.action
            replies = self.reply(step, answered, step.uniform(stream, self.others_size, count)).tanh()
        values = q(step, action, replies).unflatten(2, (-1, count))
        loss = -values.mean(-1) if self.reply_value == "mean" else -soft_maximum(values, self.alpha)
        if self.search_actions:  # The search replaces that loss, whatever `reply_value` is.
            loss = torch.where(self.searches(batch), self.search_loss(step, action, values, stream), loss)
        outputs = self.actor(step, *levels[-2:-1])  # It answers the last reply, if there is a chain.
        penalty = (outputs.square() * self.own_exists).sum(-1) / self.own_exists.sum(-1)
        losses = {"loss/actor": step.mean(loss + self.logit_coef * penalty)}
        if self.aux:
            # Each level should beat the one two below it. That one is detached, or it would be paid for getting worse.
            regrets = [
                q(step, levels[level - 2], levels[level - 1]).detach() - q(step, levels[level], levels[level - 1])
                for level in range(self.k, 1, -2)
            ]
            losses["loss/aux"] = step.mean(torch.stack(regrets).sum(0))
        self.actor_optimizer.minimize(torch.stack(list(losses.values())).sum(0), self.lr)

        soft_update(self.target_actor, self.actor, self.tau)  # θ̄ ← τ θ + (1 − τ) θ̄
        soft_update(self.target_critic, self.critic, self.tau)
        if self.others_critic is not None:
            soft_update(self.target_others_critic, self.others_critic, self.tau)
        return metrics | losses

    @torch.no_grad()
    def target(self, batch: Transitions, reward: Tensor, critic: Critic | None, soft: bool, stream: Stream) -> Tensor:
        """r + γ V′, by a target critic Q̄. A one-shot game has none."""
        if critic is None:
            return reward
        step = batch.next
        action = self.target_action(step, stream)
        if soft:  # V′ = α log ∫ exp(Q̄(o′, a′, b) / α) db, from uniform points b
            next_q = critic(step, action, self.uniform_replies(step, stream)).unflatten(2, (-1, self.value_particles))
            next_value = soft_value(next_q, self.alpha, self.others_exist.sum(-1))
        else:  # V′ = Q̄(o′, a′, b), at one reply of the model
            next_value = critic(step, action, self.reply(step, action, step.uniform(stream, self.others_size)).tanh())
        return td_target(reward, next_value, batch.terminated, batch.discount(self.gamma))

    def uniform_replies(self, step: Step, stream: Stream) -> Tensor:
        return (2 * step.uniform(stream, self.others_size, self.value_particles) - 1) * self.others_exist

    def searches(self, batch: Transitions) -> Tensor:
        """Hoping for a helpful partner is sound only where the agents are paid, and paid alike. `[seed, 1, 1]`."""
        rewards = batch.rewards
        gap, size = (batch.overall_mean(x.abs().amax(1, keepdim=True)) for x in (rewards - rewards[:, :1], rewards))
        return ((gap == 0) & (size > 0)) | self._always_searches

    def search_loss(self, step: Step, action: Tensor, values: Tensor, stream: Stream) -> Tensor:
        """‖a − c‖² where the best uniform action c beats a, and else the soft maximum over all replies, negated."""
        tries, count = self.search_actions, self.value_particles
        replies = self.uniform_replies(step, stream)
        own_values = self.critic.frozen(step, action, replies).unflatten(2, (-1, count))
        with torch.no_grad():
            candidates = (2 * step.uniform(stream, self.own_size, tries) - 1) * self.own_exists
            same_replies = replies.unflatten(2, (-1, 1, count)).expand(-1, -1, -1, tries, -1, -1).flatten(2, 4)
            tried = soft_maximum(self.critic(step, candidates, same_replies).unflatten(2, (-1, count)), self.alpha)
            best_value, best = tried.unflatten(2, (-1, tries)).max(-1)
            best_action = candidates.unflatten(2, (-1, tries)).take_along_dim(best[..., None, None], 3)[:, :, :, 0]
        climb = -soft_maximum(torch.cat([values, own_values], -1), self.alpha)
        jump = (action - best_action).square().sum(-1)
        return torch.where(best_value > soft_maximum(own_values, self.alpha), jump, climb)

    @torch.no_grad()
    def policy_metrics(self) -> Metrics:
        """Adds each level's mean action: the agent's own, or the mean over the others of what it expects of them."""
        metrics, game = super().policy_metrics(), self.game
        if self.k == 0:
            return metrics
        _, levels = self.decide(self.actor, *fixed_inputs(self, self.noise_size))
        for row, seat in enumerate(self.seats):
            for level, action in enumerate(levels):
                others = (self.k - level) % 2 == 1
                owners = [(seat + k) % game.num_agents for k in range(1, game.num_agents)] if others else [seat]
                name = f"policy/{game.agents[seat]}/level_{level}/{'others' if others else 'self'}"
                metrics |= mean_actions(name, game, owners, action[:, row])
        return metrics
