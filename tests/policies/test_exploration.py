import numpy as np
import pytest
import torch

import lightning_marl as lm
from tests.algorithms.replay_parts import Scramble, Wage, learner, set_outputs


def noisy_actions(horizon, centre=0.0, **options):
    """`[copy, time, agent × component]` of two batches from actors that would play `centre`."""
    model = learner(lm.MADDPG, Wage(horizon=horizon, actions=lm.Box(2)), num_envs=2000, rollout_steps=20, **options)
    set_outputs(model.actor, [np.arctanh(centre)] * 2)
    return torch.cat([model.collector.collect() for _ in range(2)], 2)["agents", "action"][0].flatten(2).numpy()


def test_the_noise_has_its_known_deviation_and_memory_across_batches_and_is_independent():
    x = noisy_actions(horizon=99) / 0.3
    assert x[:, 20:].std() == pytest.approx(0.3797, abs=0.005)
    assert np.corrcoef(x[:, 19].ravel(), x[:, 20].ravel())[0, 1] == pytest.approx(0.85, abs=0.01)
    assert np.corrcoef(x[:, -1].T) == pytest.approx(np.eye(4), abs=0.07)


def test_the_noise_is_advanced_before_use_and_cleared_between_episodes():
    x = noisy_actions(horizon=7) / 0.3
    assert x[:, ::7].std((0, 2)) == pytest.approx([0.2] * 6, abs=0.007)
    assert np.corrcoef(x[:, 6].ravel(), x[:, 7].ravel())[0, 1] == pytest.approx(0, abs=0.04)


def test_noisy_actions_are_clipped_around_the_greedy_one():
    x = noisy_actions(horizon=99, centre=0.5, noise=5)
    assert (x.min(), np.median(x), x.max()) == pytest.approx((-1, 0.5, 1), abs=0.04)


def test_epsilon_greedy_spreads_over_legal_actions_and_breaks_ties_by_index():
    model = learner(lm.IQL, Scramble((1,), (4,)), epsilon=0.3)
    set_outputs(model.q, [9, 2, 2, 1])
    legal = torch.tensor([False, True, True, True]).view(1, 1, 1, 4)
    chances, _ = model.exploring_policy().probabilities(torch.zeros(1, 1, 1, 1).double(), legal, {})
    assert chances.flatten().tolist() == pytest.approx([0, 0.8, 0.1, 0.1])


@pytest.mark.parametrize(("kind", "options"), [(lm.IQL, {"epsilon": 0.5}), (lm.MADDPG, {})])
def test_exploration_is_legal(kind, options):
    played = learner(kind, Scramble(actions=(3, 2, 4)), num_envs=200, **options).collector.collect()["agents"]
    assert played["action_mask"].gather(-1, played["action"][..., None]).all()


def test_each_copy_and_agent_explores_on_its_own():
    model = learner(lm.IQL, Wage(), epsilon=0.75, num_envs=2, rollout_steps=1000)
    set_outputs(model.q, [1, 0, 0])
    strays = model.collector.collect()["agents", "action"][0].transpose(1, 2).flatten(0, 1) != 0
    assert np.corrcoef(strays.numpy()) == pytest.approx(np.eye(4), abs=0.1)
