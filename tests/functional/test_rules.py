import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.algorithms.parts.second_order import Solver
from lightning_marl.functional.rules import clip_norm, rms_scale, stable_share
from lightning_marl.functional.solvers import Tolerance
from tests.oracles import PENNIES, PRISONERS, ExactDerivatives, iterated_values


def point(*values):
    return torch.tensor(values, dtype=torch.float64).view(1, -1, 1)


def scalar_game(function):
    return lambda weights: torch.stack(function(*weights[..., 0].unbind(1)), 1)


BILINEAR = scalar_game(lambda x, y: (x * y, -x * y))
GENERAL = scalar_game(lambda x, y: (x * y + y, x - 2 * x * y))
TANDEM = scalar_game(lambda x, y: (2 * x - (x + y) ** 2, 2 * y - (x + y) ** 2))


def follower(rule, weights, zero_sum, rtol=1e-10):
    """A learner whose rules and solver suit these weights. Each solve starts from the last one's solution."""
    model = lm.MAVPG(lm.MatrixGame(), policy="table")
    model.rules = [rule] * weights.shape[1] if isinstance(rule, str) else rule
    model.solver = Solver(weights, zero_sum, Tolerance(rtol, 50), reuse=True)
    return model


def direction(rule, objectives, weights, eta, zero_sum=False):
    derivatives = ExactDerivatives(objectives, weights)
    return follower(rule, weights, zero_sum).direction(derivatives, torch.as_tensor(eta, dtype=torch.float64))


def ascend(rule, objectives, weights, rate, steps=1, zero_sum=False, rtol=1e-10):
    model = follower(rule, weights, zero_sum, rtol)
    for _ in range(steps):
        weights = weights + rate * model.direction(ExactDerivatives(objectives, weights), weights.new_tensor(rate))[0]
    return weights


@pytest.mark.parametrize(
    ("rule", "bilinear", "general"),
    [
        ("gda", (2, 1.5), (2, 1)),
        ("lookahead", (1.75, 1), (1.5, 0)),
        ("lola", (1.75, 1), (1, 0.25)),
        ("lola_full", (1.5, 0.5), (0.5, -0.75)),
        ("cgd", (1.6, 1.2), (4 / 3, 2 / 3)),
        (["lola", "gda"], (1.75, 1.5), (1, 1)),
        (["gda", "cgd"], (2, 1.2), (2, 2 / 3)),
    ],
)
def test_single_steps(rule, bilinear, general):
    for zero_sum in (False, True):
        assert_close(ascend(rule, BILINEAR, point(1, 2), 0.5, zero_sum=zero_sum), point(*bilinear))
    assert_close(ascend(rule, GENERAL, point(1, 2), 0.5), point(*general))


@pytest.mark.parametrize("zero_sum", [False, True])
@pytest.mark.parametrize(("rule", "factor"), [("gda", 1.25), ("lookahead", 0.8125), ("cgd", 0.8)])
def test_each_warm_started_step_scales_the_radius_by_a_known_factor(rule, factor, zero_sum):
    end = ascend(rule, BILINEAR, point(1, 2), 0.5, steps=20, zero_sum=zero_sum)
    assert end.square().sum().item() == pytest.approx(5 * factor**20)


@pytest.mark.parametrize("zero_sum", [False, True])
def test_first_rms_scaled_step(zero_sum):
    start = point(1, 2)
    _, scale = rms_scale(torch.zeros_like(start), ExactDerivatives(BILINEAR, start).gradient, 1, 0.99, 1e-8)
    assert_close(0.5 * scale, point(0.25, 0.5))
    assert_close(
        start + 0.5 * scale * direction("rcgd", BILINEAR, start, 0.5 * scale, zero_sum)[0], point(4 / 3, 4 / 3)
    )


def test_rms_decay_smooths_the_square():
    mean_square, scale = rms_scale(point(4), point(2), step=2, decay=0.5, eps=0)
    assert (mean_square.item(), scale.item()) == pytest.approx((4, 0.75**0.5 / 2))


def test_three_players():
    game = scalar_game(lambda x, y, z: (x * (y + z), y * (z - x), -z * (x + y)))
    assert_close(ascend("cgd", game, point(1, 2, 3), 0.5), point(16 / 7, 10 / 7, 8 / 7))


