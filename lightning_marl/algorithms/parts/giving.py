"""What the methods with gifts share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.parts.episodes import WholeEpisodes
from lightning_marl.algorithms.parts.ledger import GiftNetwork
from lightning_marl.algorithms.reinforce import EpisodeLearner
from lightning_marl.envs.game import Game
from lightning_marl.errors import ConfigError, OptionError
from lightning_marl.options import CountOrZero, validated


class GivingLearner(EpisodeLearner):
    """Learners that can pay each other. Gifts are `[seed, giver, recipient, env, time]`, over the learned seats.

    Args:
        givers: the indices of the agents that can give; by default those that the game names, or else all.
        see_gifts: each agent sees what it has given to each other one in this episode; by default as suits the game.
    """

    @validated
    def __init__(
        self, game: Game, *, givers: list[CountOrZero] | None = None, see_gifts: bool | None = None, **kwargs: Any
    ) -> None:
        super().__init__(game, **kwargs)
        if len(self.seats) < 2:
            raise ConfigError("gifts need two or more learning agents. Use pg or actor_critic.")
        chosen = (game.givers or self.seats) if givers is None else givers
        for giver in givers or ():
            if giver >= game.num_agents:
                raise OptionError("givers", f"cannot include {giver}: the agents are 0 to {game.num_agents - 1}.")
            if giver not in self.seats:
                raise OptionError("givers", f"cannot include {giver}, which is a fixed opponent.")
        self._gives = [seat in chosen for seat in self.seats]
        if not any(self._gives):
            raise OptionError("givers", "must name a learning agent. For no gifts, use pg or actor_critic.")
        self._see_gifts = game.shows_gifts if see_gifts is None else see_gifts

    def gift_network(self, hidden: Sequence[int], max_gift: float, group_actions: bool | None) -> GiftNetwork:
        game = self.game
        groups: Sequence[int] = range(game.action_size)
        if game.action_groups and group_actions is not False:
            groups = game.action_groups
        architecture, stream = replace(self.architecture, hidden=tuple(hidden)), self.initial_stream("gifts")
        return GiftNetwork(self._gives, self._see_gifts, game, self.seats, architecture, groups, max_gift, stream)

    @staticmethod
    def gift_metrics(played: WholeEpisodes, gifts: Tensor) -> Metrics:
        paid = played.reported(gifts)
        return {"train/given": paid.sum(2), "train/received": paid.sum(1)}
