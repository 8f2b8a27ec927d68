"""Our side of a timing: training through the Trainer and callbacks that `fit` uses, or collection alone."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from tensordict import TensorDictBase

import lightning_marl as lm
from benchmarks.turns import Pacer
from lightning_marl.api.request import setup_from
from lightning_marl.api.training import quiet_lightning
from lightning_marl.runtime.allocator import keep_freed_memory

WARM_UP = 3
ENDLESS = {"trainer.max_steps": 10**6, "trainer.accelerator": "cpu", "recording.plots": False}
ENDLESS |= {"evaluation.every": 0, "evaluation.exact": False}


class Paced(Callback):
    def __init__(self) -> None:
        self.pacer = Pacer(WARM_UP)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: object, batch: TensorDictBase, batch_idx: int
    ) -> None:
        self.pacer.tick(int(batch["collector", "mask"].count_nonzero()))  # reading it also waits for a GPU


def no_update(batch: TensorDictBase) -> dict[str, torch.Tensor]:
    return {}


def train(algorithm: str, game: str, overrides: dict[str, Any], learn: bool = True) -> None:
    with tempfile.TemporaryDirectory() as folder, quiet_lightning():
        setup = setup_from(algorithm, game, (), ENDLESS | overrides)
        if not learn:
            setup.model.update = no_update  # type: ignore[method-assign]
        setup.build_trainer(Path(folder), [Paced()]).fit(setup.model)


def collect(algorithm: str, game: str, overrides: dict[str, Any]) -> None:
    """The rollouts of such a training."""
    with quiet_lightning():
        collector = setup_from(algorithm, game, (), ENDLESS | overrides).model.collector
    Pacer(WARM_UP).repeat(collector.collect, collector.frames_per_batch)


def step(game: str, copies: int) -> None:
    """Uniform play on the game's own rules, without a state table, with observations, restarts and the record."""
    keep_freed_memory()
    played = lm.make_game(game)
    policies = [lm.scripted(played, "uniform", seat) for seat in range(played.num_agents)]
    collector = lm.Collector(played, lambda: policies, [0], copies, rollout_steps=25)
    Pacer(WARM_UP).repeat(collector.collect, collector.frames_per_batch)


if __name__ == "__main__":
    arguments = json.loads(sys.argv[1])
    globals()[arguments.pop("work")](**arguments)
