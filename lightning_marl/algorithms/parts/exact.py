"""The agents' true objectives, in a game that is small enough to solve."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_marl.data.tabulation import why_not_tabulated
from lightning_marl.envs.game import MAX_DISCOUNT, Game
from lightning_marl.envs.table import state_bound, state_table
from lightning_marl.errors import OptionError
from lightning_marl.functional.differentiable import dense_values
from lightning_marl.functional.seats import in_seat_order, take_seats
from lightning_marl.functional.streams import mask_logits
from lightning_marl.networks.network import Network
from lightning_marl.policies.policy import DiscretePolicy, Policy, Seating

MAX_DENSE_ENTRIES = 1025**2


class ExactValues:
    """Discounted values as a differentiable function of the learned seats' weights."""

    def __init__(self, game: Game, actor: Network, players: Sequence[Policy], gamma: float) -> None:
        """The first of `players` is the learned one."""
        if (reason := why_not_tabulated(game, Seating(players, game.num_agents))) or game.finite is None:
            raise OptionError("exact", f"cannot be true: {reason}.")
        states = state_bound(game.finite)
        if (entries := states * max(states, game.action_size**game.num_agents)) > MAX_DENSE_ENTRIES:
            size = f"its transitions would take {entries:,} numbers, and the limit is {MAX_DENSE_ENTRIES:,}"
            raise OptionError("exact", f"cannot be true in this game: {size}.")
        if gamma > MAX_DISCOUNT and not game.terminal_horizon:
            raise OptionError("gamma", f"must be at most {MAX_DISCOUNT} for exact values of an endless game.")
        self._game, self._actor, self._players, self._gamma = game, actor, players, gamma
        markov = state_table(game).markov_game
        listed, (states, joint_actions, _) = markov.transitions.tocoo(), markov.reward.shape
        self._model = [torch.from_numpy(array) for array in (markov.start, markov.reward, listed.data)]
        places = listed.row // joint_actions * states + listed.col
        self._indices = [torch.from_numpy(array).long() for array in (listed.row, places)]
        self._horizon = markov.horizon

    def __call__(self, weights: Tensor) -> Tensor:
        """The values `[copy, seed, seat]` under weights `[copy, seed, seat or 1, weight]`."""
        return take_seats(self.of_all_agents(weights), self._players[0].seats)

    def of_all_agents(self, weights: Tensor) -> Tensor:
        """The values `[copy, seed, agent]`, with those of the opponents."""
        (copies, seeds), (learner, *opponents) = weights.shape[:2], self._players
        observations, legal = self._every_state(learner, copies * seeds)
        logits = self._actor(observations.transpose(1, 2), weights=weights.flatten(0, 1)).transpose(1, 2)
        parts = [mask_logits(logits, legal).softmax(-1)]
        for opponent in opponents:
            assert isinstance(opponent, DiscretePolicy)
            parts.append(opponent.probabilities(*self._every_state(opponent, seeds), {})[0].repeat(copies, 1, 1, 1))
        policy = in_seat_order(parts, [player.seats for player in self._players], axis=2).transpose(1, 2)
        start, reward, probability = (array.to(weights) for array in self._model)
        sources, places = (array.to(weights.device) for array in self._indices)
        values = dense_values(policy, start, reward, (sources, places, probability), self._gamma, self._horizon)
        return values.view(copies, seeds, -1)

    def _every_state(self, player: Policy, seeds: int) -> tuple[Tensor, Tensor | None]:
        """The player's observations and legal actions, `[seed, state, seat, ...]`."""

        def own(x: Tensor) -> Tensor:
            return take_seats(x.expand(seeds, *x.shape), player.seats)

        table = state_table(self._game)
        return own(table.observations), None if table.legal is None else own(table.legal)
