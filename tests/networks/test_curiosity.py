import pytest
import torch

from lightning_marl.functional.processes import Processes
from lightning_marl.functional.streams import Stream
from lightning_marl.networks.curiosity import ICM, RND, HashCounts


def points(count, seed=0):
    return torch.randn(1, 1, count, 18, generator=torch.Generator().manual_seed(seed))


def test_rnd_finds_fresh_points_ten_times_as_novel_as_those_that_it_has_learned():
    module, known, fresh = RND(18, 1, 64, 64, Stream([0])), points(64), points(64, seed=1)
    adam = torch.optim.Adam(module.predictor.parameters(), 1e-3)
    for _ in range(300):
        adam.zero_grad()
        module(None, None, known)[1]["rnd"].sum().backward()
        adam.step()
    assert module(None, None, fresh)[0].mean() > 10 * module(None, None, known)[0].mean()


def test_both_of_icms_losses_shape_its_encoder_and_the_score_has_no_gradient():
    module = ICM(18, torch.ones(1, 1, 3, dtype=torch.bool), True, 32, 8, Stream([0]))
    x, next_x = points(3).requires_grad_(), points(3, seed=1).requires_grad_()
    score, losses = module(x, torch.eye(3)[None, None], next_x)
    assert not score.requires_grad
    for name in ("icm_forward", "icm_inverse"):
        gradients = torch.autograd.grad(losses[name].sum(), [module.encoder.weights, x, next_x], retain_graph=True)
        assert all(each.any() for each in gradients)


def test_counts_ignore_scale_and_keep_thousands_of_keys_apart():
    module, x = HashCounts(18, 1, 62, 1.0, Stream([0])), points(5000)
    module.visit(torch.cat([x, 2 * x, 2 * x, x / 4], 2), Processes())
    assert module(x, None, None)[0].unique().tolist() == pytest.approx([0.5])
    assert module(-x, None, None)[0].unique().tolist() == [1]
