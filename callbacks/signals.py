"""Stopping cleanly on SIGINT, SIGTERM and SIGHUP."""

import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer

from lightning_marl.errors import Interrupted, RunError
from lightning_marl.files import write_atomically
from lightning_marl.runs.folder import RunFolder
from lightning_marl.training.launcher import handle_stop_signals
from lightning_marl.training.strategy import is_lost_rank

from .base import AlgorithmCallback

PATIENCE_SECONDS = 3
POLL_SECONDS = 0.2
NUDGE = signal.SIGURG  # ignored by default, so one that arrives after training does no harm


class StopOnSignal(AlgorithmCallback):
    """Stops all processes after the iteration, whichever got the signal. A second Ctrl-C stops at once.

    Beside `Checkpointing`, it waits three seconds for the iteration and its evaluation, and then gives them up.
    """

    def __init__(self) -> None:
        self.received, self._deadline = 0, float("inf")
        self._ended: threading.Event | None = None
        self._notice: Path | None = None  # a rank that gives up writes this file to tell the others

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        self.received, self._deadline, self._trainer = 0, float("inf"), trainer
        self.algorithm.run_info.stop_signal = 0
        self._notice = RunFolder(trainer.default_root_dir).stop_notice if trainer.world_size > 1 else None
        if self._notice and trainer.is_global_zero:
            self._notice.unlink(missing_ok=True)
        # Lightning installs this shortly before training starts. Its own exits with status 0 and saves nothing, and
        # sends a message that the other ranks do not expect.
        trainer._signal_connector._sigterm_notifier_fn = self._note  # type: ignore[method-assign, assignment]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning puts the old handlers back once every callback has ended, so the final writes are covered.
        if handle_stop_signals(self._note):
            signal.signal(NUDGE, self._give_up)
            self._callers_error, self._ended = sys.exception(), threading.Event()
            threading.Thread(target=self._watch, args=(self._ended,), daemon=True).start()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        agreed = self.received
        if trainer.world_size > 1:
            numbers = torch.tensor(agreed, device=pl_module.device)
            torch.distributed.all_reduce(numbers, torch.distributed.ReduceOp.MAX)
            agreed = int(numbers)
        if agreed:
            self.algorithm.run_info.stop_signal, trainer.should_stop = agreed, True
            trainer.fit_loop.epoch_loop.min_steps, trainer.fit_loop.min_epochs = None, 0  # a signal cannot wait

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._stop_watching()
        if not hasattr(self, "algorithm"):  # the error came before this callback's setup
            return
        if not isinstance(exception, KeyboardInterrupt):
            self.algorithm.run_info.stop_signal = self._noticed() if is_lost_rank(exception) else 0
            return
        self.algorithm.run_info.stop_signal = self.received or signal.SIGINT
        if self._notice and not self._noticed():
            with suppress(RunError):  # the others then report the lost contact
                write_atomically(self._notice, b"%d" % self.algorithm.run_info.stop_signal)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._stop_watching()

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self.received == signal.SIGINT and not self._trainer.interrupted:
            raise KeyboardInterrupt
        self.received, self._deadline = number, min(self._deadline, time.monotonic() + PATIENCE_SECONDS)

    def _noticed(self) -> int:
        """The signal on which another rank gave up, or 0."""
        try:
            return int(self._notice.read_bytes()) if self._notice else 0
        except OSError:
            return 0

    def _watch(self, ended: threading.Event) -> None:
        while not ended.wait(POLL_SECONDS):
            if number := self._noticed():
                self.received, self._deadline = number, 0
            if time.monotonic() >= self._deadline and self.algorithm.run_info.interruptible:
                signal.pthread_kill(threading.main_thread().ident or 0, NUDGE)

    def _give_up(self, number: int, frame: FrameType | None) -> None:
        """Raises wherever the main thread is, even in a user's code, unless an error is being handled there."""
        handling = self._trainer.interrupted or sys.exception() is not self._callers_error
        if time.monotonic() >= self._deadline and self.algorithm.run_info.interruptible and not handling:
            self.algorithm.run_info.stop_signal = self.received
            raise Interrupted(self.received, Path(self._trainer.default_root_dir))

    def _stop_watching(self) -> None:
        ended, self._ended = self._ended, None
        if ended is not None:
            ended.set()
