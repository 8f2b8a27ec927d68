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
from lightning_marl.envs.episodes import advance, restart
from lightning_marl.training.quiet import quiet_lightning
from lightning_marl.training.setups import setup_from
from lightning_marl.training.startup import claim_process
from lightning_marl.training.trainer import build_trainer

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


def train(algorithm: str, game: str, overrides: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as folder, quiet_lightning():
        setup = setup_from(algorithm, game, (), ENDLESS | overrides)
        build_trainer(setup, Path(folder), [Paced()]).fit(setup.model)


@torch.inference_mode()
def step(game: str, copies: int) -> None:
    """Uniform play with observations and restarts."""
    played = lm.make_game(game)
    state, step_count = played.reset(torch.rand(copies, played.reset_noise)), torch.zeros(copies, dtype=torch.long)
    pacer = Pacer(WARM_UP)
    while True:
        action = torch.randint(played.action_size, (copies, played.num_agents))
        taken = advance(played, state, step_count, action, torch.rand(copies, played.step_noise))
        state, step_count = taken.outcome.state, taken.step_count.masked_fill(taken.done, 0)
        if taken.done.any():
            state = restart(played, state, taken.done, torch.rand(copies, played.reset_noise))
        played.observe(state)
        pacer.tick(copies)


if __name__ == "__main__":
    claim_process()  # as the command does
    arguments = json.loads(sys.argv[1])
    globals()[arguments.pop("work")](**arguments)
