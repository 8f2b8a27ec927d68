"""What a Unity scene says about its agents, in this package's terms."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lightning_marl.envs.game import Box, Discrete
from lightning_marl.errors import ConfigError, OptionError

MAX_JOINT_ACTIONS = 4096
Array = NDArray[Any]


@dataclass(frozen=True)
class Behaviour:
    """Its sensors are flattened into one vector, and its branches into one choice among all their combinations."""

    name: str
    observation_size: int
    continuous_size: int
    branches: tuple[int, ...]

    def __post_init__(self) -> None:
        if self.continuous_size and self.branches:
            raise ConfigError(f"the behaviour {self.name} mixes continuous and discrete actions; give it one kind.")
        if (joint := math.prod(self.branches)) > MAX_JOINT_ACTIONS:
            raise ConfigError(
                f"the branches of {self.name}, {list(self.branches)}, combine into {joint:,} actions; "
                f"the most is {MAX_JOINT_ACTIONS:,}."
            )

    @property
    def space(self) -> Discrete | Box:
        return Box(self.continuous_size) if self.continuous_size else Discrete(math.prod(self.branches))

    def legal(self, forbidden: Sequence[Array]) -> Array:
        """A combination is legal unless one of its branches' masks forbids its part."""
        return reduce(np.logical_and.outer, [~mask for mask in forbidden]).ravel()

    def split(self, actions: Array) -> Array:
        """From combinations `[agent]` to `[agent, branch]`; the last branch counts fastest."""
        return np.stack(np.unravel_index(actions, self.branches), axis=1)


class AgentId(NamedTuple):
    behaviour: str
    number: int


@dataclass(frozen=True)
class Report:
    """One agent's request for a decision or, if `ended`, the last word of its episode."""

    agent: AgentId
    observation: Array
    reward: float = 0.0
    legal: Array | None = None
    ended: bool = False
    interrupted: bool = False
    group: int = 0


class Simulator(Protocol):
    """Both methods return the endings first, and then the requests."""

    behaviours: dict[str, Behaviour]
    timeout: float

    def reset(self, parameters: Mapping[str, float]) -> list[Report]: ...

    def step(self, actions: Mapping[AgentId, Array]) -> list[Report]:
        """Answer the last requests. An agent without an action, or with a forbidden one, does nothing."""


@dataclass(frozen=True)
class Layout:
    """How many arenas a scene has, and the behaviour of each seat in one."""

    arenas: int
    seats: tuple[Behaviour, ...]

    @classmethod
    def of(cls, counts: Mapping[Behaviour, int], arenas: int | None) -> "Layout":
        """By default an arena has one agent of every behaviour."""
        behaviours = sorted(counts, key=lambda behaviour: behaviour.name)
        found = ", ".join(f"{counts[behaviour]} of {behaviour.name}" for behaviour in behaviours)
        common = math.gcd(*counts.values())
        fitting = ", ".join(str(k) for k in range(1, common + 1) if common % k == 0)
        if arenas is None and len(set(counts.values())) > 1:
            raise OptionError("arenas", f"must be given, as the scene has {found}. These fit: {fitting}.")
        if common % (arenas := arenas or common):
            raise OptionError("arenas", f"cannot be {arenas}, as the scene has {found}. These fit: {fitting}.")
        return cls(arenas, tuple(each for each in behaviours for _ in range(counts[each] // arenas)))

    @property
    def names(self) -> list[str]:
        """`Striker?team=0` and `Striker?team=1` become `Striker_0` and `Striker_1`, which suit flags and metrics."""
        stems = [re.sub(r"\W+", "_", seat.name.partition("?team=")[0]) for seat in self.seats]
        return [f"{stem}_{stems[:k].count(stem)}" for k, stem in enumerate(stems)]

    @property
    def counts(self) -> Counter[str]:
        """The agents of each behaviour in the whole scene."""
        return Counter(seat.name for seat in self.seats * self.arenas)
