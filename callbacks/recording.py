"""Keeping the run folder's record."""

import warnings
from dataclasses import replace
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from lightning_marl.algorithms.reporting import Report
from lightning_marl.analysis.summary import write_summary
from lightning_marl.errors import DivergedError, RunError
from lightning_marl.runtime.run_folder import RunFolder

from .base import AlgorithmCallback


class Recording(AlgorithmCallback):
    """Writes metrics.jsonl, summary.json and the figures into the Trainer's `default_root_dir`.

    Args:
        plots: draw the figures when training ends.
    """

    def __init__(self, plots: bool = True) -> None:
        self.plots = plots
        self._folder: RunFolder | None = None  # set on rank 0 while training
        self._latest: Report | None = None
        self._last_lines: list[str] = []

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            folder = RunFolder(trainer.default_root_dir)
            self.refuse_to_overwrite(folder.metrics.path)
            self._folder, self._latest = folder, None
            if self.algorithm.iteration == 0:
                self._last_lines = []
            folder.metrics.keep_until(self.algorithm.iteration, self._last_lines)
            write_summary(self._folder, self.algorithm, "running")

    def on_report(self, report: Report) -> None:
        assert self._folder is not None
        if self._latest is not None and self._latest.step == report.step:
            # A run that ends early is evaluated after its last step was logged, and a step has one row.
            report = replace(report, metrics=self._latest.metrics | report.metrics)
            self._folder.metrics.keep_until(report.step - 1)
        self._latest = report
        self._last_lines = self._folder.metrics.append(report)

    def state_dict(self) -> dict[str, Any]:
        return {"last_lines": self._last_lines}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._last_lines = state_dict["last_lines"]

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if self._folder is not None:
            self._folder.metrics.sync()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        algorithm = self.algorithm
        frames = round(algorithm.played()[0].double().mean().item())
        progress = {"steps": algorithm.iteration, "frames": frames, "train_seconds": round(algorithm.seconds, 3)}
        self._close("stopped" if trainer.should_stop and not algorithm.finished else "finished", progress)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        abrupt = "interrupted" if isinstance(exception, KeyboardInterrupt) else "failed"
        try:
            self._close("diverged" if isinstance(exception, DivergedError) else abrupt)
        except RunError as error:  # as on a full disk; raising it would hide the cause and skip all clean-up
            self._folder = None
            warnings.warn(f"The run's record is out of date: {error}", stacklevel=2)

    def _close(self, status: str, progress: dict[str, Any] | None = None) -> None:
        if self._folder is not None:
            plots = self.plots and status not in ("interrupted", "failed")
            write_summary(self._folder, self.algorithm, status, progress, plots)
            self._folder = None
