"""Lightning's Trainer, narrowed to the options that act on these algorithms."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import lightning.pytorch as pl
import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from lightning_marl import checks
from lightning_marl.errors import OptionError
from lightning_marl.runs.checkpoints import SafeCheckpointIO
from lightning_marl.training.allocator import keep_freed_memory
from lightning_marl.training.strategy import ExplicitDDP, JoinedRanks

MAX_CPU_PROCESSES = 64
MAX_NODES = 4096


def device_type(accelerator: str) -> str:
    if accelerator == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return "cpu" if accelerator == "cpu" else "cuda"


class Trainer(pl.Trainer):
    """Runs an algorithm.

    Args:
        max_steps: the number of iterations.
        accelerator: `auto` is CUDA when present, else the CPU; `gpu` means `cuda`.
        devices: processes to train with on each node, one per GPU.
        num_nodes: machines to train on. With more than one, start the processes with torchrun or srun.
        precision: 32-bit or 64-bit floats.
        log_every_n_steps: iterations per row of metrics, which holds their average.
        deterministic: use only deterministic kernels, which an exact resume on a GPU needs.
        enable_progress_bar: show progress.
        logger: further Lightning loggers: a class name, a `class_path` with `init_args`, or a list of these.
    """

    def __init__(
        self,
        max_steps: int = 300,
        accelerator: Literal["auto", "cpu", "cuda", "gpu"] = "auto",
        devices: int = 1,
        num_nodes: int = 1,
        precision: Literal[32, 64, "32-true", "64-true"] = 32,
        log_every_n_steps: int = 10,
        deterministic: bool = False,
        enable_progress_bar: bool = True,
        logger: Sequence[Logger] = (),
        callbacks: Sequence[pl.Callback] = (),
        default_root_dir: Path | None = None,
    ) -> None:
        device = device_type(accelerator)
        if device == "cuda" and not torch.cuda.is_available():
            raise OptionError("accelerator", f"cannot be '{accelerator}': PyTorch finds no GPU. Use 'cpu'.")
        checks.count("devices", devices, high=torch.cuda.device_count() if device == "cuda" else MAX_CPU_PROCESSES)
        several = checks.count("num_nodes", num_nodes, high=MAX_NODES) * devices > 1
        # Naming the environment keeps Lightning from taking over a Slurm job's signals and ranks.
        cluster = JoinedRanks(devices) if several and torch.distributed.is_initialized() else LightningEnvironment()
        keep_freed_memory()
        super().__init__(
            max_steps=checks.count("max_steps", max_steps, high=10**12),
            max_epochs=-1,
            accelerator=device,
            devices=devices,
            num_nodes=num_nodes,
            strategy=ExplicitDDP() if several else "auto",
            plugins=[SafeCheckpointIO(), cluster],
            precision=precision,
            log_every_n_steps=checks.count("log_every_n_steps", log_every_n_steps),
            deterministic="warn" if deterministic else None,
            logger=list(logger) or False,
            callbacks=[each for each in callbacks if enable_progress_bar or not isinstance(each, ProgressBar)],
            enable_progress_bar=enable_progress_bar,
            enable_model_summary=False,
            default_root_dir=default_root_dir,
        )
        # Lightning guesses this from RANK or SLURM_PROCID, and would mute the loggers of a task that trains alone.
        rank_zero_only.rank = self.global_rank  # type: ignore[attr-defined]
