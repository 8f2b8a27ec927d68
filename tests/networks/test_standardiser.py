import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.functional.processes import Processes
from lightning_marl.networks.standardiser import Standardiser
from tests.toys import Corridor, train


def draws(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def tracked(x, *arguments, pieces=1):
    standardiser = Standardiser(*arguments).to(x.dtype)
    for piece in x.tensor_split(pieces, 2):
        standardiser.track(piece, piece.new_ones(piece.shape[:3]), Processes())
    return standardiser


@pytest.mark.parametrize("pieces", [1, 7])
@pytest.mark.parametrize(("agents", "axes"), [(3, (2,)), (1, (1, 2))])
def test_the_statistics_are_those_of_all_samples_so_far(pieces, agents, axes):
    x = 500 + 100 * draws(2, 3, 40, 4).cumsum(2)
    standardiser = tracked(x, 2, agents, 4, pieces=pieces)
    assert_close(standardiser.mean, x.mean(axes, keepdim=True))
    assert_close(standardiser.std, x.std(axes, correction=0, keepdim=True))


def test_visits_count_samples_and_leave_padding_out():
    standardiser = Standardiser(1, 1, 1)
    standardiser.track(torch.tensor([2.0, 6, 99]).view(1, 1, 3, 1), torch.tensor([[[3.0, 1, 0]]]), Processes())
    assert (standardiser.mean.item(), standardiser.std.item()) == pytest.approx((3, 3**0.5))


def test_binary_features_pass_and_constant_ones_vanish():
    x = torch.tensor([[0, 1, 700.1, 2], [1, 1, 700.1, 4]] * 50)[None, None]
    assert_close(tracked(x, 1, 1, 4)(x)[0, 0, :2], torch.tensor([[0.0, 1, 0, -1], [1, 1, 0, 1]]), rtol=0, atol=0.05)


def test_a_value_far_from_all_earlier_ones_is_clipped():
    standardiser = tracked(draws(1, 1, 20, 1), 1, 1, 1)
    assert standardiser(torch.tensor([-1e9, 1e9]).view(1, 1, 2, 1)).flatten().tolist() == [-5, 5]


def test_the_pixels_of_a_channel_share_their_statistics():
    x = draws(1, 1, 30, 2 * 3 + 1)
    channels = x[..., :6].unflatten(-1, (2, 3)).std((2, 4), correction=0).flatten()
    expected = torch.cat([channels.repeat_interleave(3), x[..., 6].std(correction=0)[None]])
    assert_close(tracked(x, 1, 1, 7, [(0, (2, 3, 1))]).std.flatten(), expected)


@pytest.mark.parametrize(("theirs", "ours"), [(True, True), (False, True), (False, False)])
def test_a_warm_start_acts_as_its_source_and_keeps_reading_inputs_alike(theirs, ours):
    source = train(lm.GDA(Corridor(), standardize_observations=theirs, num_envs=8), 2)
    model = lm.PPO(Corridor(), standardize_observations=ours, lr=0, num_envs=8, seed=7)
    model.load_weights(source, [0])
    x = torch.arange(8.0).view(1, 2, 4, 1)
    assert_close(model.actor(x), source.actor(x))
    assert_close(train(model, 1).actor(x), source.actor(x), rtol=0, atol=0.1 if theirs else 1e-6)


def test_weights_that_need_statistics_are_refused_by_a_network_without_any():
    source = train(lm.GDA(Corridor(), num_envs=8), 1)
    with pytest.raises(lm.ConfigError, match="do not fit"):
        lm.GDA(Corridor(), standardize_observations=False).load_weights(source, [0])
