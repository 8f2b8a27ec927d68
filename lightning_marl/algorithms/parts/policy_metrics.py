"""Continuous policies as metrics: their mean action on one fixed observation."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.envs.actions import Box
from lightning_marl.envs.game import Game
from lightning_marl.functional.streams import Stream
from lightning_marl.networks.steps import Step

DRAWS = 256


def fixed_inputs(learner: Algorithm, noise_size: int) -> tuple[Step, Tensor]:
    """One start as a step of `DRAWS` samples, and fixed noise for them. Training's streams are not used."""
    game, seeds = learner.game, learner.seeds
    start = Stream([0], "fixed start", dtype=game.dtype).uniform(game.reset_noise)[0].to(game.device)
    observations = game.observe(game.reset(start)).flatten(1)[None, :, None].expand(len(seeds), -1, DRAWS, -1)
    step = Step(observations, learner.seats)
    return step, step.uniform(Stream(seeds, "policy metrics", device=game.device, dtype=game.dtype), noise_size)


def mean_actions(name: str, game: Game, seats: Sequence[int], action: Tensor) -> dict[str, Tensor]:
    """Each component's mean in the game's units, over the draws and those `seats` that have it.

    Args:
        action: those seats' actions side by side, `[seed, draw, seat × action]`.
    """
    means = action.mean(1).unflatten(-1, (len(seats), -1)).unbind(1)
    spaces = [space for seat in seats if isinstance(space := game.action_spaces[seat], Box)]
    units = [space.to_units(mean[:, : space.size]) for space, mean in zip(spaces, means, strict=True)]
    return {
        f"{name}/{k}": torch.stack([each[:, k] for each in units if k < each.shape[1]]).mean(0)
        for k in range(max(space.size for space in spaces))
    }
