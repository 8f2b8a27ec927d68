import pytest
import torch
from torch.testing import assert_close

from lightning_marl.functional.stein import kernel, sampler_loss, stein_direction

ALL = torch.ones(1)


def random(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=torch.float64)


def test_a_worked_example():
    fixed, moving = torch.tensor([[0.0], [1.0]]), torch.tensor([[0.5], [2.0]])
    weights, bandwidth = kernel(fixed, moving)
    assert bandwidth.item() == pytest.approx(0.36067, abs=1e-5)
    assert [weights[0, 0].item(), weights[1, 1].item()] == pytest.approx([0.5, 0.0625])
    assert stein_direction(fixed, moving, 0 * fixed)[:, 0].tolist() == pytest.approx([0, 0.17337], abs=1e-5)


def test_particles_that_coincide_give_a_finite_direction():
    same = torch.ones(4, 2)
    assert stein_direction(same, same, same).tolist() == [[1, 1]] * 4


@pytest.mark.parametrize("space", ["pre_tanh", "action"])
def test_the_gradient_is_the_definitions_row_by_row(space):
    def log_density(action):
        return (3 * action).sin().sum(-1) + action.prod(-1)

    def log_p(x):
        action = x.tanh() if space == "pre_tanh" else x
        return log_density(action) + (1 - action.square() + 1e-6 * (space == "action")).log().sum()

    u = random(3, 7, 2).requires_grad_()
    (found,) = torch.autograd.grad(sampler_loss(u, log_density, 3, space, ALL).sum(), u)
    for row, gradient in zip(u.detach(), found, strict=True):
        x = row if space == "pre_tanh" else row.tanh()
        h = sorted((a - b).square().sum() for a in x[:4] for b in x[4:])[5] / torch.tensor(4.0).double().log()
        for y, actual in zip(x[4:], gradient[4:], strict=True):

            def near(point, y=y, h=h):
                return (-(point - y).square().sum() / h).exp()

            direction = sum(near(p) * torch.func.grad(log_p)(p) + torch.func.grad(near)(p) for p in x[:4]) / 4
            assert_close(actual, -direction * (1 if space == "pre_tanh" else 1 - y.square()))
        assert not gradient[:4].any()


@pytest.mark.parametrize(("space", "variance"), [("pre_tanh", 1 / 3), ("action", 1 / 5)])
def test_free_particles_under_a_flat_critic(space, variance):
    """Uniform on the box, unless the tanh's correction is counted twice."""
    u, generator = (0.1 * random(200, 1)).requires_grad_(), torch.Generator().manual_seed(0)
    optimizer = torch.optim.Adam([u], 0.02)
    for _ in range(400):
        optimizer.zero_grad()
        shuffled = u[torch.randperm(200, generator=generator)]
        sampler_loss(shuffled, lambda action: 0 * action.sum(-1), 100, space, ALL).backward()
        optimizer.step()
    assert u.detach().tanh().var().item() == pytest.approx(variance, abs=0.03)


@pytest.mark.parametrize("moving", [3, 4])
def test_the_bandwidth_comes_from_the_lower_median(moving):
    fixed, moving = random(2, 5, 2), random(2, moving, 2)
    median = (fixed[:, :, None] - moving[:, None]).square().sum(-1).flatten(1).median(-1).values
    assert_close(kernel(fixed, moving)[1].flatten(), median / torch.tensor(5.0, dtype=torch.float64).log())
