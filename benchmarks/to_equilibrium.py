"""The CPU time that `fit mavpg coin` trains for, until NashConv is 0.1. As a script, it runs in the release too."""

import math
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

import lightning_marl as lm

GOAL, EVERY = 0.1, 5


class StopAtGoal(Callback):
    seconds = math.inf

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._trainer = trainer

    def on_report(self, report: Any) -> None:
        if report.metrics.get("exact/nash_conv", [math.inf])[0] <= GOAL:
            self.seconds, self._trainer.should_stop = min(self.seconds, report.seconds), True


def seconds_to_goal(seed: int) -> float:
    overrides = {"evaluation.every": EVERY, "evaluation.episodes": 8, "recording.plots": False}
    with tempfile.TemporaryDirectory() as folder:
        stop = StopAtGoal()
        overrides |= {"trainer.enable_progress_bar": False}
        lm.fit("mavpg", "coin", seed=seed, out=Path(folder, "run"), overrides=overrides, callbacks=[stop])
    return stop.seconds


if __name__ == "__main__":
    time.perf_counter = time.process_time  # A run's own clock leaves out evaluation.
    print(seconds_to_goal(int(sys.argv[1])))
