"""Predator and prey."""

from collections.abc import Mapping
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from lightning_marl.envs.game import State
from lightning_marl.envs.particles.physics import ParticleGame
from lightning_marl.envs.particles.world import GREEN, MAX_COUNT, RED, Agent, DiscCount, Landmark, World, without
from lightning_marl.options import validated

CATCH = 10.0


class Tag(ParticleGame):
    """Slow adversaries chase fast prey around obstacles, and are all paid for each touch.

    Args:
        num_adversaries: the number of chasers.
        num_good: the number of prey.
        num_obstacles: the number of solid landmarks.
    """

    affine_view = True
    headline = ("catches",)

    @validated
    def __init__(
        self,
        num_adversaries: DiscCount = 3,
        num_good: DiscCount = 1,
        num_obstacles: Annotated[int, Field(ge=0, le=MAX_COUNT)] = 2,
        **kwargs: Any,
    ) -> None:
        self.num_adversaries = num_adversaries
        chasers = [Agent(f"adversary_{i}", 0.075, force=3, max_speed=1, colour=RED) for i in range(num_adversaries)]
        prey = [Agent(f"agent_{i}", 0.05, force=4, max_speed=1.3, colour=GREEN) for i in range(num_good)]
        super().__init__([*chasers, *prey], [Landmark(0.2, solid=True, extent=0.9)] * num_obstacles, False, **kwargs)

    def view(self, world: World, seat: int) -> list[Tensor]:
        other_chasers = self.num_adversaries - (seat < self.num_adversaries)
        prey_velocity = without(world.velocity, seat)[..., other_chasers:, :].flatten(-2)
        return [world.velocity[..., seat, :], world.position[..., seat, :], world.surroundings(seat), prey_velocity]

    def score(self, world: World, state: State) -> tuple[Tensor, dict[str, Tensor]]:
        chasers = self.num_adversaries
        caught = self.touching(world)[..., chasers:, :chasers].sum(-1, dtype=self.dtype)
        catches = caught.sum(-1)
        # Prey pay for straying, or they would run for ever.
        out = world.position[..., chasers:, :].abs()
        straying = torch.where(out < 1, 10 * (out - 0.9), (2 * out - 2).exp()).clamp(0, 10).sum(-1)
        reward = torch.cat([*[CATCH * catches[..., None]] * chasers, -CATCH * caught - straying], -1)
        return reward, {"catches": catches}

    def metrics(self, totals: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"catches": totals["catches"] / totals["episodes"]}
