import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torchrl.objectives.value.functional import generalized_advantage_estimate

from lightning_marl.functional.returns import Episodes, discounted_returns, gae, td_errors


def test_each_seed_can_have_its_own_discount():
    reward, gammas = torch.rand(2, 3, 4, 300, dtype=torch.float64), (0.9, 0.99)
    together = discounted_returns(reward, reward.new_tensor(gammas).view(2, 1, 1, 1))
    torch.testing.assert_close(together, torch.stack(list(map(discounted_returns, reward, gammas))))


def test_a_time_limit_bootstraps_and_termination_does_not():
    reward, value, following = torch.tensor([[1.0, 2, 3, 4], [1, 1, 1, 1], [10, 20, 30, 40]])
    terminated, done = torch.tensor([[0, 1, 0, 0], [0, 1, 0, 1]]).bool()
    errors = td_errors(reward, value, following, terminated, 0.5)
    assert errors.tolist() == [5, 1, 17, 23]
    assert gae(errors, done, 0.5, 0.5).tolist() == [5.25, 1, 22.75, 23]


def test_rewards_and_values_never_broadcast():
    with pytest.raises(ValueError, match="shapes differ"):
        td_errors(torch.zeros(3), torch.zeros(3, 1), torch.zeros(3, 1), torch.zeros(3).bool(), 0.9)


@given(st.integers(0, 99), st.integers(1, 9), st.floats(0, 1), st.floats(0, 1))
def test_gae_agrees_with_torchrl(seed, length, gamma, gae_lambda):
    generator = torch.Generator().manual_seed(seed)
    reward, value, following, chance = torch.rand(4, 5, length, dtype=torch.float64, generator=generator)
    done, terminated = chance < 0.4, chance < 0.2
    columns = [x[..., None] for x in (value, following, reward, done, terminated)]
    expected, _ = generalized_advantage_estimate(gamma, gae_lambda, *columns)
    ours = gae(td_errors(reward, value, following, terminated, gamma), done, gamma, gae_lambda)
    assert_close(ours, expected[..., 0], rtol=0, atol=1e-6)


@given(st.lists(st.lists(st.integers(-9, 9), min_size=1, max_size=4), min_size=1, max_size=4), st.booleans())
def test_sums_restart_at_each_episode(episodes, last_is_cut):
    x = torch.tensor([value for episode in episodes for value in episode])
    done = torch.tensor([t == len(episode) - 1 for episode in episodes for t in range(len(episode))])
    done[-1] = not last_is_cut
    assert Episodes(done).sum_until(x).tolist() == [sum(e[: t + 1]) for e in episodes for t in range(len(e))]
    assert Episodes(done).sum_after(x).tolist() == [sum(e[t + 1 :]) for e in episodes for t in range(len(e))]
