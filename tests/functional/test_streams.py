import pytest
import torch
from scipy.stats import kstest

from lightning_marl.functional.streams import Stream, choose, mask_logits, normal, sample, thresholds

ALMOST_ONE = 1 - 2**-24


def test_a_seed_draws_the_same_alone_as_in_company():
    assert torch.equal(Stream([7], "a", 3).uniform(5)[0], Stream([5, 6, 7], "a", 3).uniform(5)[2])


def test_the_words_are_those_of_the_reference_implementation():
    stream = Stream([0])
    stream._state.fill_(1234567)
    words = torch.cat([stream.words(1), stream.words(2)], 1)[0].tolist()
    assert [word % 2**64 for word in words] == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_noise_is_uniform_uncorrelated_and_the_same_in_any_precision():
    noise = Stream(range(4), "a").uniform(50_000)
    assert kstest(noise.flatten().numpy(), "uniform").pvalue > 0.001
    neighbours = torch.cat([noise[:, :-1], noise[:, 1:]]).corrcoef() - torch.eye(8)
    assert neighbours.abs().max() < 4 / 50_000**0.5
    assert torch.equal(noise.double(), Stream(range(4), "a", dtype=torch.float64).uniform(50_000))


def test_every_part_of_the_key_matters_even_above_32_bits():
    keys = [(0, "a", 0), (2**32, "a", 0), (0, "b", 0), (0, "a", 1), (1, "a", 0), (0, "a", 2**32)]
    assert len({Stream([seed], *key).uniform(1).item() for seed, *key in keys}) == len(keys)


def test_sampling_follows_the_probabilities():
    noise = (torch.arange(1000) + 0.5)[:, None] / 1000
    assert sample(thresholds(torch.tensor([0.2, 0, 0.5, 0.3])), noise).bincount().tolist() == [200, 0, 500, 300]


def test_extreme_noise_never_picks_an_illegal_action():
    logits = torch.randn(2000, 5, generator=torch.Generator().manual_seed(0))
    cumulative = thresholds(mask_logits(logits, torch.tensor([0, 1, 1, 1, 0]).bool()).softmax(-1))
    assert sample(cumulative, torch.tensor([0.0])).unique().tolist() == [1]
    assert sample(cumulative, torch.tensor([ALMOST_ONE])).unique().tolist() == [3]
    options = torch.arange(1, 5000)
    assert torch.equal(choose(torch.tensor(ALMOST_ONE), options), options - 1)


def test_a_row_of_nan_still_gives_an_action():
    assert sample(thresholds(torch.full((3,), torch.nan)), torch.tensor([0.5])) == 0


def test_normal_noise_is_finite_and_standard():
    assert normal(torch.tensor([0, ALMOST_ONE])).isfinite().all()
    assert normal(torch.tensor([0.5, 0.975])).tolist() == pytest.approx([0, 1.96], abs=1e-3)
