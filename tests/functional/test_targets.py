import pytest
import torch
from torch.testing import assert_close
from torchrl.objectives.value.functional import td0_return_estimate

from lightning_marl.functional.streams import Stream, mask_logits
from lightning_marl.functional.targets import greedy_one_hot, straight_through_gumbel, td_target


def test_td_targets_are_torchrls():
    reward, value, chance = Stream([0, 1, 2]).uniform(50, 1)
    terminated, done = chance < 0.3, chance < 0.6
    expected = td0_return_estimate(0.9, value, reward, terminated, done=done)
    assert_close(td_target(reward, value, terminated, 0.9), expected)


def test_a_terminal_state_needs_no_finite_value():
    assert td_target(torch.ones(1), torch.tensor([torch.nan]), torch.tensor([True]), 0.9) == 1


def test_tied_scores_give_a_single_one_at_the_lowest_index():
    assert greedy_one_hot(torch.tensor([[[[1.0, 3, 3], [0, 0, 0]]]])).tolist() == [[[[0, 1, 0], [1, 0, 0]]]]


@pytest.mark.parametrize("temperature", [0.3, 1])
def test_gumbel_samples_are_one_hot_and_follow_the_softmax_of_the_legal_logits(temperature):
    logits = mask_logits(torch.tensor([0.1, 0.6, 9, 0.3]).log(), torch.tensor([True, True, False, True]))
    samples = straight_through_gumbel(logits.expand(1, 1, 20000, 4), Stream([0]).uniform(1, 20000, 4), temperature)
    assert samples.unique().tolist() == [0, 1]
    assert samples.mean(2).flatten().tolist() == pytest.approx([0.1, 0.6, 0, 0.3], abs=0.01)


def test_extreme_logits_and_noise_give_finite_samples_and_gradients():
    logits = torch.tensor([[[[1e30, -1e30, 0], [0, 0, 0], [-1e9, -1e9, -1e9]]]], requires_grad=True)
    samples = straight_through_gumbel(logits, torch.tensor([0, 1 - 2**-24, 0]).expand(1, 1, 3, 3), 0.1)
    (samples * torch.arange(3)).sum().backward()
    assert samples[0, 0, :2].tolist() == [[1, 0, 0], [0, 1, 0]]
    assert logits.grad.isfinite().all()
