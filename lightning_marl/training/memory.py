"""Saying what to lower when a run has run out of memory."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lightning_marl.errors import OutOfMemoryError, lacks_memory
from lightning_marl.runs.folder import RunFolder

SIZES = {
    "an evaluation": ("evaluation.episodes", "env.horizon"),
    "saving a checkpoint": ("model.buffer_size", "model.hidden"),
    "training": ("model.num_envs", "model.rollout_steps", "model.batch_size", "model.buffer_size", "model.hidden"),
}


@contextmanager
def explaining_training_memory(settings: Mapping[str, Any], folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not lacks_memory(error):
            raise
        work = _work_of(error)
        sizes = [name for name in SIZES[work] if settings[name.partition(".")[0]].get(name.partition(".")[2])]
        message = f"ran out of memory in {work}. Lower {', '.join(sizes)}{' or ' * bool(sizes)}seeds."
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
