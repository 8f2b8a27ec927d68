"""Cooperative navigation."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from lightning_marl.envs.game import State
from lightning_marl.envs.particles.physics import ParticleGame
from lightning_marl.envs.particles.world import Agent, DiscCount, Landmark, World, distances
from lightning_marl.options import Fraction, validated


class Navigation(ParticleGame):
    """What agents who head for landmarks see and report. Its `score` gives the events "distance" and "touches"."""

    affine_view = True
    headline = ("landmark_distance", "collisions")

    def view(self, world: World, seat: int) -> list[Tensor]:
        *batch, agents, _ = world.position.shape
        # Nobody speaks, but mpe2 keeps room for the others' messages.
        silence = world.position.new_zeros(*batch, 2 * (agents - 1))
        return [world.velocity[..., seat, :], world.position[..., seat, :], world.surroundings(seat), silence]

    def metrics(self, totals: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {
            "landmark_distance": totals["distance"].sum(1) / (self.num_agents * totals["steps"]),
            "collisions": totals["touches"].sum(1) / (2 * totals["episodes"]),
        }


class Spread(Navigation):
    """Agents cover as many landmarks between them, and avoid touching each other.

    Args:
        num_agents: the number of agents and of landmarks.
        local_ratio: the weight of an agent's own collisions in its reward; the rest is on the team's distance.
    """

    @validated
    def __init__(self, num_agents: DiscCount = 3, local_ratio: Fraction = 0.5, **kwargs: Any) -> None:
        agents = [Agent(f"agent_{i}", 0.15) for i in range(num_agents)]
        super().__init__(agents, [Landmark()] * num_agents, False, **kwargs)
        self.tunable["local_ratio"] = local_ratio

    def score(self, world: World, state: State) -> tuple[Tensor, dict[str, Tensor]]:
        distance = distances(world.landmarks, world.position).amin(-1).sum(-1, keepdim=True)
        touches = self.touching(world).sum(-1, dtype=distance.dtype)
        reward = distance.lerp(touches, self.tuned(state, "local_ratio")).neg_()
        return reward, {"distance": distance, "touches": touches}
