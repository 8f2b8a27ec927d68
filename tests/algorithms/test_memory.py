"""With a user's recurrent network, each family learns a game that needs memory."""

from pathlib import Path

import pytest
import torch

import lightning_marl as lm

RECURRENT = f"{Path(__file__).parents[2] / 'examples/my_network.py'}:Recurrent"
QUIET = {
    "evaluation.every": 0,
    "evaluation.episodes": 512,
    "checkpoint.every": 0,
    "recording.plots": False,
    "trainer.enable_progress_bar": False,
    "trainer.accelerator": "cpu",
}


class Recall(lm.Game):
    """Each of two agents sees a cue of ±1 at the first step only, and earns 1 for naming it at the third.

    Args:
        continuous: the sign of the action names the cue.
    """

    def __init__(self, continuous: bool = False):
        actions = lm.Box(1) if continuous else lm.Discrete(2)
        super().__init__(2, (2,), actions, horizon=3, terminal_horizon=True, reset_noise=2)

    def reset(self, noise):
        return {"cue": 2 * (noise < 0.5).to(self.dtype) - 1, "time": torch.zeros_like(noise)}

    def step(self, state, action, noise):
        is_right = ((action if self.discrete else action[..., 0]) > 0) == (state["cue"] > 0)
        reward = (is_right & (state["time"] == 2)).to(self.dtype)
        return lm.Outcome(state | {"time": state["time"] + 1}, reward, torch.zeros_like(is_right[..., 0]))

    def observe(self, state):
        return torch.stack([state["cue"] * (state["time"] == 0), (state["time"] == 2).to(self.dtype)], -1)


def scores(algorithm, steps, network):
    """Each agent's share of right answers in two seeds."""
    overrides = {"model.network": network, "env.continuous": algorithm == "masac", "trainer.max_steps": steps}
    if algorithm == "pg":  # At its default rate it needs thousands of iterations.
        overrides["model.lr"] = 0.3
    run = lm.fit(algorithm, Recall, seed=100, seeds=2, overrides=QUIET | overrides)
    return run.metrics.filter(like="eval/return/").tail(2).to_numpy()


SLOW = [("iql", 15), ("maddpg", 16), ("masac", 12), ("pg", 200)]


@pytest.mark.parametrize(
    ("algorithm", "steps"), [("ippo", 15), *(pytest.param(*case, marks=pytest.mark.system) for case in SLOW)]
)
def test_a_gru_recalls_the_cue_and_the_mlp_stays_at_chance(algorithm, steps):
    assert scores(algorithm, steps, RECURRENT).min() > 0.9
    assert abs(scores(algorithm, steps, "mlp") - 0.5).max() < 0.1
