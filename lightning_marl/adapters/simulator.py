"""What an adapter implements: a batch of parallel environments that keep their own state."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_marl.envs.game import Box, Discrete, Image, Shape

Flags = NDArray[np.bool_]
Numbers = NDArray[np.float64]
Seeds = NDArray[np.int64]
Parameters = Mapping[str, Numbers]


@dataclass(frozen=True)
class Layout:
    """An environment's agents and spaces, and the time limit that it states, if any."""

    agents: tuple[str, ...]
    observation_shapes: tuple[Shape, ...]
    action_spaces: tuple[Discrete | Box, ...]
    horizon: int | None = None

    def to_plain(self) -> dict[str, Any]:
        """In a form that a checkpoint can hold."""
        return vars(self) | {"action_spaces": [dict(vars(space)) for space in self.action_spaces]}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Layout":
        spaces = tuple((Box if "low" in space else Discrete)(**space) for space in plain["action_spaces"])
        return cls(plain["agents"], plain["observation_shapes"], spaces, plain["horizon"])


@dataclass(frozen=True)
class Frame:
    """What the environments show after a reset or a step. Rows that were not asked for are not read.

    An agent that acted, and is now neither present nor terminated, was truncated.

    Attributes:
        observation: `[env, agent, *shape]`, padded with zeros; for an agent that has just ended, its final one.
        legal: `[env, agent, action]`, false where an action is forbidden.
        present: `[env, agent]`, who acts in the next step.
        reward: `[env, agent]`.
        terminated: `[env, agent]`, whom the rules have just taken out.
        ended: `[env]`, where the episode is over.
        counted: `[env]`, false where an episode that ended is left out of the logged returns.
    """

    observation: Numbers
    legal: Flags
    present: Flags
    reward: Numbers
    terminated: Flags
    ended: Flags
    counted: Flags

    @classmethod
    def blank(cls, layout: Layout, num_envs: int) -> "Frame":
        """To be filled in: all zeros, with every action legal and nobody present."""
        seats = num_envs, len(layout.agents)
        return cls(
            observation=np.zeros((*seats, *map(max, zip(*layout.observation_shapes, strict=True)))),
            legal=np.ones((*seats, max(space.size for space in layout.action_spaces)), bool),
            present=np.zeros(seats, bool),
            reward=np.zeros(seats),
            terminated=np.zeros(seats, bool),
            ended=np.zeros(num_envs, bool),
            counted=np.ones(num_envs, bool),
        )

    @classmethod
    def joined(cls, frames: Sequence["Frame"]) -> "Frame":
        if len(frames) == 1:
            return frames[0]
        return cls(*(np.concatenate([getattr(frame, each.name) for frame in frames]) for each in fields(cls)))


@dataclass(frozen=True)
class SimulatorRequest:
    """What a simulator is opened for.

    Attributes:
        purpose: the collector's: "collect", "evaluate" or "play", for instance. "describe" only reads the layout.
        whole_episodes: all environments are reset together, and none is stepped again once it has ended.
    """

    num_envs: int
    purpose: str
    whole_episodes: bool = True


class Simulator(ABC):
    """Parallel environments. The collector applies the horizon, and resets each one that has ended.

    Attributes:
        stale: set it when the environments have lost their episodes between two batches; all are then reset.
    """

    stale = False

    def __init__(self, layout: Layout, num_envs: int) -> None:
        self.layout, self.num_envs = layout, num_envs

    @abstractmethod
    def reset(self, which: Flags, seeds: Seeds, parameters: Parameters) -> Frame:
        """Start an episode where `which` is true. Every array is `[env]`, and one seed's parameters are equal."""

    @abstractmethod
    def step(self, which: Flags, action: NDArray[Any]) -> Frame:
        """Play `action`, `[env, agent]` if discrete, or else `[env, agent, size]` in the boxes' own units."""

    def render(self) -> Image | None:
        """The first environment as RGB, `[height, width, 3]`, if it can be drawn."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release everything, also after a failure."""


Opener = Callable[[SimulatorRequest], Simulator]


class Joined(Simulator):
    """Simulators side by side. Each is called only for its own environments, so it runs as it would alone."""

    def __init__(self, open_part: Opener, requests: Sequence[SimulatorRequest]) -> None:
        self.parts: list[Simulator] = []
        with ExitStack() as opened:
            for request in requests:
                self.parts.append(open_part(request))
                opened.callback(self.parts[-1].close)
            self._opened = opened.pop_all()
        super().__init__(self.parts[0].layout, sum(part.num_envs for part in self.parts))

    @property
    def stale(self) -> bool:  # type: ignore[override]
        return any(part.stale for part in self.parts)

    def reset(self, which: Flags, seeds: Seeds, parameters: Parameters) -> Frame:
        def reset(part: Simulator, rows: slice) -> Frame:
            return part.reset(which[rows], seeds[rows], {name: values[rows] for name, values in parameters.items()})

        return self._each(which, reset)

    def step(self, which: Flags, action: NDArray[Any]) -> Frame:
        return self._each(which, lambda part, rows: part.step(which[rows], action[rows]))

    def render(self) -> Image | None:
        return self.parts[0].render()

    def close(self) -> None:
        self._opened.close()

    def _each(self, which: Flags, call: Callable[[Simulator, slice], Frame]) -> Frame:
        frames = [
            call(part, rows) if which[rows].any() else Frame.blank(self.layout, part.num_envs)
            for part, rows in zip(self.parts, spans(part.num_envs for part in self.parts), strict=True)
        ]
        return Frame.joined(frames)


def spans(sizes: Iterator[int]) -> Iterator[slice]:
    """Consecutive slices of those sizes."""
    return itertools.starmap(slice, itertools.pairwise(itertools.accumulate(sizes, initial=0)))
