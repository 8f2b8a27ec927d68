"""Showing progress: a live bar in a terminal, and plain lines in a log file."""

import sys
import time
from datetime import timedelta
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar as Bar
from rich.table import Table
from rich.text import Text

from lightning_marl.console import forgiving
from lightning_marl.formatting import format_number
from lightning_marl.runs.measurements import Report
from lightning_marl.runs.summary import headline

from .base import AlgorithmCallback

SECONDS_BETWEEN_LINES = 10
SECONDS_BETWEEN_REDRAWS = 0.2
MAX_METRICS = 7


class Progress(AlgorithmCallback, ProgressBar):
    """Shows steps, frames per second over all seeds, the time left and the latest evaluation."""

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._live: Live | None = None
        self._metrics: dict[str, float] = {}
        self._rate = 0.0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        AlgorithmCallback.setup(self, trainer, pl_module, stage)
        ProgressBar.setup(self, trainer, pl_module, stage)

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._console = Console(file=sys.stderr and forgiving(sys.stderr))
        self._first_step, self._began = trainer.global_step, time.perf_counter()
        self._first_frames = int(self.algorithm.played()[0].sum())
        self._next_draw = self._began + SECONDS_BETWEEN_REDRAWS
        if self._enabled and self._console.is_terminal:
            self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False)
            self._live.start()

    def on_report(self, report: Report) -> None:
        self._rate = (report.frames.sum() - self._first_frames) / (time.perf_counter() - self._began)
        if shown := [name for name in headline(self.algorithm) if name in report.metrics]:
            means, _ = report.over_seeds()
            self._metrics = {name: means[name] for name in shown[:MAX_METRICS] if name in means}

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if time.perf_counter() >= self._next_draw:
            self._draw()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._draw()
        self._stop()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._stop()

    def _draw(self) -> None:
        now, step, total = time.perf_counter(), self.trainer.global_step, self.trainer.max_steps
        self._next_draw = now + (SECONDS_BETWEEN_REDRAWS if self._live else SECONDS_BETWEEN_LINES)
        parts = [f"step {step}/{total}" if total > 0 else f"step {step}"]
        parts += [f"{self._rate:,.0f} frames/s"] if self._rate else []
        if total > 0 and step > self._first_step:
            left = (now - self._began) * (total - step) / (step - self._first_step)
            parts.append(f"{timedelta(seconds=round(min(left, 1e12)))} left")
        status = "  ".join(parts)
        metrics = "  ".join(f"{name.split('/', 1)[1]} {format_number(value)}" for name, value in self._metrics.items())
        if self._live:
            line = Table.grid(padding=(0, 2))
            line.add_row(Bar(total if total > 0 else None, step, width=28), Text(status))
            self._live.update(Group(line, Text(metrics, style="cyan")), refresh=True)
        elif self._enabled:
            self._console.out(f"{status}  {metrics}", highlight=False)

    def _stop(self) -> None:
        live, self._live = self._live, None
        if live:
            live.stop()
