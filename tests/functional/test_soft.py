import math

import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from lightning_marl.functional.soft import SquashedGaussian, poisson_weights, soft_value, unsquash

ALL = torch.ones(1)


@pytest.mark.parametrize(
    ("depth", "weights"), [(2, [0.5714, 0.4286]), (3, [0.4706, 0.3529, 0.1765]), (4, [0.4414, 0.3310, 0.1655, 0.0621])]
)
def test_poisson_weights(depth, weights):
    assert poisson_weights(depth, 1.5) == pytest.approx(weights, abs=5e-5)


@pytest.mark.parametrize("points", [1, 7, 64])
def test_the_soft_value_of_a_constant_adds_alpha_times_the_log_volume(points):
    assert soft_value(torch.full((points,), 3.0), torch.tensor(0.25), 2).item() == pytest.approx(
        3 + 0.25 * 2 * math.log(2)
    )


def test_the_soft_value_of_a_slope_is_its_integral():
    midpoints = torch.linspace(-0.9995, 0.9995, 2000, dtype=torch.float64)
    value = soft_value(2 * midpoints, torch.tensor(0.5), 1)
    assert value.item() == pytest.approx(0.5 * math.log(2 * math.sinh(4) / 4), rel=1e-5)


def test_the_density_is_torchs_and_padding_is_left_out():
    raw = torch.tensor([0.3, -1.0, 9.0, -0.5, 0.2, 9.0], dtype=torch.float64)
    head = SquashedGaussian(raw, torch.tensor([1.0, 1.0, 0.0]))
    u = head.sample(torch.tensor([0.7, -0.4, 1.0]))
    plain = TransformedDistribution(Normal(raw[:2], raw[3:5].exp() + 0.01), TanhTransform())
    assert u.tolist() == pytest.approx([0.3 + 0.7 * (math.exp(-0.5) + 0.01), -1 - 0.4 * (math.exp(0.2) + 0.01), 0])
    assert head.log_density(u).item() == pytest.approx(plain.log_prob(u[:2].tanh()).sum().item())
    assert head.penalty().item() == pytest.approx(((0.09 + 1) / 2 + (0.25 + 0.04) / 2) / 2)


@pytest.mark.parametrize("mean", [-20.0, 20.0])
def test_log_densities_stay_accurate_where_tanh_saturates(mean):
    head = SquashedGaussian(torch.tensor([mean, 0.0]), ALL)
    u = head.sample(torch.tensor([0.5]))
    assert u.tanh().abs() == 1
    exact = -0.125 - math.log(1.01 * math.sqrt(2 * math.pi)) + 2 * math.log(math.cosh(u.item()))
    assert head.log_density(u).item() == pytest.approx(exact, rel=1e-6)


def test_stored_actions_at_the_bounds_have_a_finite_density():
    head = SquashedGaussian(torch.tensor([0.0, -30.0]), ALL)
    assert head.log_density(unsquash(torch.tensor([[-1.0], [1.0]]))).isfinite().all()
