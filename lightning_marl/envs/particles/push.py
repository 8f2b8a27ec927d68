"""Keep-away."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from lightning_marl.envs.game import State
from lightning_marl.envs.particles.physics import ParticleGame
from lightning_marl.envs.particles.world import RED, Agent, Landmark, World

LANDMARK_COLOURS = (0.1, 0.9, 0.1, 0.1, 0.1, 0.9)


class Push(ParticleGame):
    """The agent heads for the goal. The adversary, who is not told the goal, wants to be nearer to it."""

    affine_view = True
    headline = ("goal_distance/adversary_0", "goal_distance/agent_0")

    def __init__(self, **kwargs: Any) -> None:
        super().__init__([Agent("adversary_0", colour=RED), Agent("agent_0")], [Landmark()] * 2, True, **kwargs)

    def view(self, world: World, seat: int) -> list[Tensor]:
        velocity = world.velocity[..., seat, :]
        if seat == 0:
            return [velocity, world.surroundings(seat)]
        # mpe2 shows the agent colours: its own, which is tinted like the goal, and the landmarks'.
        own_colour = 0.25 + 0.5 * torch.nn.functional.pad(world.signals, (1, 0))
        colours = velocity.new_tensor(LANDMARK_COLOURS).expand(*velocity.shape[:-1], -1)
        landmarks, adversary = world.surroundings(seat).split_with_sizes([4, 2], -1)
        return [velocity, world.relative(world.goal, seat), own_colour, landmarks, colours, adversary]

    def score(self, world: World, state: State) -> tuple[Tensor, dict[str, Tensor]]:
        distance = world.goal_distance()
        adversary, agent = distance.unbind(-1)
        return torch.stack([agent - adversary, -agent], -1), {"distance": distance}

    def metrics(self, totals: Mapping[str, Tensor]) -> dict[str, Tensor]:
        distance = totals["distance"] / totals["steps"][:, None]
        return {f"goal_distance/{agent}": distance[:, seat] for seat, agent in enumerate(self.agents)}
