"""Running Lightning without its chatter or its lasting effects on the process."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lightning_marl.console import surviving_closed_streams
from lightning_marl.errors import explaining_memory
from lightning_marl.training.threads import one_thread_by_default

# The last two print only what the user has asked for.
LEVELS = {"pytorch": logging.WARNING, "fabric": logging.WARNING}
LEVELS |= {"pytorch.profilers": logging.INFO, "pytorch.callbacks.early_stopping": logging.INFO}


@contextmanager
def ready_to_train() -> Iterator[None]:
    """Set this process up for a run, and afterwards leave it as it was."""
    with (
        surviving_closed_streams(),
        one_thread_by_default(),
        quiet_lightning(),
        explaining_memory("Lower seeds, model.hidden, or a replay method's model.buffer_size."),
    ):
        yield


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's start-up notes, and its warnings about choices that are deliberate here.

    Afterwards, undo its process-wide switch to deterministic kernels.
    """
    loggers = [logging.getLogger(f"lightning.{name}") for name in LEVELS]
    levels = [logger.level for logger in loggers]
    determinism = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "LightningCLI's args parameter")
        warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended before the epoch ended")
        warnings.filterwarnings("ignore", "GPU available but not used")
        warnings.filterwarnings("ignore", "The `srun` command is available")
        warnings.filterwarnings("ignore", r".*isinstance\(treespec, LeafSpec\)")
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="jsonargparse|lightning")
        for logger, level in zip(loggers, LEVELS.values(), strict=True):
            logger.setLevel(level)
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(determinism[0], warn_only=determinism[1])
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
