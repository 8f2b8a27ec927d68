"""The check that the JAX baseline does our work: from the same weights and noise it must reach the same weights."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks import peers
from benchmarks.turns import ROOT, Program
from lightning_marl import MAVPG
from lightning_marl.envs.parallel import BLOCK_STEPS
from lightning_marl.functional.streams import Stream
from lightning_marl.training.quiet import quiet_lightning
from lightning_marl.training.setups import setup_from

ITERATIONS, EPISODES, TOLERANCE = 3, 16, 1e-8


def same_update() -> tuple[str, bool]:
    work = {"seeds": 2, "model.hidden": [64, 64], "model.num_envs": EPISODES, "trainer.accelerator": "cpu"}
    with quiet_lightning():
        model = setup_from("lola", "coin_two", (), work).model.double()
    assert isinstance(model, MAVPG)
    start, noise = _weights(model), [_noise(model, iteration) for iteration in range(ITERATIONS)]
    for _ in range(ITERATIONS):
        model.iterate(model.collector.collect())
    end, gaps = _weights(model), []
    with tempfile.TemporaryDirectory() as folder:
        given, out = (str(Path(folder, name)) for name in ("given.npz", "out.npz"))
        np.savez(given, allow_pickle=False, **start, **{name: [each[name] for each in noise] for name in noise[0]})
        for tabulate in (False, True):
            arguments: dict[str, object] = {"given": given, "out": out, "tabulate": tabulate}
            program = Program("benchmarks.peers.jax_lola", arguments, peers.python_of("jax"))
            subprocess.run(program.command(), cwd=ROOT, env=program.environment(), check=True)
            gaps += [np.abs(np.load(out)[name] - end[name]).max() for name in end]
    gap, moved = np.max(gaps), min(np.abs(end[name] - start[name]).max() for name in end)
    line = f"JAX's weights differ from ours by {gap:.0e} after {ITERATIONS} iterations that move them by {moved:.0e}"
    return f"{line} (target: under {TOLERANCE:.0e})", bool(gap < TOLERANCE < moved / 1000)


def _weights(model: MAVPG) -> dict[str, np.ndarray]:
    return {
        "actor": model.actor.weights.detach().numpy().copy(),
        "critic": model.critic.network.weights.detach().numpy().copy(),
    }


def _noise(model: MAVPG, iteration: int) -> dict[str, np.ndarray]:
    """What the collector will draw, in its order."""
    game, stream = model.game, Stream(model.seeds, *model.collector.key, iteration, dtype=torch.float64)
    reset = stream.uniform(EPISODES, game.reset_noise)
    widths = game.num_agents, game.step_noise
    blocks = [
        [stream.uniform(BLOCK_STEPS, EPISODES, n) for n in widths] for _ in range(game.episode_steps // BLOCK_STEPS)
    ]
    action, respawn = (torch.cat(column, 1) for column in zip(*blocks, strict=True))
    return {"reset": reset.numpy(), "action": action.numpy(), "respawn": respawn.numpy()}
