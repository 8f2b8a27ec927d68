"""Probabilistic recursive reasoning (Wen et al. 2019), and its levels and mixtures (Wen et al. 2020)."""

from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.parts.optimisation import adam, target_of
from lightning_marl.algorithms.parts.policy_metrics import fixed_inputs, mean_actions
from lightning_marl.algorithms.parts.soft import Noise
from lightning_marl.algorithms.parts.stein import SteinLearner, per_row, repeated
from lightning_marl.data.replay_buffer import Transitions
from lightning_marl.envs.game import Game
from lightning_marl.errors import OptionError
from lightning_marl.functional.soft import poisson_weights, soft_maximum
from lightning_marl.functional.streams import normal
from lightning_marl.networks.network import Network
from lightning_marl.options import Fraction, NonNegative, Positive, validated
from lightning_marl.policies.exploration import OrnsteinUhlenbeck
from lightning_marl.policies.policy import Policy


class GR2(SteinLearner):
    """An actor that answers a model of how the others would answer it, `k` levels deep.

    The model never sees what the others did. It learns the replies that would be best for its own agent.

    Args:
        k: the depth of the chain of replies, which starts from a uniform action. 0 is PR2, which has no chain.
        mixture: play the mean of the chains of depth 1 to k, with Poisson weights.
        mu: the mean of that Poisson distribution.
        aux: also ask each of an agent's levels to beat the one two below it, against the same reply.
        rho_input: in the actor's loss, the model answers the actor's action (`policy`) or the stored one.
        noise: the scale of the Ornstein-Uhlenbeck exploration noise.
        ou_theta: the fraction by which that noise decays in each step.
        ou_sigma: the deviation of its steps.
        ou_reset: clear it between episodes.
    """

    schedulable = ("lr", "critic_lr", "alpha", "noise", "curiosity_coef")

    @validated
    def __init__(
        self,
        game: Game,
        *,
        k: Annotated[int, Field(ge=0, le=32)] = 2,
        mixture: bool = False,
        mu: Positive = 1.5,
        aux: bool = True,
        rho_input: Literal["policy", "replay"] = "policy",
        noise: NonNegative = 0.3,
        ou_theta: Fraction = 0.15,
        ou_sigma: NonNegative = 0.3,
        ou_reset: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        self.require_others()
        self.k, self.mixture, self.aux, self.rho_input = k, mixture and k >= 2, aux, rho_input
        self.noise, self.ou_theta, self.ou_sigma, self.ou_reset = noise, ou_theta, ou_sigma, ou_reset
        # Each chain's weight, by its depth.
        self._chains = {k: 1.0}
        if self.mixture:
            self._chains = dict(enumerate(poisson_weights(k, mu), 1))

        own, others = self.own_size, self.others_size
        self.actor = self.network("actor", self.features + (others if k else 0), own)
        self.opponent_model = self.network("opponent_model", self.features + own + others, others)
        self.actor_optimizer = adam(self.actor.parameters())
        self.model_optimizer = adam(self.opponent_model.parameters())
        self.target_actor = target_of(self.actor) if self.bootstraps else None
        self.add_critic(self.features + own + others)
        # A chain needs noise for its starting action, and for each of the model's replies.
        self._chain_noise_sizes = [others * (1 + depth // 2) if depth else 0 for depth in self._chains]
        self._action_noise_size = sum(self._chain_noise_sizes)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if not self.mixture:
            unused["mu"] = "mixture is off"
        if self.k < 2:
            unused |= dict.fromkeys(("mixture", "mu", "aux"), "k is below 2")
        return unused

    def noise_parts(self) -> dict[str, int]:
        return {
            "next_action": self.for_bootstrap(self._action_noise_size),
            "bootstrap": self.for_bootstrap(self.value_particles * self.others_size),
            "model": self.thinned_size(self.particles * self.others_size),
            "action": self.thinned_size(self._action_noise_size),
            "replies": self.thinned_size(self.value_particles * self.others_size),
        }

    def policy(self, greedy: bool | None = None) -> Policy:
        if greedy is False and self.k == 0:
            raise OptionError("greedy", "cannot be false: a deterministic policy has nothing to sample.")
        return self.sampling(self._action, self._action_noise_size, greedy or self.k == 0)

    def exploring_policy(self) -> Policy:
        exploration = OrnsteinUhlenbeck(self.ou_theta, self.ou_sigma, self.noise, self.ou_reset)
        return self.sampling(self._action, self._action_noise_size, False, exploration)

    def reply(self, observation: Tensor, action: Tensor, noise: Tensor) -> Tensor:
        """The model's answer to an action, before its tanh."""
        return self.run(self.opponent_model, observation, action, normal(noise)) * self.others_exist

    def chain(self, actor: Network, observation: Tensor, depth: int, noise: Tensor) -> list[Tensor]:
        """The actions of levels 0 to `depth`. The last is the agent's, and it takes turns with the others."""
        if depth == 0:
            return [self.run(actor, observation).tanh() * self.own_exists]
        start, *for_replies = noise.split(self.others_size, -1)
        exists = self.others_exist if depth % 2 else self.own_exists
        levels = [(2 * start[..., : exists.shape[-1]] - 1) * exists]
        for above in reversed(range(depth)):
            if above % 2:
                with torch.no_grad():
                    levels.append(self.reply(observation, levels[-1], for_replies.pop()).tanh())
            else:
                levels.append(self.run(actor, observation, levels[-1]).tanh() * self.own_exists)
        return levels

    def decide(self, actor: Network, observation: Tensor, noise: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The action, and the levels of the deepest chain."""
        parts = noise[..., : self._action_noise_size].split_with_sizes(self._chain_noise_sizes, -1)
        chains = [self.chain(actor, observation, depth, part) for depth, part in zip(self._chains, parts, strict=True)]
        ends = [weight * chain[-1] for weight, chain in zip(self._chains.values(), chains, strict=True)]
        return sum(ends[1:], ends[0]), chains[-1]

    def learn(self, steps: Transitions, noise: Tensor, round_number: int) -> Metrics:
        parts = self.split(noise)
        observation, played = self.own(self.normalised(steps.observation)), self.own(steps.action)
        inputs = observation, played, self.others(steps.action)
        metrics = self.fit_critic(steps, inputs, lambda: self.next_value(steps, parts))

        observation, played = self.thinned(observation), self.thinned(played)
        metrics["loss/opponent_model"] = self.model_loss(observation, played, parts["model"])
        self.descend(self.model_optimizer, metrics["loss/opponent_model"], self.lr)

        losses = self.actor_losses(observation, played, parts)
        self.descend(self.actor_optimizer, torch.stack(list(losses.values())).sum(0), self.lr)
        self.update_targets()
        return metrics | losses

    @torch.no_grad()
    def target_action(self, steps: Transitions, noise: Tensor) -> Tensor:
        following = self.own(self.normalised(steps.next_observation, by_target=True))
        return self.decide(self.target_actor or self.actor, following, self.own(noise))[0]

    def next_value(self, steps: Transitions, noise: Noise) -> Tensor:
        following = self.own(self.normalised(steps.next_observation, by_target=True))
        action, _ = self.decide(self.target_actor or self.actor, following, noise["next_action"])
        points = per_row(noise["bootstrap"], self.value_particles, self.others_size)
        return self.soft_next_value(points, self.others_exist, following, action)

    def model_loss(self, observation: Tensor, played: Tensor, noise: Tensor) -> Tensor:
        noise = self.thinned_noise(noise, self.particles, self.others_size)
        u = self.reply(repeated(observation, self.particles), repeated(played, self.particles), noise)
        return self.sampler_loss(u, self.others_exist, observation, played)

    def actor_losses(self, observation: Tensor, played: Tensor, noise: Noise) -> Metrics:
        count = self.value_particles
        action_noise = self.thinned_noise(noise["action"], 1, self._action_noise_size)
        action, levels = self.decide(self.actor, observation, action_noise)
        observations, tried, stored = (repeated(x, count) for x in (observation, action, played))
        with torch.no_grad():
            reply_noise = self.thinned_noise(noise["replies"], count, self.others_size)
            replies = self.reply(observations, tried if self.rho_input == "policy" else stored, reply_noise).tanh()
        values = self.value(observations, tried, replies).unflatten(2, (-1, count))
        losses = {"loss/actor": -soft_maximum(values, self.alpha).mean(-1)}
        if self.aux and self.k >= 2:
            # The lower level is detached, or else it would be rewarded for getting worse.
            regrets = [
                self.value(observation, levels[level - 2], levels[level - 1]).detach()
                - self.value(observation, levels[level], levels[level - 1])
                for level in range(self.k, 1, -2)
            ]
            losses["loss/aux"] = torch.stack(regrets).sum(0).mean(-1)
        return losses

    @torch.no_grad()
    def policy_metrics(self) -> Metrics:
        """Adds each level's mean action: the agent's own, or the mean over the others of what it expects of them."""
        metrics, game = super().policy_metrics(), self.game
        if self.k == 0:
            return metrics
        observation, noise = fixed_inputs(game, self.seeds, self._action_noise_size)
        _, levels = self.decide(self.actor, self.own(self.normalised(observation)), self.own(noise))
        for row, seat in enumerate(self.seats):
            for level, action in enumerate(levels):
                others = (self.k - level) % 2 == 1
                owners = [other for other in range(game.num_agents) if other != seat] if others else [seat]
                name = f"policy/{game.agents[seat]}/level_{level}/{'others' if others else 'self'}"
                metrics |= mean_actions(name, game, owners, action[:, row])
        return metrics

    def _action(self, observation: Tensor, noise: Tensor) -> Tensor:
        return self.decide(self.actor, observation, noise)[0]
