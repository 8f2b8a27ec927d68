"""Navigation in which every agent has a landmark of its own."""

from typing import Any

import torch
from torch import Tensor

from lightning_marl.envs.drawing import agent_colour
from lightning_marl.envs.game import State
from lightning_marl.envs.particles.spread import Navigation
from lightning_marl.envs.particles.world import Agent, DiscCount, Landmark, World
from lightning_marl.options import validated


class SpreadAssigned(Navigation):
    """Agent i pays its distance to landmark i, and 1 for each agent that it touches.

    Args:
        num_agents: the number of agents and of landmarks.
    """

    @validated
    def __init__(self, num_agents: DiscCount = 3, **kwargs: Any) -> None:
        agents = [Agent(f"agent_{i}", 0.15, colour=agent_colour(i)) for i in range(num_agents)]
        super().__init__(agents, [Landmark(colour=agent.colour) for agent in agents], False, **kwargs)

    def score(self, world: World, state: State) -> tuple[Tensor, dict[str, Tensor]]:
        distance: Tensor = torch.linalg.vector_norm(world.position - world.landmarks, dim=-1)
        touches = self.touching(world).sum(-1, dtype=distance.dtype)
        return -(distance + touches), {"distance": distance, "touches": touches}
