"""A regularised opponent model with a maximum-entropy objective (Tian et al. 2019)."""

from typing import Any, NamedTuple

from torch import Tensor

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.parts.optimisation import adam
from lightning_marl.algorithms.parts.soft import PENALTY_COEF, SoftLearner
from lightning_marl.data.replay_buffer import Transitions
from lightning_marl.envs.game import Game
from lightning_marl.functional.soft import SquashedGaussian, unsquash
from lightning_marl.functional.streams import normal
from lightning_marl.options import LearningRate, NonNegative, validated
from lightning_marl.policies.policy import Policy


class Imagined(NamedTuple):
    """The others' action as the model draws it and the actor's answer, both before their tanh."""

    model: SquashedGaussian
    others: Tensor
    policy: SquashedGaussian
    own: Tensor


class ROMMEO(SoftLearner):
    """An agent imagines the others' action, then answers it.

    Its model of them leans towards what would pay, and is held near a prior that is fitted to their recent play.

    Args:
        model_lr: the opponent models' learning rate; by default `lr`. A low one lets the actor learn first.
        prior_coef: the weight of the penalty on the prior's outputs, which keeps the prior broad.
    """

    @validated
    def __init__(
        self, game: Game, *, model_lr: LearningRate | None = None, prior_coef: NonNegative = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(game, **kwargs)
        self.require_others()
        self.model_lr, self.prior_coef = model_lr, prior_coef
        own, others = self.own_size, self.others_size
        self.prior = self.gaussian_head("prior", self.features, others)
        self.opponent_model = self.gaussian_head("opponent_model", self.features, others)
        self.actor = self.gaussian_head("actor", self.features + others, own)
        self.prior_optimizer = adam(self.prior.parameters())
        self.model_optimizer = adam(self.opponent_model.parameters())
        self.actor_optimizer = adam(self.actor.parameters())
        self.add_critic(self.features + own + others)

    def noise_parts(self) -> dict[str, int]:
        size = self.own_size + self.others_size
        return {"bootstrap": self.for_bootstrap(size), "model": size, "actor": size}

    def policy(self, greedy: bool | None = None) -> Policy:
        size = self.own_size + self.others_size
        return self.sampling(lambda observation, noise: self.imagine(observation, noise).own.tanh(), size, greedy)

    def imagine(self, observation: Tensor, noise: Tensor, training: str | None = None) -> Imagined:
        """Reparameterised samples. Of the weights, only those of the `model` or the `actor` get a gradient."""
        for_others, for_own = normal(noise).split_with_sizes([self.others_size, self.own_size], -1)
        run_model, run_actor = (self.run if training == name else self.frozen for name in ("model", "actor"))
        model = SquashedGaussian(run_model(self.opponent_model, observation), self.others_exist)
        others = model.sample(for_others)
        policy = SquashedGaussian(run_actor(self.actor, observation, others.tanh()), self.own_exists)
        return Imagined(model, others, policy, policy.sample(for_own))

    def learn(self, steps: Transitions, noise: Tensor, round_number: int) -> Metrics:
        parts, observation = self.split(noise), self.own(self.normalised(steps.observation))
        inputs = observation, self.own(steps.action), self.others(steps.action)
        metrics = self.fit_critic(steps, inputs, lambda: self.next_value(steps, parts["bootstrap"]))

        metrics["loss/prior"] = self.prior_loss(self.recent())
        self.descend(self.prior_optimizer, metrics["loss/prior"], self.lr)

        drawn = self.imagine(observation, parts["model"], "model")
        losses = self._divergence(observation, drawn) - self._soft_q(observation, drawn)
        metrics["loss/opponent_model"] = (losses + PENALTY_COEF * drawn.model.penalty()).mean(-1)
        model_lr = self.lr if self.model_lr is None else self.model_lr
        self.descend(self.model_optimizer, metrics["loss/opponent_model"], model_lr)

        drawn = self.imagine(observation, parts["actor"], "actor")
        metrics["loss/actor"] = (PENALTY_COEF * drawn.policy.penalty() - self._soft_q(observation, drawn)).mean(-1)
        self.descend(self.actor_optimizer, metrics["loss/actor"], self.lr)
        self.update_targets()
        return metrics

    def prior_loss(self, recent: Transitions) -> Tensor:
        prior = SquashedGaussian(self.run(self.prior, self.own(self.normalised(recent.observation))), self.others_exist)
        return (self.prior_coef * prior.penalty() - prior.log_density(unsquash(self.others(recent.action)))).mean(-1)

    def next_value(self, steps: Transitions, noise: Tensor) -> Tensor:
        following, for_target = (self.own(self.normalised(steps.next_observation, target)) for target in (False, True))
        drawn = self.imagine(following, noise)
        return self._soft_q(for_target, drawn, by_target=True) - self._divergence(following, drawn)

    def _soft_q(self, observation: Tensor, drawn: Imagined, by_target: bool = False) -> Tensor:
        value = self.value(observation, drawn.own.tanh(), drawn.others.tanh(), by_target=by_target)
        return value - self.alpha * drawn.policy.log_density(drawn.own)

    def _divergence(self, observation: Tensor, drawn: Imagined) -> Tensor:
        """One sample of KL(model ‖ prior). Its weight is 1, whatever the temperature."""
        prior = SquashedGaussian(self.frozen(self.prior, observation), self.others_exist)
        return drawn.model.log_density(drawn.others) - prior.log_density(drawn.others)
