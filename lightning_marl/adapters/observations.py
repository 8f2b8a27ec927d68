"""Observations in Gymnasium's spaces as flat vectors, and the parts that those consist of."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import iterate

from lightning_marl.adapters.actions import MASK
from lightning_marl.adapters.faults import numbers, refuse_retired_gym
from lightning_marl.adapters.simulator import Numbers
from lightning_marl.adapters.spaces import ARRAYS, Space, is_array, parts_of
from lightning_marl.errors import ConfigError, OptionError, RunError
from lightning_marl.functional.trees import Part

GRIDS = spaces.Box | spaces.MultiBinary  # the spaces whose arrays keep their shape


class Observations:
    """One agent's observations as vectors. Discrete parts become one-hot, and an "action_mask" is left out.

    Attributes:
        parts: the arrays that lie end to end in a vector.
        padded: whether they hold a Sequence. That has `max_items` slots, each a flag for "filled" and then the item.
        shrinks: whether they hold a picture with a side longer than `picture_size`.
    """

    def __init__(self, agent: str, space: Space, max_items: int | None = None, picture_size: int | None = None) -> None:
        refuse_retired_gym(space)
        if not isinstance(space, spaces.Space):
            raise ConfigError(f"{agent}'s observation space must be one of gymnasium.spaces; got {space!r}.")
        only_masked = isinstance(space, spaces.Dict) and space.keys() == {"observation", MASK}
        if isinstance(space, spaces.Dict):
            space = spaces.Dict([(name, part) for name, part in space.items() if name != MASK])
        self._agent, self._space, self._max_items, self.padded = agent, space, max_items or 0, False
        self._picture_size, self.shrinks = picture_size, False
        # PettingZoo wraps an observation in a Dict only to put a mask beside it.
        self.parts = tuple(self._parts(cast(Any, space)["observation"] if only_masked else space, ()))
        self.size = sum(part.size for part in self.parts)

    def flat(self, observation: Any) -> Numbers:
        return self._flat(f"observation for {self._agent}", self._space, observation)

    def _parts(self, space: Any, path: tuple[str, ...]) -> list[Part]:
        if isinstance(space, spaces.Dict | spaces.Tuple):
            named = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
            return [part for name, inner in named for part in self._parts(inner, (*path, str(name)))]
        if isinstance(space, GRIDS):
            part = Part.of_array(path, space.shape, space.dtype == np.uint8).within(self._picture_size)
            self.shrinks |= part.source is not None
            return [part]
        size = self._size(space)
        if isinstance(space, spaces.Sequence):
            return [Part(path, (self._max_items, size // self._max_items))]
        return [Part(path, (size,))]

    def _size(self, space: Space) -> int:
        if isinstance(space, spaces.Dict | spaces.Tuple):
            return sum(map(self._size, parts_of(space)))
        if isinstance(space, spaces.OneOf):
            return len(space) + sum(map(self._size, space.spaces))
        if isinstance(space, spaces.Text):
            return space.max_length * len(space.character_set)
        if isinstance(space, spaces.Sequence):
            if not self._max_items:
                raise OptionError("max_items", f"must say how many items {self._agent} may see at once in {space}.")
            self.padded = True
            return self._max_items * (1 + self._size(space.feature_space))
        if not isinstance(space, ARRAYS):
            raise ConfigError(f"{self._agent} observes {space}, and no policy here can read that kind of space.")
        return self._parts(space, ())[0].size if isinstance(space, GRIDS) else int(spaces.flatdim(space))

    def _flat(self, key: str, space: Any, value: Any) -> Numbers:
        if self.shrinks and isinstance(space, GRIDS) and (part := self._parts(space, ())[0]).source:
            is_ready = isinstance(value, np.ndarray) and (value.dtype, value.shape) == (np.uint8, part.source)
            return part.shrunk(value if is_ready else numbers(key, value, part.source)).astype(np.float64).ravel()
        if isinstance(space, ARRAYS):
            return _flat_array(key, space, value)
        if isinstance(space, spaces.Dict):
            if missing := [name for name in space if not (isinstance(value, Mapping) and name in value)]:
                raise RunError(f"the environment's {key} has no entry {missing[0]!r}.")
            return _joined(self._flat(f"{key}, entry {name!r},", part, value[name]) for name, part in space.items())
        if isinstance(space, spaces.Tuple):
            if len(value) != len(space):
                raise RunError(f"the environment's {key} has {len(value)} entries, but should have {len(space)}.")
            return _joined(self._flat(f"{key}, entry {k},", part, value[k]) for k, part in enumerate(space))
        if isinstance(space, spaces.Sequence):
            return self._flat_sequence(key, space, value)
        if isinstance(space, spaces.OneOf):
            return self._flat_alternative(key, space, value)
        return _flat_text(key, space, value)

    def _flat_sequence(self, key: str, space: spaces.Sequence, value: Any) -> Numbers:
        if not is_array(value) and not (space.stack and isinstance(value, Mapping)):
            raise RunError(f"the environment's {key} is {value!r:.200}, which is not a sequence.")
        items = list(iterate(space.stacked_feature_space, value) if space.stack and len(value) else value)
        if len(items) > self._max_items:
            raise RunError(f"the environment's {key} has {len(items)} items, but --env.max_items is {self._max_items}.")
        slots = np.zeros((self._max_items, 1 + self._size(space.feature_space)))
        for k, item in enumerate(items):
            slots[k, 0], slots[k, 1:] = 1, self._flat(f"{key}, item {k},", space.feature_space, item)
        return slots.ravel()

    def _flat_alternative(self, key: str, space: Any, value: Any) -> Numbers:
        """Which alternative it is, and then a place for each."""
        if not (is_array(value) and len(value) == 2 and value[0] in range(len(space))):
            raise RunError(f"the environment's {key} is {value!r:.200}, which is not in {space}.")
        parts, chosen = [np.zeros(self._size(part)) for part in space.spaces], int(value[0])
        parts[chosen] = self._flat(key, space.spaces[chosen], value[1])
        return _joined([np.eye(len(space))[chosen], *parts])


def _flat_array(key: str, space: Any, value: Any) -> Numbers:
    # A single number may come as a scalar or as an array of one entry.
    array = numbers(key, value, space.shape, any_single=True).ravel()
    if isinstance(space, GRIDS):
        return array
    # `contains` would also check the integer type, which does not matter here.
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
    index = array - np.ravel(space.start)
    if not ((index >= 0) & (index < sizes) & (index == index.round())).all():
        raise RunError(f"the environment's {key} is {value}, which is not in {space}.")
    one_hot = np.zeros(sizes.sum())
    one_hot[sizes.cumsum() - sizes + index.astype(np.int64)] = 1
    return one_hot


def _flat_text(key: str, space: spaces.Text, value: Any) -> Numbers:
    if not space.contains(value):
        raise RunError(f"the environment's {key} is {value!r:.200}, which is not in {space}.")
    alphabet = sorted(space.character_set)  # the set's own order differs between processes
    one_hot = np.zeros((space.max_length, len(alphabet)))
    for place, character in enumerate(value):
        one_hot[place, alphabet.index(character)] = 1
    return one_hot.ravel()


def _joined(parts: Iterable[Numbers]) -> Numbers:
    return np.concatenate([np.zeros(0), *parts])
