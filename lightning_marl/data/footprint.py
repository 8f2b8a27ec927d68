"""What a batch takes in memory."""

import torch

from lightning_marl.envs.game import Game


def sample_bytes(game: Game, tabulated: bool, working_floats: int = 0) -> int:
    """A low estimate of what one frame of a batch takes, with `working_floats` more for each agent."""
    observed = 0 if tabulated else 3 * torch.Size(game.observation_shape).numel()
    return game.num_agents * (16 + observed + working_floats) * game.dtype.itemsize
