"""Differential games: one move, and rewards that are smooth in every agent's number."""

from collections.abc import Callable, Sequence
from itertools import cycle, islice
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from lightning_marl.envs.drawing import Plane, agent_colour
from lightning_marl.envs.game import Image, State, constant
from lightning_marl.envs.one_shot import NumAgents, NumberGame
from lightning_marl.errors import OptionError
from lightning_marl.options import Number, Positive, validated

Name = Literal["two_hills", "zero_sum", "trigonometric", "matching_pennies", "rotational", "wolf"]
REACH = 10.0
Coordinate = Annotated[float, Field(ge=-REACH, le=REACH)]
LOW_HILL_SLOPE = 0.8
LOW_COLOUR, HIGH_COLOUR = (170, 170, 170), (70, 175, 90)
PAIRS: dict[str, Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]] = {
    "zero_sum": lambda x, y: (x * y, -x * y),
    "trigonometric": lambda x, y: (x * y.cos(), y * x.sin()),
    "matching_pennies": lambda x, y: ((x - 0.5) * (y - 0.5), (0.5 - x) * (y - 0.5)),
    "rotational": lambda x, y: (x * x / 2 + 10 * x * y, y * y / 2 - 10 * x * y),
    "wolf": lambda x, y: (2 + x - y - 2 * x * y, 1 + x - y + 2 * x * y),
}


class DifferentialGame(NumberGame):
    """Each agent names a number from −10 to 10.

    In `two_hills` all are paid max(−0.8 ‖x − low_centre‖² / s1, peak − ‖x − high_centre‖² / s2).

    Args:
        name: the rewards. All but `two_hills` are for two agents.
        num_agents: the number of agents.
        s1: the squared width of the low hill, whose top pays 0.
        s2: the squared width of the high hill; less is harder.
        peak: what the top of the high hill pays.
        low_centre: the top of the low hill. Its coordinates repeat until every agent has one.
        high_centre: the same for the high hill.
        obs_value: the constant that every agent observes.
    """

    @validated
    def __init__(
        self,
        name: Name = "two_hills",
        num_agents: NumAgents = 2,
        s1: Positive = 3.0,
        s2: Positive = 1.0,
        peak: Number = 10.0,
        low_centre: Sequence[Coordinate] = (-5.0,),
        high_centre: Sequence[Coordinate] = (5.0,),
        obs_value: Number = 1.0,
    ) -> None:
        if name != "two_hills":
            num_agents = 2
        super().__init__(num_agents, -REACH, REACH, obs_value)
        self.name, self.s1, self.s2, self.peak = name, s1, s2, peak
        centres = [self._centre("low_centre", low_centre), self._centre("high_centre", high_centre)]
        self.centres = constant(centres)
        self.headline = tuple(f"mean_action/{agent}" for agent in self.agents)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.name != "two_hills":
            unused["num_agents"] = f"{self.name} is a game of two agents"
            unused |= dict.fromkeys(("s1", "s2", "peak", "low_centre", "high_centre"), f"{self.name} has no hills")
        return unused

    def rewards(self, numbers: Tensor) -> Tensor:
        if self.name != "two_hills":
            return torch.stack(PAIRS[self.name](*numbers.unbind(-1)), -1)
        low, high = (numbers[..., None, :] - self.centres).square().sum(-1, keepdim=True).unbind(-2)
        return torch.maximum(-LOW_HILL_SLOPE * low / self.s1, self.peak - high / self.s2).expand_as(numbers)

    def surface(self, points: Tensor) -> Tensor:
        """Agent 0's reward when the first two agents play `points` `[..., 2]`, and any others do their best."""
        rest = self.centres[:, 2:].expand(*points.shape[:-1], -1, -1)
        on_each_hill = torch.cat([points[..., None, :].expand(*rest.shape[:-1], 2), rest], -1)
        return self.rewards(on_each_hill)[..., 0].amax(-1)

    def render(self, state: State) -> Image:
        """Agent 0's number runs to the right, and agent 1's upwards."""
        plane, numbers = Plane(1.25), state["numbers"]
        plane.caption(self.name)
        if self.name == "two_hills":
            low, high = (self.centres[:, :2] / REACH).tolist()
            plane.disc(low, self.s1**0.5 / REACH, LOW_COLOUR)
            plane.disc(high, self.s2**0.5 / REACH, HIGH_COLOUR)
        if state["played"]:
            plane.caption("rewards " + ", ".join(f"{reward:.2f}" for reward in self.rewards(numbers)[:2].tolist()))
            plane.disc((numbers[:2] / REACH).tolist(), 0.03, agent_colour(0))
        return plane.pixels()

    def _centre(self, option: str, coordinates: Sequence[float]) -> list[float]:
        if not coordinates:
            raise OptionError(option, f"must be a list of one or more coordinates; got {coordinates!r}.")
        return list(islice(cycle(coordinates), self.num_agents))