@pytest.mark.parametrize("rule", ["lookahead", "lola", "lola_full", "sos", "cgd"])
def test_without_lookahead_every_rule_is_gda(rule):
    assert_close(direction(rule, GENERAL, point(1, 2), 0.0)[0], point(2, -2))


def test_a_singular_system_is_flagged_and_finite():
    found, metrics = direction("cgd", scalar_game(lambda x, y: (x * y, x * y)), point(1, 2), 1.0)
    assert metrics["optim/solver_residual"] > 0.1
    assert found.abs().max() < 10


@pytest.mark.parametrize(("rule", "total"), [("lola_full", 4 / 3), ("sos", 1)])
def test_tandem(rule, total):
    assert ascend(rule, TANDEM, point(0.1, -0.05), 0.1, steps=60).sum().item() == pytest.approx(total, abs=1e-3)


def test_sos_share_by_hand():
    gradient, lookahead = (torch.cat([point(1, 0), point(1, 0), point(0.03, 0.04)]), point(1, 0).expand(3, -1, -1))
    shaping = torch.cat([point(2, 0), point(-2, 0), point(2, 0)])
    assert stable_share(gradient, lookahead, shaping, 0.5, 0.1).tolist() == pytest.approx([1, 0.25, 0.0025])


def test_clipping_is_joint_over_agents_and_separate_over_seeds():
    clipped = clip_norm(torch.cat([point(3, 4), point(0.3, 0.4), point(0, 0)]), 1)
    assert_close(clipped, torch.cat([point(0.6, 0.8), point(0.3, 0.4), point(0, 0)]))


@pytest.mark.parametrize(
    ("rule", "end", "within"),
    [("cgd", (0.5, 0.5), 0.002), ("lookahead", (0.5, 0.5), 0.002), ("gda", (0.03, 0.10), 0.005)],
)
def test_exact_pennies(rule, end, within):
    def game(x, y):
        value = (2 * x.sigmoid() - 1) * (2 * y.sigmoid() - 1)
        return value, -value

    weights = ascend(rule, scalar_game(game), point(1, -0.5), 1.0, steps=200, zero_sum=True)
    assert weights.sigmoid().flatten().tolist() == pytest.approx(end, abs=within)


def learn_exactly(rule, payoffs, gamma):
    """Reward per step `[start, agent]` and the policies after 200 steps from each of 200 starts."""

    def objectives(logits):
        return iterated_values(logits.sigmoid(), payoffs, gamma)

    starts = torch.randn(200, 2, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(100))
    logits = ascend(rule, objectives, starts, 1.0, steps=200, rtol=0.01)
    return (1 - gamma) * objectives(logits), logits.sigmoid()


# The published means come from 200 other starts; the margins are three standard errors of the difference.
@pytest.mark.parametrize(
    ("rule", "mean", "share"),
    [
        ("gda", -2.0, 0.01),
        ("lookahead", -1.91, 0.07),
        ("cgd", -1.97, 0.04),
        ("lola", -1.03, 0.95),
        ("lola_full", -1.06, 0.9),
        ("sos", -1.06, 0.89),
    ],
)
def test_only_shaping_cooperates_in_the_exact_prisoners_dilemma(rule, mean, share):
    rewards, policies = learn_exactly(rule, PRISONERS, 0.96)
    reward = rewards.mean(1)
    if share > 0.5:  # the median policy is tit-for-tat
        assert policies.flatten(0, 1).median(0).values.round().tolist() == [1, 0, 1, 0, 1]
    assert reward.mean().item() == pytest.approx(mean, abs=0.08)
    assert (reward > -1.2).double().mean().item() == pytest.approx(share, abs=0.09)


@pytest.mark.parametrize(
    ("rule", "spread"), [("gda", 0.43), ("lookahead", 0.04), ("cgd", 0.03), ("lola", 0.04), ("sos", 0.0)]
)
def test_second_order_rules_settle_exact_iterated_pennies(rule, spread):
    assert learn_exactly(rule, PENNIES, 0.9)[0][:, 0].std().item() == pytest.approx(spread, abs=0.04, rel=0.2)
