"""Saying what to lower when a run cannot fit in memory, or has run out of it."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lightning_marl.algorithms.lineup import members_of
from lightning_marl.algorithms.off_policy import OffPolicy
from lightning_marl.errors import OutOfMemoryError, lacks_memory
from lightning_marl.functional.capacity import frame_size, require_memory
from lightning_marl.runs.folder import RunFolder
from lightning_marl.settings.cli import Setup

SIZES = {
    "an evaluation": ("evaluation.episodes", "env.horizon"),
    "saving a checkpoint": ("model.buffer_size", "model.hidden"),
    "training": ("model.num_envs", "model.rollout_steps", "model.batch_size", "model.buffer_size", "model.hidden"),
}


def require_run_fits(setup: Setup) -> float:
    """Call it before a batch and the replay buffer are allocated. Returns the least share of memory that it takes."""
    model, game, trainer = setup.model, setup.model.game, setup.settings["trainer"]
    # The processes divide a batch and the buffer among them. On a CPU, those of one node share its memory.
    shares = trainer["num_nodes"] * (trainer["devices"] if setup.device_type == "cuda" else 1)
    observed = 0 if model.collector.tabulate else game.packed_size
    # An external environment's episodes may be far shorter than its limit, and a batch holds only what is played.
    steps = model.collector.rollout_steps or (1 if game.is_external else game.episode_steps)
    batch = model.num_envs * steps * frame_size(game.num_agents, observed)
    row = game.num_agents * (2 * (1 if game.one_hot_observations else game.packed_size) + 2)
    buffer = row * sum(x.buffer.capacity for x in members_of(model) if isinstance(x, OffPolicy) and x.keeps_buffer)
    weights, seeds = sum(each.numel() for each in model.parameters() if each.requires_grad), len(model.seeds)
    return require_memory(
        setup.device_type, trainer["precision"] // 8, weights, seeds * batch // shares, seeds * buffer // shares
    )


@contextmanager
def explaining_training_memory(settings: Mapping[str, Any], folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not lacks_memory(error):
            raise
        work = _work_of(error)
        sizes = [name for name in SIZES[work] if settings[name.partition(".")[0]].get(name.partition(".")[2])]
        message = f"ran out of memory in {work}. Lower {' or '.join(filter(None, [', '.join(sizes), 'seeds']))}."
        if any(folder.checkpoints.glob("*.ckpt")):
            message += f" The last checkpoint in {folder.path} stands."
        raise OutOfMemoryError(message) from error


def _work_of(error: BaseException) -> str:
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").endswith(".evaluation"):
            return "an evaluation"
        if frame.f_code.co_name == "save_checkpoint":
            return "saving a checkpoint"
    return "training"
