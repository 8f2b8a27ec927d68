"""Cooperative communication."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from lightning_marl.envs.game import State
from lightning_marl.envs.particles.physics import ParticleGame
from lightning_marl.envs.particles.world import BLUE, GREEN, GREY, RED, Agent, Landmark, World


class SpeakerListener(ParticleGame):
    """The speaker knows which of three landmarks is the goal; only the listener can go there."""

    affine_view = True
    headline = ("goal_distance/listener_0",)

    def __init__(self, **kwargs: Any) -> None:
        speaker = Agent("speaker_0", 0.075, solid=False, symbols=3, colour=GREY)
        listener = Agent("listener_0", 0.075, solid=False, colour=(235, 160, 50))
        landmarks = [Landmark(0.04, colour=colour) for colour in (RED, GREEN, BLUE)]
        super().__init__([speaker, listener], landmarks, True, **kwargs)

    def view(self, world: World, seat: int) -> list[Tensor]:
        goal, message = world.signals[..., :3], world.signals[..., 3:]
        if seat == 0:
            return [0.15 + 0.5 * goal]
        return [world.velocity[..., seat, :], world.relative(world.landmarks, seat), message]

    def score(self, world: World, state: State) -> tuple[Tensor, dict[str, Tensor]]:
        distance = world.goal_distance()[..., 1]
        return torch.stack([-distance.square()] * 2, -1), {"distance": distance}

    def metrics(self, totals: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"goal_distance/listener_0": totals["distance"] / totals["steps"]}
