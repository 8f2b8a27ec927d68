"""Lightning's own Trainer, with the strategy and the plugins that a run needs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar, Timer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from lightning_marl.errors import ConfigError
from lightning_marl.runs.checkpoints import SafeCheckpointIO
from lightning_marl.settings.cli import Setup
from lightning_marl.signatures import Configurable
from lightning_marl.training.strategy import ExplicitDDP, JoinedRanks


def build_trainer(
    setup: Setup, folder: Path, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = ()
) -> Trainer:
    try:
        arguments = setup.trainer_arguments(folder)
        switches = {ProgressBar: arguments["enable_progress_bar"], Checkpoint: arguments["enable_checkpointing"]}
        switched_off = tuple(kind for kind, is_on in switches.items() if not is_on)
        ours = [
            each for each in setup.callbacks if not (isinstance(each, switched_off) and isinstance(each, Configurable))
        ]
        if arguments["max_time"] is not None:
            ours.insert(0, _TimeLimit(arguments["max_time"]))
        savers = [each for each in callbacks if isinstance(each, Checkpoint)]  # last.ckpt must hold what they did
        several = arguments["num_nodes"] * arguments["devices"] > 1
        # Naming the environment keeps Lightning from taking over a Slurm job's signals and ranks.
        has_joined = several and torch.distributed.is_initialized()
        cluster = JoinedRanks(arguments["devices"]) if has_joined else LightningEnvironment()
        logger = arguments["logger"]
        arguments |= {
            "max_epochs": -1,
            "max_time": None,
            "accelerator": setup.device_type,
            "strategy": ExplicitDDP() if several else "auto",
            "plugins": [SafeCheckpointIO(), cluster],
            "deterministic": "warn" if arguments["deterministic"] else None,
            "logger": [*_listed(logger), *loggers] or logger is True,
            "callbacks": [*_listed(arguments["callbacks"]), *savers, *ours, *(x for x in callbacks if x not in savers)],
            "default_root_dir": folder,
        }
        trainer = Trainer(**arguments)
    except (MisconfigurationException, ImportError, TypeError, ValueError) as error:
        if isinstance(error, ConfigError):
            raise
        raise ConfigError(f"the trainer's options cannot be used: {error}") from error
    # Lightning guesses this from RANK or SLURM_PROCID, and would mute the loggers of a task that trains alone.
    rank_zero_only.rank = trainer.global_rank  # type: ignore[attr-defined]
    return trainer


class _TimeLimit(Timer):
    """`max_time` for one command. Lightning's timer counts earlier commands too, so a resumed run would stop."""

    def __init__(self, duration: Any) -> None:
        try:
            super().__init__(duration)
        except (MisconfigurationException, AttributeError, OverflowError, TypeError) as error:
            raise ConfigError(
                f"trainer.max_time takes DD:HH:MM:SS, or such as {{hours: 2}}; got {duration!r}."
            ) from error
        if (self.time_remaining() or 0) <= 0:
            raise ConfigError(f"trainer.max_time must be above 0; got {duration!r}.")

    def state_dict(self) -> dict[str, Any]:
        return {}

    def on_train_end(self, trainer: Trainer, model: Any) -> None:
        if not model.finished and (self.time_remaining() or 0) <= 0:
            model.run_info.notes.append(f"trainer.max_time stopped training at step {model.iteration}.")


def _listed(value: object) -> list[object]:
    if isinstance(value, bool | None):
        return []
    return value if isinstance(value, list) else [value]
