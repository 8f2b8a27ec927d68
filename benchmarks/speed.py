"""Speed on one core, through the Trainer and callbacks that `fit` uses. Exits with 1 if a target is missed."""

import io
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import redirect_stderr
from pathlib import Path
from timeit import timeit
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from tensordict import TensorDictBase

from lightning_marl.api.request import setup_from
from lightning_marl.api.training import quiet_lightning

ROUNDS = 3
QUIET = {"trainer.accelerator": "cpu", "evaluation.every": 0, "evaluation.exact": False, "recording.plots": False}


class Stopwatch(Callback):
    """Times whole iterations, leaving out the first ones and the last, which evaluates."""

    def __init__(self, warm_up: int) -> None:
        self.warm_up = warm_up
        self.marks: list[float] = []

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.marks.append(time.perf_counter())

    def seconds_per_iteration(self) -> float:
        marks = self.marks[self.warm_up :]
        return (marks[-1] - marks[0]) / (len(marks) - 1)


def iteration_seconds(algorithm: str, game: str, steps: int, overrides: Mapping[str, Any], learn: bool = True) -> float:
    def no_update(batch: TensorDictBase) -> dict[str, torch.Tensor]:
        return {}

    stopwatch = Stopwatch(warm_up=steps // 10)
    with tempfile.TemporaryDirectory() as folder, quiet_lightning(), redirect_stderr(io.StringIO()):
        setup = setup_from(algorithm, game, (), {**QUIET, "trainer.max_steps": steps, **overrides})
        if not learn:
            setup.model.update = no_update  # type: ignore[method-assign]
        setup.build_trainer(Path(folder), [stopwatch]).fit(setup.model)
    return stopwatch.seconds_per_iteration()


def tabulation() -> tuple[str, bool]:
    work = {"model.hidden": [64, 64], "model.num_envs": 512}
    rounds = [
        [iteration_seconds("lola", "coin_two", 20, work | {"model.tabulate": flag}) for flag in (True, False)]
        for _ in range(ROUNDS)
    ]
    listed, plain = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
    ratio = statistics.median(plain / listed for listed, plain in rounds)
    return (
        f"LOLA on coin_two: {listed:.0f} ms tabulated, {plain:.0f} ms not: {ratio:.1f}x (target: 2.5x)",
        ratio >= 2.5,
    )


def frame_cost() -> tuple[str, bool]:
    """Lightning, the base class, logging, W&B and checkpoints: an iteration with no update, less its rollout."""
    work = {"model.num_envs": 1, "trainer.log_every_n_steps": 10}
    with quiet_lightning():
        collector = setup_from("gda", "pennies", (), work).model.collector
    rounds = [
        (iteration_seconds("gda", "pennies", 2000, work, learn=False), timeit(collector.collect, number=1000) / 1000)
        for _ in range(ROUNDS)
    ]
    whole = 1000 * statistics.median(whole for whole, _ in rounds)
    cost = 1000 * statistics.median(whole - rollout for whole, rollout in rounds)
    line = f"The frame's own cost: {cost:.2f} ms per iteration (target: under 1.5); {whole:.2f} ms with the rollout"
    return line, cost < 1.5


def main() -> int:
    os.environ["WANDB_MODE"] = "offline"
    torch.set_num_threads(1)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    missed = False
    for benchmark in (tabulation, frame_cost):
        line, met = benchmark()
        print("ok    " if met else "MISSED", line, flush=True)
        missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
