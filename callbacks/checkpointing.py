"""Saving checkpoints. Lightning's own callback misses the last step under manual optimisation."""

from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from lightning_marl import checks
from lightning_marl.runtime.checkpoints import LAST
from lightning_marl.runtime.run_folder import RunFolder

from .base import AlgorithmCallback


# As a Checkpoint, Lightning runs it after all other callbacks.
class Checkpointing(AlgorithmCallback, Checkpoint):
    """Saves periodically, when training is stopped, and at the end.

    Args:
        every: iterations between saves of last.ckpt; 0 saves only on stopping.
        keep_every: also keep step_N.ckpt at this interval; 0 keeps none.
        keep_above: also keep step_N.ckpt whenever, after step 0, a seed's evaluation reaches this team return.
    """

    def __init__(self, every: int = 100, keep_every: int = 0, keep_above: float | None = None) -> None:
        self.every = checks.count("every", every, low=0)
        self.keep_every = checks.count("keep_every", keep_every, low=0)
        self.keep_above = None if keep_above is None else checks.number("keep_above", keep_above)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.refuse_to_overwrite(RunFolder(trainer.default_root_dir).checkpoints / LAST)
        self._saved_step = self.algorithm.iteration

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._saved_step != self.algorithm.iteration:  # the loop ended on max_epochs
            self._save(trainer, LAST)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        step, high = self.algorithm.iteration, self._scored_high(trainer)
        # Callbacks may have asked to stop on one process alone: only rank 0's hear the report.
        self.algorithm.send_report()
        trainer.should_stop = trainer.strategy.reduce_boolean_decision(trainer.should_stop, all=False)
        if high or (self.keep_every and step % self.keep_every == 0):
            self._save(trainer, f"step_{step}.ckpt")
        if self.algorithm.finished or trainer.should_stop or (self.every and step % self.every == 0):
            self._save(trainer, LAST)
            self._saved_step = step

    def _scored_high(self, trainer: Trainer) -> bool:
        report = self.algorithm.pending_report
        if self.keep_above is None or report is None or "eval/team_return" not in report.metrics:
            return False
        high = bool((report.metrics["eval/team_return"][~report.diverged] >= self.keep_above).any())
        # All processes must save together, and an outside simulator may give each another score. Rank 0's is logged.
        return bool(trainer.strategy.broadcast(high))

    def _save(self, trainer: Trainer, name: str) -> None:
        self.algorithm.send_report()  # a resumed run does not repeat this step, so its row must be out first
        trainer.save_checkpoint(RunFolder(trainer.default_root_dir).checkpoints / name, weights_only=False)
