"""What makes the gradient methods' defaults right on any game: standard units, and a bounded second-order term."""

import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.algorithms.parts.second_order import bound_correction
from lightning_marl.training.setups import setup_from
from tests.toys import Corridor, toy_fit, train

SHAPERS = [(lm.MAVPG, {"rule": "lola"}), (lm.MAVPG, {}), (lm.LOLADiCE, {}), (lm.AdvantageAlignment, {})]


class Rescaled(Corridor):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def step(self, state, action, noise):
        outcome = super().step(state, action, noise)
        return lm.Outcome(outcome.state, self.factor * outcome.reward, outcome.terminated)


@pytest.mark.parametrize("factor", [1e-12, 1e3])
@pytest.mark.parametrize(("kind", "options"), [*SHAPERS, (lm.GDA, {"entropy_coef": 0.1}), (lm.PPO, {})])
def test_the_units_of_rewards_change_no_weight(kind, options, factor):
    usual, scaled = (train(kind(Rescaled(k), num_envs=16, hidden=[8], **options).double(), 4) for k in (1, factor))
    assert_close(scaled.actor.weights, usual.actor.weights, rtol=1e-5, atol=1e-6)
    assert_close(scaled.critic.std, factor * usual.critic.std, rtol=1e-5, atol=0)


def test_the_bound_by_hand():
    """Scaled by the rates, both agents' gradients have length 5, and their corrections 10 and 1."""
    gradient, rate = torch.tensor([[[3.0, 2], [3, 2]]]), torch.tensor([1.0, 2])
    direction = gradient + torch.tensor([[0, -5.0], [1, 0]])
    bounded, metrics = bound_correction(gradient, direction, 0.5, rate)
    assert bounded.tolist() == [[[3, 2 - 1.25], [4, 2]]]
    assert metrics["optim/correction_share"][0].tolist() == pytest.approx([1 / 3, 1 / 6])
    published, metrics = bound_correction(gradient, direction, None, rate)
    assert torch.equal(published, direction)
    assert metrics["optim/correction_share"][0].tolist() == pytest.approx([2 / 3, 1 / 6])


def test_without_a_gradient_or_a_correction_the_bound_stays_finite():
    zero = torch.zeros(1, 1, 2)
    for direction in (zero, zero + 1):
        bounded, metrics = bound_correction(zero, direction, 0.5)
        assert (bounded.tolist(), metrics["optim/correction_share"].item()) == ([[[0, 0]]], 0)


@pytest.mark.parametrize(("kind", "options"), SHAPERS[:1] + SHAPERS[2:])
def test_networks_are_bounded_by_default_and_tables_are_not(kind, options):
    strength = {"alignment_coef" if kind is lm.AdvantageAlignment else "lookahead_lr": 300}

    def share(**more):
        model = kind(lm.make_game("ipd", horizon=8), num_envs=16, seeds=3, **options, **strength, **more)
        return model.update(model.collector.collect())["optim/correction_share"].max().item()

    assert share() == pytest.approx(1 / 3)
    assert share(policy="table", max_correction=1) == pytest.approx(1 / 2)
    assert share(policy="table") > 0.6
    assert share(max_correction=None) > 0.4


@pytest.mark.parametrize("rule", ["cgd", "lola", "sos"])
def test_a_networks_first_step_is_as_long_as_the_learning_rate_says(rule):
    model = lm.MAVPG(Corridor(), rule=rule, max_correction=0, lr=0.01, num_envs=16)
    before = model.actor.weights.clone()
    assert (train(model, 1).actor.weights - before).abs().max().item() == pytest.approx(0.01, rel=1e-3)


def test_exact_gradients_standardise_over_the_games_states():
    class Loud(lm.MatrixGame):
        def observe(self, state):
            return 100 * super().observe(state) + 500

    game = Loud(horizon=3)
    game.one_hot_observations = False
    standardiser = lm.GDA(game, exact=True).actor.standardiser
    assert_close(
        (standardiser.mean, standardiser.std), (torch.full((1, 2, 1, 5), 520.0), torch.full((1, 2, 1, 5), 40.0))
    )


@pytest.mark.parametrize("game", ["ipd", "coin", "stag_hunt"])
def test_copg_refuses_a_game_that_is_not_zero_sum_unless_told_to_make_it_so(game):
    with pytest.raises(lm.ConfigError, match="cgd"):
        setup_from("copg", game, (), {})
    assert setup_from("copg", game, (), {"model.objective": "zero_sum"}).model.objective == "zero_sum"


def test_copg_takes_a_constant_sum_and_fixed_seats():
    constant = {"env.payoffs": [[[3, 1], [1, 3]], [[1, 3], [3, 1]]], "env.horizon": 4}
    assert toy_fit("copg", "matrix", constant).summary["status"] == "finished"
    assert setup_from("copg", "ipd", (), {"opponents.agent_1": "uniform"}).model.objective == "general"


def test_copg_refuses_an_external_environment_at_its_first_episodes():
    dilemma = {"env.task": "matrix_pd", "model.num_envs": 16}
    with pytest.raises(lm.ConfigError, match="cgd"):
        toy_fit("copg", "openspiel", dilemma)


def test_advantages_that_are_only_rounding_noise_make_no_step():
    model = train(lm.GDA(lm.make_game("coin", horizon=6), optimizer="sgd", num_envs=32), 1)
    rollout = model.rollout(model.collector.collect())
    signal = rollout.reward - rollout.reward.roll(1, 2)
    assert model.objective_advantage(rollout, 1e-3 * signal).std() > 0.5
    assert model.objective_advantage(rollout, 1e-8 * signal).abs().max() < 0.01
