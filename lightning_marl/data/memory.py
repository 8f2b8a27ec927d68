"""Refusing work that cannot fit in memory."""

import os

import torch

from lightning_marl.envs.game import Game
from lightning_marl.errors import ConfigError

GIB = 2**30


def sample_bytes(game: Game, tabulated: bool, working_floats: int = 0) -> int:
    """A low estimate of what one frame of a batch takes, with `working_floats` more for each agent."""
    observed = 0 if tabulated else 3 * torch.Size(game.observation_shape).numel()
    return game.num_agents * (16 + observed + working_floats) * game.dtype.itemsize


def require_memory(needed: int, device: torch.device, what: str, remedy: str) -> None:
    if device.type == "cuda":
        present = torch.cuda.get_device_properties(device).total_memory
    else:
        present = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > present:
        raise ConfigError(
            f"{what} needs about {needed / GIB:,.0f} GiB, and {device.type} has {present / GIB:,.0f} GiB. {remedy}"
        )
