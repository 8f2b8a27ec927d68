"""Saving checkpoints. Lightning's own callback misses the last step under manual optimisation."""

import time
import traceback
import warnings
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from lightning_marl.errors import DivergedError, lacks_memory
from lightning_marl.options import CountOrZero, NonNegative, Number, validated
from lightning_marl.runs.checkpoints import LAST
from lightning_marl.runs.folder import RunFolder
from lightning_marl.runs.rollback import WholeIteration

from .base import AlgorithmCallback, find
from .resuming import Resuming

MAX_SAVING_SHARE = 0.1


# As a Checkpoint, Lightning runs it after all other callbacks.
class Checkpointing(AlgorithmCallback, Checkpoint):
    """Saves periodically, when training is stopped or fails, and at the end.

    Args:
        every: iterations between saves of last.ckpt; 0 does not count iterations.
        keep_every: also keep step_N.ckpt at this interval; 0 keeps none.
        keep_above: also keep step_N.ckpt whenever, after step 0, a seed's evaluation reaches this team return.
        every_seconds: also save last.ckpt once it is this old, or ten times as old as it took to save if that is
            longer; 0 ignores the clock.
    """

    @validated
    def __init__(
        self,
        every: CountOrZero = 100,
        keep_every: CountOrZero = 0,
        keep_above: Number | None = None,
        every_seconds: NonNegative = 60.0,
    ) -> None:
        self.every, self.every_seconds = every, every_seconds
        self.keep_every, self.keep_above = keep_every, keep_above
        self._whole: WholeIteration | None = None
        self._rescued: WholeIteration | None = None

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._last = RunFolder(trainer.default_root_dir).checkpoints / LAST
        self.refuse_to_overwrite(self._last)
        self._resumed_step = self.algorithm.iteration if trainer.ckpt_path else None
        self._saved_step: int | None = None
        self._due = time.monotonic() + self.every_seconds
        if self.algorithm.iteration == 0:  # so that the first evaluation can be stopped
            self._mark(trainer)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.algorithm.iteration > 0:
            self._mark(trainer)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        algorithm, step = self.algorithm, self.algorithm.iteration
        self.reporting.send()  # a resumed run does not repeat this step, so its row must be out first
        algorithm.run_info.interruptible = False
        # Callbacks may have asked to stop on one process alone: only rank 0's hear the report.
        trainer.should_stop = trainer.strategy.reduce_boolean_decision(trainer.should_stop, all=False)
        overdue = trainer.strategy.reduce_boolean_decision(time.monotonic() >= self._due, all=False)
        if self._scored_high(trainer) or (self.keep_every and step % self.keep_every == 0):
            self._save(trainer, f"step_{step}.ckpt")
        periodic = (self.every and step % self.every == 0) or (self.every_seconds and overdue)
        if algorithm.finished or periodic or (trainer.should_stop and step >= (trainer.min_steps or 0)):
            self._save(trainer, LAST)
        if not (algorithm.finished or algorithm.run_info.stop_signal):
            self._mark(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.algorithm.run_info.interruptible = False
        if self._saved_step != self.algorithm.iteration:  # the loop ended on max_epochs, or made no step
            self.reporting.send()
            self._save(trainer, LAST)
        self._whole = None

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.rescue(trainer, exception)
        self._rescued = None

    def rescue(self, trainer: Trainer, exception: BaseException) -> WholeIteration | None:
        """Go back to the last whole iteration and save it. Returns it, unless there is none or it was not saved.

        Another callback may call this first, to learn the outcome.
        """
        whole, self._whole = self._whole, None
        if whole is None or isinstance(exception, DivergedError):
            return self._rescued
        if starved := lacks_memory(exception):
            traceback.clear_frames(exception.__traceback__)  # they hold the iteration's tensors
        try:
            whole.restore()
            step = self.algorithm.iteration
            if step == 0 and not self.algorithm.run_info.stop_signal:
                return None
            if step not in (self._saved_step, self._resumed_step):
                whole.save(self._last)
        except Exception as error:  # noqa: BLE001  (raising it would hide the cause, and skip all clean-up)
            if not (starved and lacks_memory(error)):
                warnings.warn(f"The steps since the last checkpoint were not saved: {error}", stacklevel=2)
            return None
        if trainer.world_size == 1:
            exception.add_note(f"Step {step} is saved, and the run in {self._last.parent.parent} can be resumed.")
        self._rescued = whole
        return whole

    def _mark(self, trainer: Trainer) -> None:
        self._whole = WholeIteration(trainer, self.algorithm, find(trainer, Resuming).mark())
        self.algorithm.run_info.interruptible = True

    def _scored_high(self, trainer: Trainer) -> bool:
        report = self.reporting.last
        if self.keep_above is None or report is None or report.step != self.algorithm.iteration:
            return False
        if "eval/team_return" not in report.metrics:
            return False
        high = bool((report.metrics["eval/team_return"][~report.diverged] >= self.keep_above).any())
        # All processes must save together, and an external simulator may give each another score. Rank 0's is logged.
        return bool(trainer.strategy.broadcast(high))

    def _save(self, trainer: Trainer, name: str) -> None:
        self._whole, began = None, time.monotonic()  # a save that fails is not tried again
        trainer.save_checkpoint(self._last.with_name(name), weights_only=False)
        if name == LAST:
            now, self._saved_step = time.monotonic(), self.algorithm.iteration
            self._due = now + max(self.every_seconds, (now - began) / MAX_SAVING_SHARE)
