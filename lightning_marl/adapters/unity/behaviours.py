"""What a Unity scene says about its agents, in this package's terms."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_marl.adapters.actions import ActionParts
from lightning_marl.adapters.simulator import Layout
from lightning_marl.errors import OptionError, RunError
from lightning_marl.functional.trees import Part

Array = NDArray[Any]


class CrashError(RunError):
    """A build's process has ended."""


@dataclass(frozen=True)
class Behaviour:
    """Its vector sensors are joined into one.

    Attributes:
        pictures: its visual sensors, which follow the vector in an observation.
        joint: whether its branches are one choice among all their combinations, however many.
    """

    name: str
    vector_size: int
    continuous_size: int
    branches: tuple[int, ...]
    pictures: tuple[Part, ...] = ()
    joint: bool = False

    @property
    def parts(self) -> tuple[Part, ...]:
        if not self.pictures:
            return (Part((), (self.vector_size,)),)
        return (Part(("vector",), (self.vector_size,)),) * bool(self.vector_size) + self.pictures

    @cached_property
    def actions(self) -> ActionParts:
        ones = np.ones(self.continuous_size)
        return ActionParts(self.name, self.branches, -ones, ones, self.joint)


class AgentId(NamedTuple):
    behaviour: str
    number: int


@dataclass(frozen=True)
class AgentReport:
    """One agent's request for a decision or, if `ended`, the last report of its episode. Group 0 is none."""

    agent: AgentId
    observation: Array
    reward: float = 0.0
    legal: Array | None = None
    ended: bool = False
    interrupted: bool = False
    group: int = 0
    group_reward: float = 0.0


class Team(NamedTuple):
    """The members of one of Unity's multi-agent groups or, if not `grouped`, one agent that is in none."""

    members: tuple[Behaviour, ...]
    grouped: bool = False

    def __str__(self) -> str:
        names = ", ".join(member.name for member in self.members)
        return f"a group ({names})" if self.grouped else names


@dataclass(frozen=True)
class Cast:
    """How many arenas a scene has, and the teams in one."""

    arenas: int
    teams: tuple[Team, ...]

    @classmethod
    def of(cls, counts: Mapping[Team, int], arenas: int | None) -> "Cast":
        """By default an arena has one team of every kind."""
        kinds = sorted(counts, key=str)
        found = ", ".join(f"{counts[kind]} of {kind}" for kind in kinds)
        common = math.gcd(*counts.values())
        fitting = ", ".join(str(k) for k in range(1, common + 1) if common % k == 0)
        if arenas is None and len(set(counts.values())) > 1:
            raise OptionError("arenas", f"must be given, as the scene has {found}. These fit: {fitting}.")
        if common % (arenas := arenas or common):
            raise OptionError("arenas", f"cannot be {arenas}, as the scene has {found}. These fit: {fitting}.")
        return cls(arenas, tuple(kind for kind in kinds for _ in range(counts[kind] // arenas)))

    @cached_property
    def places(self) -> list[tuple[Behaviour, int]]:
        """The behaviour of each seat in an arena, and the number of its team."""
        places = ((member, k) for k, team in enumerate(self.teams) for member in team.members)
        return sorted(places, key=lambda place: place[0].name)

    @cached_property
    def layout(self) -> Layout:
        """`Striker?team=0` and `Striker?team=1` become `Striker_0` and `Striker_1`, which suit flags and metrics."""
        seats = [behaviour for behaviour, _ in self.places]
        stems = [re.sub(r"\W+", "_", seat.name.partition("?team=")[0]) for seat in seats]
        return Layout(
            tuple(f"{stem}_{stems[:k].count(stem)}" for k, stem in enumerate(stems)),
            tuple((sum(part.size for part in seat.parts),) for seat in seats),
            tuple(seat.actions.space for seat in seats),
            parts=tuple(seat.parts for seat in seats),
        )

    @property
    def grouped(self) -> bool:
        return any(team.grouped for team in self.teams)
