"""Gymnasium's spaces as flat observations, and as one integer or one vector per action."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from lightning_marl.adapters.actions import MASK, Bounds, joint_choice, joint_mask, mask_of
from lightning_marl.adapters.faults import numbers
from lightning_marl.adapters.simulator import Flags, Numbers
from lightning_marl.envs.game import Box, Discrete
from lightning_marl.errors import ConfigError, RunError

Space = spaces.Space[Any]


class Observations:
    """One agent's observations as vectors. Discrete parts become one-hot, and an "action_mask" is left out."""

    def __init__(self, agent: str, space: Space) -> None:
        if not isinstance(space, spaces.Space):
            raise ConfigError(f"{agent}'s observation space must be one of gymnasium.spaces; got {space!r}.")
        if isinstance(space, spaces.Dict):
            space = spaces.Dict([(name, part) for name, part in space.items() if name != MASK])
        if not space.is_np_flattenable:
            raise ConfigError(f"{agent}'s observations have no fixed size: {space}.")
        self._key, self._space, self.size = f"observation for {agent}", space, spaces.flatdim(space)

    def flat(self, observation: Any) -> Numbers:
        return _flat(self._key, self._space, observation)


def _flat(key: str, space: Space, value: Any) -> Numbers:
    if isinstance(space, spaces.Dict):
        if missing := [name for name in space if not (isinstance(value, Mapping) and name in value)]:
            raise RunError(f"the environment's {key} has no entry {missing[0]!r}.")
        return np.concatenate([_flat(f"{key}, entry {name!r},", part, value[name]) for name, part in space.items()])
    if isinstance(space, spaces.Tuple):
        if len(value) != len(space):
            raise RunError(f"the environment's {key} has {len(value)} entries, but should have {len(space)}.")
        return np.concatenate([_flat(f"{key}, entry {k},", part, value[k]) for k, part in enumerate(space)])
    array = numbers(key, value, space.shape or ())
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return array.ravel()
    if not space.contains(whole := np.nan_to_num(array, nan=-1).astype(np.int64)) or (whole != array).any():
        raise RunError(f"the environment's {key} is {value}, which is not in {space}.")
    return np.asarray(spaces.flatten(space, whole), np.float64)


class Actions:
    """One agent's actions. Discrete branches are numbered as `numpy.ravel_multi_index` does, and boxes are joined."""

    def __init__(self, agent: str, space: Space) -> None:
        self._agent, self._native, leaves = agent, space, _leaves(agent, space)
        boxes = [leaf for leaf in leaves if isinstance(leaf, spaces.Box)]
        self.space: Discrete | Box
        if not boxes:
            self._branches = [int(size) for leaf in leaves for size in _sizes(leaf).flat]
            self.space = joint_choice(agent, self._branches)
        elif len(boxes) == len(leaves) and all(np.issubdtype(box.dtype, np.floating) for box in boxes):
            bounds = (np.concatenate([getattr(box, end).ravel() for box in boxes]) for end in ("low", "high"))
            self._bounds = Bounds(*bounds)
            self.space = self._bounds.space
        else:
            raise ConfigError(f"{agent}'s actions must be all discrete or all real numbers; they are {space}.")

    def native(self, action: NDArray[Any]) -> Any:
        """The environment's own form of a padded action."""
        if isinstance(self._native, spaces.Discrete):
            return int(action) + int(self._native.start)
        if isinstance(self.space, Box):
            return _build(self._native, list(self._bounds.within(action)))
        return _build(self._native, list(np.unravel_index(int(action), self._branches)))

    def legal(self, mask: Any) -> Flags:
        """From a mask of the joint choices, or from one for each branch, apart or end to end."""
        key, branches = f"{MASK} for {self._agent}", self._branches
        if len(branches) > 1 and isinstance(mask, Sequence) and len(mask) == len(branches):
            return joint_mask([numbers(key, part, (size,)) != 0 for part, size in zip(mask, branches, strict=True)])
        return mask_of(key, mask, branches)


def _leaves(agent: str, space: Space) -> list[Space]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return [leaf for part in parts for leaf in _leaves(agent, part)]
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise ConfigError(f"{agent}'s actions are {space}, and no policy here can choose those.")
    return [space]


def _sizes(leaf: Any) -> NDArray[np.int64]:
    if isinstance(leaf, spaces.MultiBinary):
        return np.full(leaf.shape, 2)
    return np.asarray(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec)


def _build(space: Any, values: list[Any]) -> Any:
    """Takes the values that `space` needs from the front of the list."""
    if isinstance(space, spaces.Dict):
        return {name: _build(part, values) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_build(part, values) for part in space)
    count = math.prod(space.shape)
    own, values[:count] = np.array(values[:count], space.dtype).reshape(space.shape), []
    return own + space.start if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) else own
