"""MADDPG (Lowe et al. 2017). Its options also give DDPG, MADPG and MATD3 (Ackermann et al. 2019)."""

from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.off_policy import OffPolicy
from lightning_marl.algorithms.parts.optimisation import adam, target_of
from lightning_marl.data.replay_buffer import Transitions
from lightning_marl.envs.game import Box, Discrete, Game
from lightning_marl.errors import ConfigError, OptionError
from lightning_marl.functional.streams import mask_logits, normal
from lightning_marl.functional.targets import greedy_one_hot, straight_through_gumbel, td_target
from lightning_marl.options import Count, Fraction, LearningRate, NonNegative, Positive, validated
from lightning_marl.policies.exploration import Boltzmann, Deterministic, EpsilonGreedy, Head, OrnsteinUhlenbeck
from lightning_marl.policies.policy import Policy


class MADDPG(OffPolicy):
    """An actor per agent, trained through a critic of the observations and actions.

    Args:
        lr: the actors' learning rate.
        critic_lr: the critics' learning rate.
        critic: a critic sees `all` agents' observations and actions, its own observation and all `actions`, or as
            in DDPG only its `own` of both.
        other_actions: in the actor's loss, the others act by their current `policy`, or as in the `buffer`.
        logit_coef: the weight of the penalty on the actor's squared raw outputs.
        target_networks: bootstrap from target networks; MADPG does not.
        twin_critics: bootstrap from the lesser of two critics, as MATD3 does.
        policy_delay: actors and targets move once in this many rounds.
        target_noise: the deviation of noise on the target actions.
        target_noise_clip: the largest size of that noise.
        gumbel_temperature: of the relaxed discrete action.
        noise: the scale of the Ornstein-Uhlenbeck exploration noise on continuous actions.
        ou_theta: the fraction by which that noise decays in each step.
        ou_sigma: the deviation of its steps.
        ou_reset: clear it between episodes.
    """

    action_kinds: ClassVar[tuple[type[Discrete | Box], ...]] = (Discrete, Box)
    schedulable = ("lr", "critic_lr", "noise", "curiosity_coef")
    masks_absent_agents = True
    predicts_others = False  # It is true in a subclass that predicts the others' next actions with a model.
    actor_extra = 0  # How many numbers `actor_inputs` adds to an observation.

    @validated
    def __init__(
        self,
        game: Game,
        *,
        lr: LearningRate = 0.003,
        critic_lr: LearningRate = 0.003,
        critic: Literal["all", "actions", "own"] = "all",
        other_actions: Literal["policy", "buffer"] = "policy",
        logit_coef: NonNegative = 0.001,
        target_networks: bool = True,
        twin_critics: bool = False,
        policy_delay: Count = 1,
        target_noise: NonNegative = 0.0,
        target_noise_clip: NonNegative = 0.5,
        gumbel_temperature: Positive = 1.0,
        noise: NonNegative = 0.3,
        ou_theta: Fraction = 0.15,
        ou_sigma: NonNegative = 0.2,
        ou_reset: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        self.lr, self.critic_lr = lr, critic_lr
        self.central, self._sees_state = critic != "own", critic == "all"
        self.other_actions, self.logit_coef, self.policy_delay = other_actions, logit_coef, policy_delay
        self.target_noise, self.target_noise_clip = target_noise, target_noise_clip
        self.gumbel_temperature = gumbel_temperature
        self.noise, self.ou_theta, self.ou_sigma, self.ou_reset = noise, ou_theta, ou_sigma, ou_reset

        if game.discrete and (target_noise or not target_networks):
            raise ConfigError("madpg and matd3 need continuous actions, and this game's are discrete. Use maddpg.")
        self.require_bounded_actions()
        if self.central and not self.predicts_others:
            self.read_next_actions()

        largest = max([game.action_size, *(opponent.noise_size for opponent in self.opponents)])
        self._bootstrap_noise = largest if target_noise or self.opponents else 0
        self.critics_each = 1 + twin_critics
        critic_inputs = self.features * (game.num_agents if self._sees_state else 1)
        critic_inputs += game.action_size * (game.num_agents if self.central else 1)
        last_bound = None if game.discrete else 0.003
        self.actor = self.network("actor", self.features + self.actor_extra, game.action_size, last_bound=last_bound)
        self.critic = self.network("critic", critic_inputs, 1, self.critics_each * len(self.seats))
        self.actor_optimizer, self.critic_optimizer = adam(self.actor.parameters()), adam(self.critic.parameters())
        self.target_actor = target_of(self.actor) if target_networks else None
        self.target_critic = target_of(self.critic) if target_networks else None
        if not target_networks:
            self.target_normaliser = None
        own_seat = torch.tensor(self.seats)[:, None] == torch.arange(game.num_agents)
        self.own_seat: Tensor = nn.Buffer(own_seat[:, None, :, None], persistent=False)
        existing = game.existing_actions[list(self.seats), :, None]
        self._existing: Tensor = nn.Buffer(existing, persistent=False)
        self._action_sizes: Tensor = nn.Buffer(existing.sum(1), persistent=False)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.game.discrete:
            unused |= dict.fromkeys(("noise", "ou_theta", "ou_sigma", "ou_reset"), "the actions are discrete")
        else:
            unused["gumbel_temperature"] = "the actions are continuous"
        if not self.central:
            unused["other_actions"] = "critic is 'own'"
        if not self.target_noise:
            unused["target_noise_clip"] = "target_noise is 0"
        if self.target_actor is None:
            unused["tau"] = "target_networks is off"
        return unused

    @property
    def noise_size(self) -> int:
        # The target actions take their noise first. A discrete actor takes the rest for its Gumbel sample.
        if self.game.discrete:
            return self._bootstrap_noise + self.game.action_size
        return self._bootstrap_noise

    def actor_inputs(self, observation: Tensor) -> Tensor:
        """The actors' inputs, given the learned seats' observations."""
        return observation

    def fit_models(self) -> Metrics:
        """A subclass trains its own models here, after the critics and before the actors."""
        return {}

    def check_rounds(self, rounds: int) -> None:
        if rounds < self.policy_delay:
            problem = f"is above the run's {rounds:,} rounds, so no actor would learn. Lower it, or train for longer."
            raise OptionError("policy_delay", problem)

    def policy(self, greedy: bool | None = None) -> Policy:
        head = self._actor_head()
        if self.game.discrete:
            return Boltzmann(head, self.seats) if greedy is False else EpsilonGreedy(head, self.seats, 0)
        if greedy is False:
            raise OptionError("greedy", "cannot be false: a deterministic policy has nothing to sample.")
        return Deterministic(head, self.seats, self.game)

    def exploring_policy(self) -> Policy:
        if self.game.discrete:
            return self.policy(greedy=False)
        noise = OrnsteinUhlenbeck(self.ou_theta, self.ou_sigma, self.noise, self.ou_reset)
        return Deterministic(self._actor_head(), self.seats, self.game, noise)

    def learn(self, steps: Transitions, noise: Tensor, round_number: int) -> Metrics:
        bootstrap_noise, actor_noise = noise.tensor_split([self._bootstrap_noise], -1)
        observation = self.normalised(steps.observation)
        target = self.per_critic(self.critic_target(steps, bootstrap_noise))
        inputs = self.per_critic(self._critic_inputs(observation, steps.action))
        squared_errors = mse_loss(self.trained(self.critic, inputs).squeeze(-1), target, reduction="none")
        critic_loss = self.where_present(squared_errors, steps).mean(-1)
        self.descend(self.critic_optimizer, critic_loss, self.critic_lr)
        metrics = {"loss/critic": self.over_critics(torch.add, critic_loss)} | self.fit_models()
        if round_number % self.policy_delay == 0:
            actor_metrics = self.actor_loss(steps, observation, actor_noise)
            self.descend(self.actor_optimizer, actor_metrics["loss/actor"], self.lr)
            self.update_targets()
            metrics |= actor_metrics
        return metrics

    @torch.no_grad()
    def target_action(self, steps: Transitions, noise: Tensor) -> Tensor:
        inputs = self.actor_inputs(self.own(self.normalised(steps.next_observation, by_target=True)))
        action = self._greedy((self.target_actor or self.actor)(inputs), steps.next_legal)
        if not self.target_noise:
            return action
        smoothing = self.target_noise * normal(self.own(noise)[..., : self.game.action_size])
        limit = self.target_noise_clip
        return self._masked((action + smoothing.clamp(-limit, limit)).clamp(-1, 1), steps.next_legal)

    def bootstrap_inputs(self, steps: Transitions, next_action: Tensor) -> Tensor:
        return self._critic_inputs(self.normalised(steps.next_observation, by_target=True), next_action)

    @torch.no_grad()
    def critic_target(self, steps: Transitions, noise: Tensor) -> Tensor:
        next_action = steps.next_action
        if next_action is None:
            next_action = self.with_opponents(self.target_action(steps, noise), steps, noise)
        inputs = self.bootstrap_inputs(steps, next_action)
        values = (self.target_critic or self.critic)(self.per_critic(inputs))[..., 0]
        return td_target(steps.reward, self.over_critics(torch.minimum, values), self.own_terminated(steps), self.gamma)

    def actor_loss(self, steps: Transitions, observation: Tensor, noise: Tensor) -> Metrics:
        inputs = self.actor_inputs(self.own(observation))
        raw, metrics = self.trained(self.actor, inputs), {}
        if self.game.discrete:
            logits = mask_logits(raw, None if steps.legal is None else self.own(steps.legal))
            action = straight_through_gumbel(logits, self.own(noise), self.gumbel_temperature)
            metrics["train/entropy"] = torch.special.entr(logits.detach().mT.softmax(2)).sum(2).mean(-1)
        else:
            action = self._masked(raw.tanh(), steps.legal)
        others = steps.action
        if self.central and self.other_actions == "policy":
            with torch.no_grad():
                undropped = self.actor(inputs) if self.dropout else raw
                others = self.seated(self._greedy(undropped, steps.legal), steps.action)
        first_critics = self.critic.weights.detach()[:, : len(self.seats)]
        value = self.critic.first_order(self._critic_inputs(observation, others, action), first_critics).squeeze(-1)
        penalty = (raw.mT.square() * self._existing).sum(2) / self._action_sizes
        return metrics | {"loss/actor": self.where_present(self.logit_coef * penalty - value, steps).mean(-1)}

    def _critic_inputs(self, observation: Tensor, action: Tensor, own_action: Tensor | None = None) -> Tensor:
        """The inputs `[seed, seat, sample, input]`. `own_action` replaces a seat's action for its own critic only."""
        if not self.central:
            return torch.cat([self.own(observation), self.own(action) if own_action is None else own_action], -1)
        actions = action.transpose(1, 2)[:, None]
        if own_action is not None:
            actions = torch.where(self.own_seat, own_action[:, :, :, None], actions)
        if not self._sees_state:
            return torch.cat([self.own(observation), actions.flatten(3).expand(-1, len(self.seats), -1, -1)], -1)
        observations = observation.transpose(1, 2)[:, None]
        inputs = torch.cat([observations.flatten(3).expand(-1, actions.shape[1], -1, -1), actions.flatten(3)], -1)
        return inputs.expand(-1, len(self.seats), -1, -1)

    def _greedy(self, raw: Tensor, legal: Tensor | None) -> Tensor:
        if self.game.discrete:
            return greedy_one_hot(mask_logits(raw, None if legal is None else self.own(legal)))
        return self._masked(raw.tanh(), legal)

    def _masked(self, action: Tensor, legal: Tensor | None) -> Tensor:
        return action if legal is None else action * self.own(legal)

    def _actor_head(self) -> Head:
        return self.head(lambda observation: self.actor.forward(self.actor_inputs(observation)))
