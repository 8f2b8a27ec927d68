"""The actions whose agents still wait for their next turn, for a learner that updates after every step."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_marl.functional.exact import Array


class OpenTurns(NamedTuple):
    """Each seat's last action, `[env, seed, seat, ...]`.

    Attributes:
        row, penalty: what it saw then.
        reward, discount: its discounted rewards since, and the discount of what follows them.
        is_open: whether that action is still to be learned from.
    """

    row: Array
    penalty: Array
    action: Array
    reward: Array
    discount: Array
    is_open: Array

    @classmethod
    def none(cls, envs: int, q: Array) -> "OpenTurns":
        """For the tables `q`, `[seed, seat, row, action]`."""
        zeros = np.zeros((envs, *q.shape[:2]), q.dtype)
        penalty, first = np.zeros((*zeros.shape, q.shape[3]), np.float32), zeros.astype(np.int64)
        return cls(first, penalty, first, zeros, zeros, zeros.astype(bool))

    @classmethod
    def of(cls, state: list[Tensor]) -> "OpenTurns":
        return cls(*(each.numpy().swapaxes(0, 1) for each in state))

    def state(self) -> list[Tensor]:
        """With the seed first, as a checkpoint has it."""
        return [torch.from_numpy(each.swapaxes(0, 1).copy()) for each in self]

    def copy(self, envs: slice) -> "OpenTurns":
        return OpenTurns(*(each[envs].copy() for each in self))

    def span(
        self,
        frame: int,
        row: Array,
        penalty: Array | None,
        action: Array,
        reward: Array,
        gamma: Array,
        acts: Array,
        acts_next: Array,
        terminated: Array | None,
        done: Array | None,
    ) -> "OpenTurns":
        """Add a frame, whose environment is the next in turn. In the result, `is_open` marks the turns that it ends.

        A turn ends when its agent acts again, or the game terminates. One that a time limit cuts is dropped.
        """
        own = OpenTurns(*(each[frame % len(each)] for each in self))
        for kept, new in (
            (own.row, row),
            (own.action, action),
            (own.reward, 0),
            (own.discount, 1),
            (own.is_open, True),
        ):
            np.copyto(kept, new, where=acts)
        if penalty is not None:
            np.copyto(own.penalty, penalty, where=acts[..., None])
        own.reward[:] += own.discount * reward
        own.discount[:] *= gamma
        due = own.is_open & (acts_next if terminated is None else acts_next | terminated[:, None])
        own.is_open[:] &= ~due if done is None else ~(due | done[:, None])
        return own._replace(is_open=due)
