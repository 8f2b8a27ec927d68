"""Who may pay whom, and how much. Givers and recipients are indices into the learned seats."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from lightning_marl.envs.game import Game
from lightning_marl.functional.seats import other_seats
from lightning_marl.functional.streams import Stream
from lightning_marl.networks.architectures import Architecture


class Ledger(nn.Module):
    """Nobody pays themselves, and an agent that cannot give pays nobody.

    Args:
        gives: for each learned seat, whether it can give.
        shown: whether agents see their running totals.
    """

    def __init__(self, gives: Sequence[bool], shown: bool) -> None:
        super().__init__()
        self.shown, seats = shown, len(gives)
        self.allowed: Tensor = nn.Buffer(
            torch.tensor(gives)[:, None] & ~torch.eye(seats, dtype=torch.bool), persistent=False
        )
        self._others: Tensor = nn.Buffer(other_seats(range(seats), seats), persistent=False)

    @property
    def context_size(self) -> int:
        return self._others.shape[1] if self.shown else 0

    def to_others(self, gifts: Tensor) -> Tensor:
        """`[..., giver, recipient]` without each giver's own entry."""
        return gifts.gather(-1, self._others.expand(*gifts.shape[:-1], -1))


class GiftNetwork(Ledger):
    """A network per giver, on its own input and the others' actions of the same step.

    Args:
        groups: for each action, the class that a giver sees in its place.
    """

    def __init__(
        self,
        gives: Sequence[bool],
        shown: bool,
        game: Game,
        seats: Sequence[int],
        architecture: Architecture,
        groups: Sequence[int],
        max_gift: float,
        stream: Stream,
    ) -> None:
        super().__init__(gives, shown)
        self.max_gift = max_gift
        self._codes: Tensor = nn.Buffer(torch.eye(max(groups) + 1)[list(groups)], persistent=False)
        self._watched: Tensor = nn.Buffer(other_seats(seats, game.num_agents), persistent=False)
        extra = self.context_size + (game.num_agents - 1) * self._codes.shape[1]
        self.network = architecture.feed_forward(len(seats), len(seats), stream, extra, last_bias=False)

    def forward(self, inputs: Tensor, joint_action: Tensor) -> Tensor:
        """Logits `[seed, giver, recipient, sample]`, from `[seed, giver, sample, ...]` and `[seed, sample, agent]`."""
        watched = embedding(joint_action[:, :, self._watched], self._codes).flatten(3).transpose(1, 2)
        return self.network.forward(torch.cat([inputs.flatten(3), watched], -1)).mT

    def shares(self, logits: Tensor) -> Tensor:
        """The gifts as fractions of `max_gift`."""
        return logits.sigmoid() * self.allowed[..., None]


class GiftChoices(Ledger):
    """Choice c plays move c mod `moves`, and bit k of ⌊c / `moves`⌋ gives `size` to the k-th other agent."""

    def __init__(self, gives: Sequence[bool], shown: bool, moves: int, size: float) -> None:
        super().__init__(gives, shown)
        seats = len(gives)
        self.moves, self.size, self.choices = moves, size, moves * 2 ** (seats - 1)
        bits = (torch.arange(self.choices)[:, None] // moves >> torch.arange(seats - 1)) % 2
        receives = bits.new_zeros(seats, self.choices, seats)
        receives.scatter_(2, self._others[:, None].expand(-1, self.choices, -1), bits.expand(seats, -1, -1))
        self._receives: Tensor = nn.Buffer(receives.flatten(0, 1).to(torch.get_default_dtype()), persistent=False)
        self._first_row: Tensor = nn.Buffer(torch.arange(seats) * self.choices, persistent=False)
        self._open: Tensor = nn.Buffer(torch.tensor(gives)[:, None] | ~bits.any(1), persistent=False)

    def gifts(self, choice: Tensor) -> Tensor:
        """The gifts `[..., giver, recipient]` that the choices `[..., giver]` pay."""
        return self.size * embedding(choice + self._first_row, self._receives)

    def legal_choices(self, legal: Tensor | None) -> Tensor:
        """The legal choices, given the legal moves `[..., giver, move]`, or None if every move is legal."""
        return self._open if legal is None else self._open & legal.tile(self.choices // self.moves)
