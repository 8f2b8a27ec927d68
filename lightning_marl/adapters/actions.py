"""Branched choices as one integer, and boxes whose components have bounds of their own."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lightning_marl.adapters.faults import numbers
from lightning_marl.adapters.simulator import Flags, Numbers
from lightning_marl.envs.game import Box, Discrete, Shape
from lightning_marl.errors import ConfigError
from lightning_marl.options import MAX_FLOAT32

MASK = "action_mask"
MAX_ACTIONS = 65_536


def joint_choice(agent: str, branches: Sequence[int]) -> Discrete:
    """Every combination of the branches. `numpy.unravel_index(action, branches)` takes one apart."""
    if (size := math.prod(branches)) > MAX_ACTIONS:
        raise ConfigError(f"{agent}'s branches {list(branches)} give {size:,} actions; the limit is {MAX_ACTIONS:,}.")
    return Discrete(size)


def joint_mask(masks: Sequence[Flags]) -> Flags:
    """From each branch's mask `[..., choice]` to the combinations' `[..., action]`."""
    return reduce(lambda first, rest: (first[..., None] & rest[..., None, :]).reshape(*rest.shape[:-1], -1), masks)


def mask_of(key: str, mask: Any, branches: Sequence[int], batch: Shape = ()) -> Flags:
    """From an environment's mask of the combinations, or from its branches' masks end to end, which wins a tie."""
    if len(branches) > 1 and tuple(np.shape(mask)) == (*batch, sum(branches)):
        return joint_mask(np.split(np.asarray(mask) != 0, np.cumsum(branches)[:-1], -1))
    return np.asarray(numbers(key, mask, (*batch, math.prod(branches))) != 0)


class Bounds:
    """The limits of each component of an action.

    Attributes:
        space: what policies play: that box if all limits agree, [−1, 1] if they differ, unbounded if one is missing.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self._low, self._high = np.asarray(low, np.float64), np.asarray(high, np.float64)
        size, widths = len(self._low), self._high - self._low
        self._stretched = False
        if not (np.abs([self._low, self._high]) < MAX_FLOAT32).all():  # the largest float stands for no limit
            self.space = Box(size, -math.inf, math.inf)
        elif np.ptp(self._low) or np.ptp(self._high) or not widths.all():
            self.space, self._stretched = Box(size), True
        else:
            self.space = Box(size, float(self._low[0]), float(self._high[0]))

    def within(self, action: Numbers) -> Numbers:
        """The environment's numbers for a padded action `[..., size]` of `space`."""
        action = action[..., : self.space.size]
        if self._stretched:
            action = self._low + (action + 1) * ((self._high - self._low) / 2)
        return action.clip(self._low, self._high)
