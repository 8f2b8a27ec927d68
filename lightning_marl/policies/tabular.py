"""A table of action values for each agent of a finite game, and the policy that it gives."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lightning_marl.envs.game import Game
from lightning_marl.envs.table import StateTable, state_table
from lightning_marl.functional.seats import take_seats
from lightning_marl.functional.streams import Stream, mix_uniform
from lightning_marl.functional.targets import greedy_one_hot
from lightning_marl.policies.policy import DiscretePolicy, Memory


class QTable(nn.Module):
    """Has a row for each observation that a seat can get. States that look alike to it share one.

    Attributes:
        weights: `[seed, seat, row × action]`.
        rows: `[state, seat]`, the row of each state of the game's state table.
    """

    def __init__(self, game: Game, seats: Sequence[int], seeds: int) -> None:
        super().__init__()
        seen = take_seats(state_table(game).observations.flatten(2), seats, 1)
        if game.one_hot_observations:
            rows, count = seen.argmax(-1), seen.shape[-1]
        else:
            rows = torch.stack([_numbered(own) for own in seen.unbind(1)], 1)
            count = int(rows.max()) + 1
        self.shape, self._seats = (count, game.action_size), seats
        self._finder: RowFinder | None = None
        self.rows: Tensor = nn.Buffer(rows, persistent=False)
        self.weights = nn.Parameter(seen.new_zeros(seeds, len(seats), count * game.action_size))

    @property
    def values(self) -> Tensor:
        """`[seed, seat, row, action]`."""
        return self.weights.detach().view(*self.weights.shape[:2], *self.shape)

    def row_finder(self, game: Game) -> "RowFinder":
        """For the game's present device and precision."""
        if self._finder is None or self._finder.table is not state_table(game):
            self._finder = RowFinder(game, self._seats, self.rows)
        return self._finder

    def extra_repr(self) -> str:
        return "{:,} observations × {} actions".format(*self.shape)


class RowFinder:
    """Tells from the seats' observations which rows of a `QTable` they have."""

    def __init__(self, game: Game, seats: Sequence[int], rows: Tensor) -> None:
        self.table: StateTable = state_table(game)
        self._is_one_hot = game.one_hot_observations
        if not self._is_one_hot:
            # Unequal observations have unequal projections on a random direction, and these can be searched.
            known = take_seats(self.table.observations.flatten(2), seats, 1).transpose(0, 1)
            spread = (known.amax(1, keepdim=True) - known.amin(1, keepdim=True)).double()
            noise = Stream([0], "rows", device=game.device, dtype=torch.float64).uniform(2, known.shape[2])[0]
            self._direction = ((1 + noise[0] + noise[1] * 2**-24) / spread.where(spread > 0, torch.inf)).mT
            keys, order = (known.double() @ self._direction)[..., 0].sort()
            self._borders, self._rows = (keys[:, 1:] + keys[:, :-1]) / 2, rows.T.gather(1, order)
            self._known, self._tolerance = known.take_along_dim(order[..., None], 1), 1e-5 * known.abs().amax(1, True)

    def __call__(self, observation: Tensor) -> Tensor:
        """`[seed, sample, seat, ...]` to `[seed, sample, seat]`; −1 for what no state of the game shows."""
        seeds, samples, seats = observation.shape[:3]
        if observation.stride(0) == 0:  # All seeds are asked about the same states.
            observation = observation[:1]
        if self._is_one_hot:
            return observation.argmax(-1).expand(seeds, -1, -1)
        asked = observation.flatten(3).flatten(0, 1).transpose(0, 1)
        place = torch.searchsorted(self._borders, (asked.double() @ self._direction)[..., 0].contiguous())
        nearest = self._known.gather(1, place[..., None].expand(-1, -1, asked.shape[2]))
        rows = self._rows.gather(1, place).where(((nearest - asked).abs() <= self._tolerance).all(-1), -1)
        return rows.T.reshape(-1, samples, seats).expand(seeds, -1, -1)


class TablePolicy(DiscretePolicy):
    """Plays the first of the best legal actions. An observation that the table lacks is played uniformly.

    Args:
        epsilon: the share of its play that is uniform instead, `[seed, seat or 1, 1]`.
    """

    def __init__(self, q: QTable, game: Game, seats: Sequence[int], epsilon: Tensor | None = None) -> None:
        super().__init__(seats)
        self.q, self.game, self.greedy, self._epsilon = q, game, epsilon is None, epsilon
        self._find_rows = q.row_finder(game)

    def probabilities(self, observation: Tensor, legal: Tensor | None, memory: Memory) -> tuple[Tensor, Memory]:
        rows = self._find_rows(observation)[..., None]
        index = rows.clamp_min(0).expand(-1, -1, -1, self.q.shape[1])
        values = self.q.values.transpose(1, 2).gather(1, index)
        best = greedy_one_hot(values if legal is None else values.masked_fill(~legal, -torch.inf))
        epsilon = (rows < 0).to(best.dtype)
        if self._epsilon is not None:
            epsilon = epsilon.maximum(self._epsilon[:, None])
        return mix_uniform(best, legal, epsilon), memory

    def to(self, device: torch.device, dtype: torch.dtype) -> None:
        self.q.to(device, dtype)
        self._find_rows = self.q.row_finder(self.game.to(device, dtype))
        if self.last_state is not None:
            self.last_state = self.last_state.to(device)


def _numbered(observations: Tensor) -> Tensor:
    """Equal rows get one number, in the order in which they first appear. The precision does not matter."""
    numbers: dict[bytes, int] = {}
    found = [numbers.setdefault(row.tobytes(), len(numbers)) for row in (observations.float() + 0).cpu().numpy()]
    return torch.from_numpy(np.array(found)).to(observations.device)
