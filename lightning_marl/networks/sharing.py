"""Which agents use the same weights."""

from collections.abc import Collection, Sequence
from typing import Literal

import torch
from torch import Tensor

from lightning_marl.functional.seats import take_seats

ShareWeights = bool | Literal["team"]


class Sharing:
    """Maps between a tensor's seat axis and the rows of weights that those seats use.

    Args:
        agents: the seats' names. A team is those whose names agree up to the last underscore.
        apart: the agents that keep a row of their own in any case.

    Attributes:
        rows: each seat's row.
        members: each row's seats.
    """

    def __init__(self, agents: Sequence[str] = (), option: ShareWeights = False, apart: Collection[str] = ()) -> None:
        groups: list[object] = list(agents)
        if option:
            groups = [name.rpartition("_")[0] or name if option == "team" else "" for name in agents]
            groups = [(name,) if name in apart else group for name, group in zip(agents, groups, strict=True)]
        names = list(dict.fromkeys(groups))
        self.rows = tuple(map(names.index, groups))
        self.members = [[seat for seat, group in enumerate(groups) if group == name] for name in names]
        self.count, self.is_on = len(names), len(names) < len(agents)
        self.finds_no_team = option == "team" and not self.is_on

    def per_seat(self, x: Tensor, axis: int = 1) -> Tensor:
        """Each seat's entry, from one for each row. A tensor with another number of entries is passed on."""
        if not self.is_on or x.shape[axis] != self.count:
            return x
        if self.count == 1:
            return x.expand(*x.shape[:axis], len(self.rows), *x.shape[axis + 1 :])
        return take_seats(x, self.rows, axis)

    def total(self, x: Tensor, axis: int = 1) -> Tensor:
        """The sum over each row's seats."""
        if not self.is_on:
            return x
        return torch.stack([take_seats(x, seats, axis).sum(axis) for seats in self.members], axis)

    def mean(self, x: Tensor, axis: int = 1) -> Tensor:
        """The mean over each row's seats. One entry stands for all."""
        if not self.is_on or x.shape[axis] == 1:
            return x
        return torch.stack([take_seats(x, seats, axis).mean(axis) for seats in self.members], axis)
