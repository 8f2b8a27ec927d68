import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.algorithms.parts.critic import Critic
from lightning_marl.functional.streams import Stream
from lightning_marl.networks.sharing import Sharing
from tests.networks import own
from tests.toys import Corridor, train


class Samples:
    """A batch in which all samples count alike."""

    rescales = True

    def mean(self, x):
        return x.mean(2)

    def overall_mean(self, x):
        return x.mean(2, keepdim=True)


def critic_and_inputs(agents=2, std=1.0):
    network = lm.mlp(3, [4], 1, agents, Stream([0, 1], "critic"))
    network.sharing = Sharing("ab", agents == 1)
    critic = Critic(network, std).double()
    return critic, torch.randn(2, 2, 50, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("agents", [1, 2])
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_scale_follows_the_targets_and_no_value_moves(agents, scale):
    critic, x = critic_and_inputs(agents)
    before, target = critic(x), scale * torch.tensor([4.0, 6.0]).double().repeat(2, 2, 25)
    for _ in range(600):
        critic.rescale(target, Samples())
    assert_close(critic(x), before)
    # It shrinks only as far as the last layer's weights allow.
    assert critic.std.flatten().tolist() == pytest.approx([scale] * 2 * agents, rel=1e-6, abs=0.05)


def test_a_users_critic_is_rescaled_without_moving_any_value():
    model = train(lm.GDA(Corridor(), critic_network=own.Net, num_envs=8).double(), 2)
    rollout, std = model.rollout(model.collector.collect()), model.critic.std.clone()
    before = model.critic(rollout.now)
    model.critic.rescale(100 * rollout.reward, rollout)
    assert (model.critic.std > 2 * std).all()
    assert before.std(2).all()
    assert_close(model.critic(rollout.now), before)


def test_constant_targets_never_overflow_the_last_layer():
    critic, x = critic_and_inputs()
    before = critic.float()(x.float())
    for _ in range(2000):
        critic.rescale(torch.ones(2, 2, 50), Samples())
    assert_close(critic(x.float()), before, rtol=1e-3, atol=1e-3)


def test_rewards_of_zero_teach_nothing_and_the_first_others_set_the_scale():
    model = lm.GDA(lm.MatrixGame(payoffs=[[[0, 0], [0, 0]]] * 2, horizon=3), num_envs=8)
    before = model.actor.weights.clone()
    model.iterate(model.collector.collect())
    assert torch.equal(model.actor.weights, before)
    model.critic.rescale(torch.tensor([0.0, 2e-6]).expand(1, 2, 2), Samples())
    assert model.critic.std.flatten().tolist() == pytest.approx([1e-6] * 2)


@pytest.mark.parametrize("options", [{}, {"critic_target": "td0"}, {"rollout_steps": 2}])
@pytest.mark.parametrize(("terminal", "horizon", "value"), [(False, 5, 150), (True, 1, 1.5)])
def test_one_batch_brings_the_values_to_their_level(options, terminal, horizon, value):
    """A pay of 1.5 per step is worth 1.5 / (1 − 0.99) for ever."""
    game = lm.MatrixGame(payoffs=[[[1.5] * 2] * 2] * 2, horizon=horizon, terminal_horizon=terminal, discount=0.99)
    model = lm.GDA(game, num_envs=4, **options).double()
    rollout = model.observe(model.collector.collect())
    advantage, target, _ = model.advantages(rollout)
    model.fit_critic(rollout, target)
    assert_close(target, torch.full_like(target, value))
    assert_close(rollout.values(model.critic)[0], target)
    assert advantage.abs().max() < 1e-9


def test_without_a_discount_or_an_ending_the_level_stays():
    critic, _ = critic_and_inputs()
    assert not critic.recentre(torch.ones(2, 2, 50).double(), torch.zeros(2, 2, 50).double(), Samples()).any()
