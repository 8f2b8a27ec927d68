"""Central critics read an environment's state, and policies do not."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.adapters.global_state import flat_state
from tests.adapters.parts import Relay
from tests.toys import toy_fit, train

REPLAY = {"rollout_steps": 4, "batch_size": 16, "num_envs": 4, "updates_per_step": 2}


class Watched(Relay):
    state_space = spaces.Dict(clock=spaces.Discrete(5), luck=spaces.Box(0, 1))

    def state(self):
        return {"clock": self._time, "luck": np.array([self._luck], np.float32)}


class Broken(Relay):
    def state(self):
        return np.zeros(1 + self._time)


class Windfall(lm.Game):
    """Every agent is paid a windfall that only the global state shows."""

    def __init__(self, continuous=False):
        super().__init__(2, (1,), lm.Box(1) if continuous else lm.Discrete(2), 1, terminal_horizon=True, reset_noise=1)

    def reset(self, noise):
        return {"luck": 20 * noise}

    def step(self, state, action, noise):
        luck = state["luck"]
        return lm.Outcome(state, torch.cat([luck, luck], -1), torch.zeros_like(luck[..., 0], dtype=torch.bool))

    def observe(self, state):
        return torch.ones_like(state["luck"])[..., None, :].expand(*state["luck"].shape[:-1], 2, 1)

    def global_state(self, state):
        return state["luck"]


@pytest.mark.parametrize(
    ("kind", "continuous", "options"),
    [(lm.PPO, False, {"critic": "all"}), (lm.MADDPG, False, {}), (lm.MASAC, True, {}), (lm.SteinTeam, True, {})],
)
def test_a_central_critic_explains_what_only_the_state_shows(kind, continuous, options):
    if kind is not lm.PPO:
        options = {"rollout_steps": 2, "batch_size": 32, "reward_scale": 1.0, "updates_per_step": 4}

    def error(global_state):
        learner = train(
            kind(Windfall(continuous), hidden=[16], global_state=global_state, critic_lr=0.03, **options), 8
        )
        assert learner.networks.policies[0].seen <= 2
        return learner.iterate(learner.collector.collect())["loss/critic"].max()

    assert error(True) < 3
    assert error(False) > 20  # The windfall's variance is 33.


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.system)])
def test_batches_hold_the_state_before_and_after_each_step(workers):
    game = lm.PettingZooGame(Watched, workers=workers)
    with game.kept_open():
        batch = lm.PPO(game, critic="all", seeds=2, num_envs=3, rollout_steps=6).collector.collect()
    for part in (batch, batch["next"]):
        clock, luck = part["agents", "observation"][..., 1, :].unbind(-1)
        assert torch.equal(part["global_state"][..., :5].argmax(-1), clock.long())
        assert_close(part["global_state"][..., 5], luck)


def test_recurrent_critics_replay_it():
    learner = train(lm.MADDPG(lm.PettingZooGame(Watched), policy="gru", **REPLAY), 2)
    assert learner.critic.network.seen == 2 * 2 + 6
    assert not learner.diverged.any()


def test_a_run_loads_and_resumes_with_it():
    run = toy_fit("mappo", "pettingzoo", {"env.task": f"{__name__}:Watched"})
    model = lm.PPO.load_from_checkpoint(run.path / "checkpoints/last.ckpt")
    assert model.critic.network.seen == 2 * 2 + 6
    assert lm.resume(run.path, overrides={"trainer.max_steps": 6}).summary["steps"] == 6


def test_only_a_central_critic_asks_for_it():
    game = lm.PettingZooGame(Broken)
    assert "global_state" not in lm.PPO(game, num_envs=1).collector.collect()
    with pytest.raises(lm.RunError, match="state"):
        lm.PPO(game, critic="all", num_envs=1).collector.collect()
    assert lm.PettingZooGame(Relay).global_state_size == 0


def test_a_large_picture_is_shrunk_by_averaging():
    picture = np.zeros((560, 880, 3), np.uint8)
    picture[..., 1] = 200
    state = flat_state(picture)
    assert 2000 < len(state) < 5000
    assert (state.reshape(3, -1) == [[0], [200], [0]]).all()
