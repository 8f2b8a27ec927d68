"""A critic's squared error on replayed transitions, and the target network that follows it."""

import copy
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.algorithms.parts.critic import soft_update
from tests.algorithms.replay_parts import Scramble, advance, learner


def trained(**options):
    """A learner whose critics and targets differ, its last sample, and a function for a critic's values of that."""
    model = learner(lm.MADDPG, Scramble(discrete=False), seeds=2, critic_lr=0.05, tau=0.3, **options)
    advance(model, 2)
    steps, _ = model.rounds[-1]
    return model, steps, lambda critic: critic(steps.now, steps.now.action, steps.now.others)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("twins", [False, True])
def test_the_loss_is_the_squared_error_and_the_mean_takes_up_the_mean_error_at_once(twins, weighted):
    model, steps, values = trained(twin_critics=twins)
    weights, y = torch.ones_like(steps.reward), steps.reward + 100
    if weighted:
        weights[:, 0], weights[:, 1, :5] = 0, 0
        steps = replace(steps, weights=weights > 0)
    before = values(model.critic).detach()
    loss = model.critic.loss(values(model.critic), y, steps)
    assert_close(loss, (weights * (before - y) ** 2).sum(0).mean(-1))

    shift = (weights * (y - before).mean(0)).sum(-1, keepdim=True) / weights.sum(-1, keepdim=True).clamp_min(1)
    assert_close(values(model.critic), before + shift)
    # The network learns only the error that is left.
    rest = (weights * (values(model.critic) - y) ** 2).sum(0).mean(-1)
    assert_close(*(torch.autograd.grad(each.sum(), model.critic.network.weights) for each in (loss, rest)))


@pytest.mark.parametrize("options", [{"twin_critics": True}, {"critic_network": "gru"}])
@pytest.mark.parametrize("factor", [0.01, 100])
def test_a_change_of_units_moves_neither_a_targets_values_nor_where_it_goes(factor, options):
    model, steps, values = trained(**options)
    online, target = copy.deepcopy((model.critic, model.target_critic))
    online.rescale(factor * steps.reward, replace(steps, rescales=False))
    assert torch.equal(online.std, model.critic.std)

    online.rescale(factor * steps.reward, replace(steps, rescales=True))
    variance = (factor * steps.reward).var(-1, correction=0, keepdim=True)
    assert_close(online.std, (0.95 * model.critic.std**2 + 0.05 * variance).sqrt())
    assert torch.equal(target.std, online.std)
    assert_close(values(online), values(model.critic))
    assert_close(values(target), values(model.target_critic))
    for tau in (0.3, 1):
        assert not torch.allclose(values(target), values(online))
        soft_update(target, online, tau)
        soft_update(model.target_critic, model.critic, tau)
        assert_close(values(target), values(model.target_critic))
    assert_close(values(target), values(online))
