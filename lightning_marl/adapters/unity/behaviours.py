"""What a Unity scene says about its agents, in this package's terms."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_marl.adapters.actions import joint_choice
from lightning_marl.adapters.simulator import Layout
from lightning_marl.envs.game import Box, Discrete, Shape
from lightning_marl.errors import ConfigError, OptionError

Array = NDArray[Any]


@dataclass(frozen=True)
class Behaviour:
    """Its vector sensors are joined into one, and its branches into one choice among all their combinations.

    Attributes:
        visual_shapes: of its camera and grid sensors, which are left out.
    """

    name: str
    observation_size: int
    continuous_size: int
    branches: tuple[int, ...]
    visual_shapes: tuple[Shape, ...] = ()

    def __post_init__(self) -> None:
        if self.continuous_size and self.branches:
            raise ConfigError(f"the behaviour {self.name} mixes continuous and discrete actions; give it one kind.")
        if self.visual_shapes and not self.observation_size:
            raise ConfigError(f"the behaviour {self.name} has only visual sensors; give it a vector or ray sensor.")

    @property
    def space(self) -> Discrete | Box:
        return Box(self.continuous_size) if self.continuous_size else joint_choice(self.name, self.branches)

    def split(self, actions: Array) -> Array:
        """From combinations `[agent]` to `[agent, branch]`; the last branch counts fastest."""
        return np.stack(np.unravel_index(actions, self.branches), axis=1)


class AgentId(NamedTuple):
    behaviour: str
    number: int


@dataclass(frozen=True)
class AgentReport:
    """One agent's request for a decision or, if `ended`, the last report of its episode."""

    agent: AgentId
    observation: Array
    reward: float = 0.0
    legal: Array | None = None
    ended: bool = False
    interrupted: bool = False
    group: int = 0


@dataclass(frozen=True)
class Cast:
    """How many arenas a scene has, and the behaviour of each seat in one."""

    arenas: int
    seats: tuple[Behaviour, ...]

    @classmethod
    def of(cls, counts: Mapping[Behaviour, int], arenas: int | None) -> "Cast":
        """By default an arena has one agent of every behaviour."""
        behaviours = sorted(counts, key=lambda behaviour: behaviour.name)
        found = ", ".join(f"{counts[behaviour]} of {behaviour.name}" for behaviour in behaviours)
        common = math.gcd(*counts.values())
        fitting = ", ".join(str(k) for k in range(1, common + 1) if common % k == 0)
        if arenas is None and len(set(counts.values())) > 1:
            raise OptionError("arenas", f"must be given, as the scene has {found}. These fit: {fitting}.")
        if common % (arenas := arenas or common):
            raise OptionError("arenas", f"cannot be {arenas}, as the scene has {found}. These fit: {fitting}.")
        for each in (each for each in behaviours if each.visual_shapes):
            shapes = ", ".join(map(str, each.visual_shapes))
            warnings.warn(f"{each.name} learns from its vector sensors, without the visual {shapes}.", stacklevel=2)
        return cls(arenas, tuple(each for each in behaviours for _ in range(counts[each] // arenas)))

    @cached_property
    def layout(self) -> Layout:
        """`Striker?team=0` and `Striker?team=1` become `Striker_0` and `Striker_1`, which suit flags and metrics."""
        stems = [re.sub(r"\W+", "_", seat.name.partition("?team=")[0]) for seat in self.seats]
        return Layout(
            tuple(f"{stem}_{stems[:k].count(stem)}" for k, stem in enumerate(stems)),
            tuple((seat.observation_size,) for seat in self.seats),
            tuple(seat.space for seat in self.seats),
        )

    @property
    def counts(self) -> Counter[str]:
        """The agents of each behaviour in the whole scene."""
        return Counter(seat.name for seat in self.seats * self.arenas)
