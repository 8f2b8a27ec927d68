"""Compiling the rollouts and updates of training."""

import sys
from contextlib import ExitStack
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_only, rank_zero_warn
from torch import Tensor

from lightning_marl.training.compiler import Compiler, configured, refuse

from .base import AlgorithmCallback
from .schedule import Schedule
from .signals import StopOnSignal

BEGUN = "Compiling, which takes a minute or two the first time. --trainer.compile false would start at once."


class Compiling(AlgorithmCallback):
    """Puts blocks of rollout steps and the updates through `torch.compile`. Evaluation stays eager.

    Args:
        required: a function that cannot be compiled is an error. Otherwise it runs eagerly, and the run says so.
    """

    def __init__(self, required: bool = True) -> None:
        self.required = required
        self._eager: set[str] = set()
        self._settings = ExitStack()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        algorithm = self.algorithm
        compiler = algorithm.collector.compiler = Compiler(algorithm.device, self._failed)
        if not self.required:
            compiler.eager = self._eager
        moved = (each.target for each in trainer.callbacks if isinstance(each, Schedule))  # type: ignore[attr-defined]
        compiler.scheduled = [(owner, name) for owner, name in moved if not isinstance(getattr(owner, name), Tensor)]
        self._settings.enter_context(configured())
        rank_zero_only(print)(BEGUN, file=sys.stderr)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._settings.close()
        if hasattr(self, "algorithm"):
            self.algorithm.collector.compiler = None

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)

    def state_dict(self) -> dict[str, Any]:
        return {"eager": sorted(self._eager)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._eager = set(state_dict["eager"])

    def _failed(self, name: str, reason: str) -> None:
        callbacks = self.algorithm.trainer.callbacks  # type: ignore[attr-defined]
        if any(each.received for each in callbacks if isinstance(each, StopOnSignal)):
            raise KeyboardInterrupt  # The signal has ended the C++ compiler too.
        if self.required:
            refuse(name, reason)
        self.algorithm.run_info.notes.append(note := f"{name} runs eagerly, as it cannot be compiled: {reason}")
        rank_zero_warn(note)
