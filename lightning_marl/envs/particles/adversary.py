"""Physical deception."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from lightning_marl.envs.game import State
from lightning_marl.envs.particles.physics import ParticleGame
from lightning_marl.envs.particles.world import RED, Agent, DiscCount, Landmark, World
from lightning_marl.options import validated


class Adversary(ParticleGame):
    """Good agents want one of them on the goal, and the adversary far from it. It is not told the goal.

    Args:
        num_good: the number of good agents and of landmarks.
    """

    affine_view = True
    headline = ("goal_distance/adversary_0", "goal_distance/nearest_good")

    @validated
    def __init__(self, num_good: DiscCount = 2, **kwargs: Any) -> None:
        adversary = Agent("adversary_0", 0.15, solid=False, colour=RED)
        good = [Agent(f"agent_{i}", 0.15, solid=False) for i in range(num_good)]
        super().__init__([adversary, *good], [Landmark(0.08)] * num_good, True, **kwargs)

    def view(self, world: World, seat: int) -> list[Tensor]:
        goal = [world.relative(world.goal, seat)] if seat else []
        return [*goal, world.surroundings(seat)]

    def score(self, world: World, state: State) -> tuple[Tensor, dict[str, Tensor]]:
        distance = world.goal_distance()
        adversary, nearest = distance[..., 0], distance[..., 1:].amin(-1)
        reward = torch.stack([-adversary, *[adversary - nearest] * (self.num_agents - 1)], -1)
        return reward, {"adversary_distance": adversary, "good_distance": nearest}

    def metrics(self, totals: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {
            "goal_distance/adversary_0": totals["adversary_distance"] / totals["steps"],
            "goal_distance/nearest_good": totals["good_distance"] / totals["steps"],
        }
