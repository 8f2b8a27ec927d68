"""A gradient run and a replay run to break, and what it means that nothing was lost."""

import itertools
from pathlib import Path

import lightning
import pandas as pd
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.envs.matrix import MatrixGame
from lightning_marl.envs.table import StateTable
from tests.toys import TOY, without_times

COMMON = TOY | {"seeds": 2, "checkpoint.every": 2, "model.hidden": [8], "model.rollout_steps": 4, "env.horizon": 6}
# Episodes run on across checkpoints, a schedule moves, and the buffer wraps on step 3.
METHODS = {
    "ippo": ("ipd", COMMON | {"model.policy": "mlp", "lr.end": 0.001, "lr.steps": 6}),
    "iql": (
        "ipd",
        COMMON
        | {"model.batch_size": 8, "model.buffer_size": 80, "model.warmup_frames": 32, "model.updates_per_step": 2}
        | {"epsilon.end": 0.1, "epsilon.steps": 6},
    ),
}
RARELY = {"checkpoint.every": 100}


class Ambush(lightning.Callback):
    """Has the game, or its state table, run `action` once: on its third step after iteration `after`."""

    def __init__(self, after, action):
        self.after, self.action, self.steps = after, action, {kind: kind.step for kind in (MatrixGame, StateTable)}

    def on_fit_start(self, trainer, module):
        calls = itertools.count(1)

        def ambushed(game, *arguments):
            if module.iteration == self.after and next(calls) == 3:
                for kind, step in self.steps.items():
                    kind.step = step
                self.action()
            return self.steps[type(game)](game, *arguments)

        for kind in self.steps:
            kind.step = ambushed


def fit(method, out="run", changes=None, **arguments):
    game, settings = METHODS[method]
    return lm.fit(method, game, out=out, overrides=settings | (changes or {}), **arguments)


def words(method, out="run", changes=None):
    """The same as a command line that starts the run or continues it."""
    game, settings = METHODS[method]
    flags = [f"--{key}={value}" for key, value in (settings | (changes or {})).items()]
    return ["fit", method, game, *flags, "--auto_resume", *([f"--out={out}"] if out else [])]


def saved_step(path="run"):
    return torch.load(Path(path, "checkpoints/last.ckpt"))["global_step"]


def learned_state(path):
    """Weights, optimisers, and each rank's games and replay buffer."""
    checkpoint = torch.load(Path(path, "checkpoints/last.ckpt"), weights_only=True)
    moments = [value for name, value in checkpoint["state_dict"].items() if name.endswith("optimizer.mean_square")]
    assert any(each.any() for each in moments) or checkpoint["lightning_marl"]["settings"]["algorithm"] not in METHODS
    ranks = [[rank[part] for part in ("collector", "algorithm")] for rank in checkpoint["lightning_marl"]["ranks"]]
    return checkpoint["state_dict"], ranks


def assert_nothing_lost(path, unbroken):
    assert_close(learned_state(path), learned_state(unbroken), rtol=0, atol=0)
    runs = lm.load(path), lm.load(unbroken)
    pd.testing.assert_frame_equal(*(without_times(run.metrics) for run in runs), check_exact=True)
    first, second = ({**run.summary, "train_seconds": None} for run in runs)
    assert first == second, (first, second)
    assert first["status"] == "finished"
    assert not list(Path(path).rglob("*.partial"))
