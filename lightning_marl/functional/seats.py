"""Picking and ordering the entries of an agent axis."""

from collections.abc import Sequence

import torch
from torch import Tensor


def take_seats(tensor: Tensor, seats: Sequence[int], axis: int = 2) -> Tensor:
    """Those seats of an agent axis, as a view where they are consecutive."""
    if tuple(seats) == tuple(range(seats[0], seats[0] + len(seats))):
        return tensor if len(seats) == tensor.shape[axis] else tensor.narrow(axis, seats[0], len(seats))
    return tensor.index_select(axis, torch.tensor(seats, device=tensor.device))


def in_seat_order(tensors: Sequence[Tensor], seats: Sequence[Sequence[int]], axis: int) -> Tensor:
    """Join tensors that each cover some seats along their agent axis."""
    listed = [seat for group in seats for seat in group]
    return take_seats(torch.cat(list(tensors), axis), [listed.index(seat) for seat in sorted(listed)], axis)


def other_seats(seats: Sequence[int], agents: int) -> Tensor:
    """For each of `seats`, every other agent in order: `[seat, agent − 1]`."""
    return torch.tensor([[other for other in range(agents) if other != seat] for seat in seats], dtype=torch.long)


def own_first(x: Tensor, seats: Sequence[int], axis: int, skip_own: bool = False) -> Tensor:
    """Turn an agent axis into `[seat, agent]`: each seat's own entry, then the following agents' in a circle."""
    agents = x.shape[axis]
    order = [(seat + offset) % agents for seat in seats for offset in range(skip_own, agents)]
    picked = x.index_select(axis, torch.tensor(order, dtype=torch.long, device=x.device))
    return torch.unflatten(picked, axis, (len(seats), agents - skip_own))


def side_by_side(x: Tensor) -> Tensor:
    """`[seed, agent, sample, k]` to `[seed, 1, sample, agent × k]`."""
    return x.transpose(1, 2).flatten(2)[:, None]


def repeated(x: Tensor, samples: int) -> Tensor:
    """Repeat each sample of `[seed, agent, sample, k]` equally often, so that there are `samples` in all."""
    if x.shape[2] == samples:
        return x
    return x[:, :, :, None].expand(-1, -1, -1, samples // x.shape[2], -1).flatten(2, 3)


def seated(joint: Tensor, own: Tensor, seats: Sequence[int]) -> Tensor:
    """`joint` `[seed, agent, ...]`, with `own` in the place of those seats."""
    if len(seats) == joint.shape[1]:
        return own
    return joint.index_copy(1, torch.tensor(seats, device=own.device), own)
