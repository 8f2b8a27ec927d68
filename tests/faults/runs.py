"""A gradient run and a replay run to break, and what it means that nothing was lost."""

from pathlib import Path

import pandas as pd
import torch
from torch.testing import assert_close

import lightning_marl as lm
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


def fit(method, out="run", changes=None, **arguments):
    game, settings = METHODS[method]
    return lm.fit(method, game, out=out, overrides=settings | (changes or {}), **arguments)


def words(method, out="run", changes=None):
    """The same as a command line that starts the run or continues it."""
    game, settings = METHODS[method]
    flags = [f"--{key}={value}" for key, value in (settings | (changes or {})).items()]
    return ["fit", method, game, *flags, "--auto_resume", *([f"--out={out}"] if out else [])]


def learned_state(path):
    """Weights, optimisers, and each rank's games and replay buffer."""
    checkpoint = torch.load(Path(path, "checkpoints/last.ckpt"), weights_only=True)
    moments = [optimizer["state"] for optimizer in checkpoint["optimizer_states"]]
    assert any(moments)
    ranks = [[rank[part] for part in ("collector", "algorithm")] for rank in checkpoint["lightning_marl"]["ranks"]]
    return checkpoint["state_dict"], moments, ranks


def assert_nothing_lost(path, unbroken):
    assert_close(learned_state(path), learned_state(unbroken), rtol=0, atol=0)
    runs = lm.load(path), lm.load(unbroken)
    pd.testing.assert_frame_equal(*(without_times(run.metrics) for run in runs), check_exact=True)
    first, second = ({**run.summary, "train_seconds": None} for run in runs)
    assert first == second
    assert first["status"] == "finished"
    assert not list(Path(path).rglob("*.partial"))
