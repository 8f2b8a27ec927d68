"""Gifts as ordinary actions, learned from the giver's own return and with no regard for how others learn."""

from collections.abc import Sequence
from typing import Any

from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.episodic import EpisodeLearner
from lightning_marl.algorithms.parts.gift_policies import ChosenGifts, SampledGifts
from lightning_marl.algorithms.parts.ledger import GiftChoices, GiftNetwork
from lightning_marl.algorithms.parts.optimisation import Optimizer
from lightning_marl.algorithms.parts.rollout import Rollout
from lightning_marl.envs.game import Game
from lightning_marl.errors import ConfigError
from lightning_marl.functional.compiling import compiled
from lightning_marl.options import CountOrZero, LayerSize, NonNegative, Positive, validated
from lightning_marl.policies.policy import Policy

MAX_CHOOSING_AGENTS = 8


class DiscreteGifts(EpisodeLearner):
    """Each action is a move together with the set of agents to pay.

    Args:
        gift_size: what a recipient gets, in units of the scaled reward.
        cost_coef: the fraction of its gifts that a giver loses.
        givers: the indices of the agents that can give; by default those that the game names, or else all.
        see_gifts: each agent sees what it has given to each other one in this episode; by default as suits the game.
    """

    schedulable = (*EpisodeLearner.schedulable, "cost_coef")
    pays_others = True

    @validated
    def __init__(
        self,
        game: Game,
        *,
        gift_size: Positive = 2.0,
        cost_coef: NonNegative = 0.0001,
        givers: list[CountOrZero] | None = None,
        see_gifts: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        if len(self.seats) > MAX_CHOOSING_AGENTS:
            raise ConfigError(
                f"gift_discrete doubles its actions with each agent, and takes at most {MAX_CHOOSING_AGENTS}. "
                "Use gift_continuous."
            )
        self.cost_coef = self.per_seat(cost_coef)
        self.gifts = GiftChoices(self, givers, see_gifts, gift_size)
        self.build(self.gifts.context_size, self.gifts.choices)

    def acting(self, greedy: bool, epsilon: Tensor | None, weights: Tensor | None = None) -> Policy:
        return ChosenGifts(self.gifts, self.actor, self.seats, greedy, weights, epsilon)

    def update(self, batch: TensorDictBase) -> Metrics:
        return self.learn(self.observe(batch))

    @compiled
    def learn(self, played: Rollout) -> Metrics:
        played.action, moves = played.memory("choice").contiguous(), played.now.legal
        legal = self.gifts.legal_choices(None if moves is None else moves.transpose(1, 2))
        played.now.legal = legal.expand(len(self.seeds), played.action[0, 0].numel(), -1, -1).transpose(1, 2)
        gifts = self.gifts.payable(played, self.gifts.gifts(played.action.movedim(1, 3)).permute(0, 3, 4, 1, 2))
        _, metrics = self.reinforce(played, played.reward + gifts.sum(1) - self.cost_coef[..., None] * gifts.sum(2))
        return metrics | self.gifts.metrics(played, gifts)


class ContinuousGifts(EpisodeLearner):
    """Gifts are `max_gift` × sigmoid(z), with z drawn around a network's output at variance 1.

    Args:
        max_gift: the most that one agent can pay another in a step, in units of the scaled reward.
        gift_hidden: the hidden layer sizes of the gift networks.
        group_actions: givers see only the group of each action; by default where the game has groups.
        cost_coef: the fraction of its gifts that a giver loses.
        givers: the indices of the agents that can give; by default those that the game names, or else all.
        see_gifts: each agent sees what it has given to each other one in this episode; by default as suits the game.
    """

    schedulable = (*EpisodeLearner.schedulable, "cost_coef")
    pays_others = True

    @validated
    def __init__(
        self,
        game: Game,
        *,
        max_gift: Positive = 2.0,
        gift_hidden: Sequence[LayerSize] = (64, 16),
        group_actions: bool | None = None,
        cost_coef: NonNegative = 1.0,
        givers: list[CountOrZero] | None = None,
        see_gifts: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        self.cost_coef = self.per_seat(cost_coef)
        self.gifts = GiftNetwork(self, givers, see_gifts, gift_hidden, max_gift, group_actions)
        self.gift_optimizer = Optimizer(self.gifts, method="sgd")
        self.build(self.gifts.context_size)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.game.action_groups is None:
            unused["group_actions"] = "the game does not group its actions"
        return unused

    def acting(self, greedy: bool, epsilon: Tensor | None, weights: Tensor | None = None) -> Policy:
        return SampledGifts(self.gifts, self.actor, self.seats, greedy, weights, epsilon)

    def update(self, batch: TensorDictBase) -> Metrics:
        return self.learn(self.observe(batch))

    @compiled
    def learn(self, played: Rollout) -> Metrics:
        mean, noise = self.gifts.logits(played), played.memory("gift_noise").movedim(4, 2)
        gifts = self.gifts.payable(played, self.gifts.amounts(mean.detach() + noise))
        reward = played.reward + gifts.sum(1) - self.cost_coef[..., None] * gifts.sum(2)
        credit, metrics = self.reinforce(played, reward)
        # The gradient of log Normal(z; mean, 1) with respect to the mean is z − mean, which is the noise.
        scores = self.gifts.payable(played, mean * noise * self.gifts.allowed[..., None, None]).sum(2)
        self.gift_optimizer.minimize(-played.per_episode(scores * credit), self.lr)
        return metrics | self.gifts.metrics(played, gifts)
