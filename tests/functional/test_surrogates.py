import itertools

import pytest
import torch
from scipy.stats import norm
from torch.testing import assert_close

from lightning_marl.functional.differentiable import ExactDerivatives
from lightning_marl.functional.gaussian import clipped_log_density, gaussian_entropy
from lightning_marl.functional.returns import Episodes
from lightning_marl.functional.surrogates import clipped_surrogate, dice_coefficients, discounted_past, mean_past
from tests import oracles


def test_clipping_removes_only_the_gradient_that_would_move_further():
    ratio = torch.tensor([0.5, 1.1, 1.5, 0.5, 1.1, 1.5], requires_grad=True)
    gain = clipped_surrogate(ratio, torch.tensor([2.0, 2, 2, -2, -2, -2]), torch.tensor(0.2))
    assert gain.tolist() == pytest.approx([1, 2.2, 2.4, -1.6, -2.2, -3])
    assert torch.autograd.grad(gain.sum(), ratio)[0].tolist() == [2, 2, 0, 0, -2, -2]


def test_the_past_restarts_with_each_episode():
    advantage, done = torch.tensor([4.0, 8, 2, 6, 1]), torch.tensor([False, False, True, False, False])
    assert discounted_past(advantage, done, 0.5).tolist() == [0, 2, 5, 0, 3]
    assert mean_past(advantage, Episodes(done)).tolist() == [0, 4, 6, 0, 6]


def test_a_clipped_action_has_the_mass_of_its_tail():
    action, limit = torch.tensor([-1.0, 0.2, 1, 1]), torch.tensor([1, 1, 1, torch.inf])
    log_std = torch.tensor(0.7).log()
    law = norm(0.4, 0.7)
    expected = [law.logcdf(-1), law.logpdf(0.2), law.logsf(1), law.logpdf(1)]
    assert clipped_log_density(action, torch.tensor(0.4), log_std, limit).tolist() == pytest.approx(expected, rel=1e-5)
    assert gaussian_entropy(log_std).item() == pytest.approx(law.entropy())


def test_a_far_tail_that_is_not_used_leaves_gradients_finite():
    mean = torch.tensor(-0.9, requires_grad=True)
    clipped_log_density(torch.tensor(0.9), mean, torch.tensor(-15.0), torch.tensor(1.0)).backward()
    assert mean.grad.isfinite()


def test_dice_has_the_true_derivatives_up_to_the_third():
    """All 64 plays of a 3-round prisoner's dilemma, under an arbitrary baseline."""
    generator, gamma = torch.Generator().manual_seed(0), 0.9
    logits, baseline, *vectors = torch.randn(4, 2, 5, generator=generator, dtype=torch.float64)
    logits.requires_grad_()
    joint = torch.tensor(list(itertools.product(range(4), repeat=3)))
    state = torch.cat([torch.full((64, 1), 4), joint[:, :2]], 1)
    signs = 1 - 2 * torch.stack([joint // 2, joint % 2])
    log_prob = torch.nn.functional.logsigmoid(signs * logits[:, state])
    discounts = gamma ** torch.arange(3, dtype=torch.float64)
    rewards, chance = oracles.PRISONERS[:, joint] * discounts, log_prob.sum((0, 2)).exp()[:, None]
    advantage = chance.detach() * (rewards.flip(-1).cumsum(-1).flip(-1) - discounts * baseline[:, state])

    def derivative(y, cotangent=None):
        return torch.autograd.grad(y, logits, cotangent, create_graph=True)[0]

    true = torch.stack([derivative((chance * rewards[agent]).sum())[agent] for agent in range(2)])
    estimate = derivative(log_prob, dice_coefficients(log_prob[None], advantage[None])[0])
    assert_close(estimate, true, rtol=0, atol=1e-12)
    for vector in vectors:
        estimate, true = derivative(estimate, vector), derivative(true, vector)
        assert true.abs().max() > 0.01
        assert_close(estimate, true, rtol=0, atol=1e-12)


def test_exact_derivatives_of_three_agents_match_one_pass_per_pair():
    generator = torch.Generator().manual_seed(0)
    weights, vector, rate = torch.randn(3, 2, 3, 4, generator=generator, dtype=torch.float64)
    mixing = torch.randn(12, 3, generator=generator, dtype=torch.float64)

    def objectives(weights):
        return (weights.flatten(-2) @ mixing).sin()

    ours, plain = ExactDerivatives(objectives, weights), oracles.ExactDerivatives(objectives, weights)
    assert_close(ours.gradient, plain.gradient)
    assert_close(ours.mixed(vector), plain.mixed(vector))
    assert_close(ours.shaping(rate), plain.shaping(rate))
