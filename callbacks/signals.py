"""Stopping cleanly on SIGINT and SIGTERM."""

import signal
from types import FrameType
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer

from lightning_marl.runtime.launcher import handle_stop_signals

from .base import AlgorithmCallback


class StopOnSignal(AlgorithmCallback):
    """Finishes the iteration, then stops all processes, whichever got the signal. A second Ctrl-C stops at once."""

    def __init__(self) -> None:
        self._received = 0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        self._received = 0
        # Lightning installs this shortly before training starts. Its own exits with status 0 and saves nothing, and
        # sends a message that the other ranks do not expect.
        trainer._signal_connector._sigterm_notifier_fn = self._note  # type: ignore[method-assign, assignment]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning puts the old handlers back once every callback has ended, so the final writes are covered.
        handle_stop_signals(self._note)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        agreed = self._received
        if trainer.world_size > 1:
            numbers = torch.tensor(agreed, device=pl_module.device)
            torch.distributed.all_reduce(numbers, torch.distributed.ReduceOp.MAX)
            agreed = int(numbers)
        if agreed:
            self.algorithm.stop_signal, trainer.should_stop = agreed, True

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, KeyboardInterrupt):
            self.algorithm.stop_signal = signal.SIGINT

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self._received == signal.SIGINT:
            raise KeyboardInterrupt
        self._received = number
