"""What a particle world holds, and the geometry that scenarios describe it with."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from lightning_marl.envs.drawing import Colour

MAX_COUNT = 16  # of each kind of agent or landmark
DiscCount = Annotated[int, Field(ge=1, le=MAX_COUNT)]
RED, GREEN, BLUE, GREY = (217, 70, 70), (70, 175, 90), (70, 105, 217), (130, 130, 130)


@dataclass(frozen=True)
class Agent:
    """A disc of mass 1. One with `symbols` stands still, and its action is a message of that length."""

    name: str
    radius: float = 0.05
    solid: bool = True
    force: float = 5.0
    max_speed: float | None = None
    symbols: int = 0
    colour: Colour = BLUE


@dataclass(frozen=True)
class Landmark:
    """A disc that never moves. It starts with both coordinates within `extent` of the origin."""

    radius: float = 0.05
    solid: bool = False
    extent: float = 1.0
    colour: Colour = GREY


class World(NamedTuple):
    """The parts of a state.

    Attributes:
        position: `[..., agent, 2]`.
        velocity: `[..., agent, 2]`.
        landmarks: `[..., landmark, 2]`.
        goal: where the goal landmark is, `[..., 1, 2]`; `[..., 0, 2]` in a world without one.
        signals: the goal landmark as a one-hot if there is one, then each speaker's last message, `[..., k]`.
    """

    position: Tensor
    velocity: Tensor
    landmarks: Tensor
    goal: Tensor
    signals: Tensor

    def relative(self, points: Tensor, seat: int) -> Tensor:
        """`[..., k, 2]` as seen from one agent, `[..., 2k]`."""
        return (points - self.position[..., seat, None, :]).flatten(-2)

    def surroundings(self, seat: int) -> Tensor:
        """The landmarks and then the other agents, as seen from one agent."""
        return self.relative(torch.cat([self.landmarks, without(self.position, seat)], -2), seat)

    def goal_distance(self) -> Tensor:
        """`[..., agent]`."""
        return distances(self.position, self.goal).squeeze(-1)


def distances(first: Tensor, second: Tensor) -> Tensor:
    """From each of `[..., m, 2]` to each of `[..., n, 2]`: `[..., m, n]`."""
    if torch.compiler.is_compiling():  # `cdist` cannot be fused.
        return (first.unsqueeze(-2) - second.unsqueeze(-3)).square().sum(-1).sqrt()
    return torch.cdist(first, second, compute_mode="donot_use_mm_for_euclid_dist")


def without(points: Tensor, seat: int) -> Tensor:
    """`[..., agent, 2]` less one agent's row."""
    return torch.cat([points[..., :seat, :], points[..., seat + 1 :, :]], -2)
