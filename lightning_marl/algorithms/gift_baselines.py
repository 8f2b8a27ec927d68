"""Gifts as ordinary actions, learned from the giver's own return and with no regard for how others learn."""

from collections.abc import Sequence
from typing import Any

from tensordict import TensorDictBase

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.parts.episodes import WholeEpisodes
from lightning_marl.algorithms.parts.gift_policies import ChosenGifts, SampledGifts
from lightning_marl.algorithms.parts.giving import GivingLearner
from lightning_marl.algorithms.parts.ledger import GiftChoices
from lightning_marl.envs.game import Game
from lightning_marl.errors import ConfigError
from lightning_marl.options import LayerSize, NonNegative, Positive, validated
from lightning_marl.policies.policy import Policy

MAX_CHOOSING_AGENTS = 8


class DiscreteGifts(GivingLearner):
    """Each action is a move together with the set of agents to pay.

    Args:
        gift_size: what a recipient gets.
        cost_coef: the fraction of its gifts that a giver loses.
    """

    schedulable = (*GivingLearner.schedulable, "cost_coef")

    @validated
    def __init__(
        self, game: Game, *, gift_size: Positive = 2.0, cost_coef: NonNegative = 0.0001, **kwargs: Any
    ) -> None:
        super().__init__(game, **kwargs)
        if len(self.seats) > MAX_CHOOSING_AGENTS:
            raise ConfigError(
                f"gift_discrete doubles its actions with each agent, and takes at most {MAX_CHOOSING_AGENTS}. "
                "Use gift_continuous."
            )
        self.cost_coef = cost_coef
        self.gifts = GiftChoices(self._gives, self._see_gifts, game.action_size, gift_size)
        self.build(self.gifts.context_size, self.gifts.choices)

    def acting(self, greedy: bool, epsilon: float) -> Policy:
        return ChosenGifts(self.actor, self.seats, greedy, epsilon, self.gifts)

    def update(self, batch: TensorDictBase) -> Metrics:
        played = WholeEpisodes(batch, self)
        choice, moves = played.memory["choice"], played.now.legal
        legal = self.gifts.legal_choices(None if moves is None else moves.transpose(1, 2))
        played.action = choice.movedim(3, 1)
        played.now.legal = legal.expand(*choice.flatten(1, 2).shape, -1).transpose(1, 2)
        gifts = self.gifts.gifts(choice).permute(0, 3, 4, 1, 2)
        _, metrics = self.reinforce(played, played.reward + gifts.sum(1) - self.cost_coef * gifts.sum(2))
        return metrics | self.gift_metrics(played, gifts)


class ContinuousGifts(GivingLearner):
    """Gifts are `max_gift` × sigmoid(z), with z drawn around a network's output at variance 1.

    Args:
        max_gift: the most that one agent can pay another in a step.
        gift_hidden: the hidden layer sizes of the gift networks.
        group_actions: givers see only the group of each action; by default where the game has groups.
        cost_coef: the fraction of its gifts that a giver loses.
    """

    schedulable = (*GivingLearner.schedulable, "cost_coef")

    @validated
    def __init__(
        self,
        game: Game,
        *,
        max_gift: Positive = 2.0,
        gift_hidden: Sequence[LayerSize] = (64, 16),
        group_actions: bool | None = None,
        cost_coef: NonNegative = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        self.cost_coef = cost_coef
        self.gifts = self.gift_network(gift_hidden, max_gift, group_actions)
        self.build(self.gifts.context_size)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.game.action_groups is None:
            unused["group_actions"] = "the game does not group its actions"
        return unused

    def acting(self, greedy: bool, epsilon: float) -> Policy:
        return SampledGifts(self.actor, self.seats, greedy, epsilon, self.gifts)

    def update(self, batch: TensorDictBase) -> Metrics:
        played = WholeEpisodes(batch, self)
        mean = self.gifts.forward(played.now.per_sample(), played.joint_action)
        noise = played.memory["gift_noise"].flatten(1, 2).movedim(1, -1)
        steps = played.valid.shape[2:]
        gifts = self.gifts.max_gift * self.gifts.shares(mean.detach() + noise).unflatten(-1, steps)
        credit, metrics = self.reinforce(played, played.reward + gifts.sum(1) - self.cost_coef * gifts.sum(2))
        # The gradient of log Normal(z; mean, 1) with respect to the mean is z − mean, which is the noise.
        scores = (mean * noise * self.gifts.allowed[..., None]).sum(2).unflatten(-1, steps)
        weights = self.gifts.network.weights
        weights.data.add_(self.processes.gradient(played.total(scores * credit).sum(), weights), alpha=self.lr)
        return metrics | self.gift_metrics(played, gifts)
