"""The replay and gift methods learn alike in any units, and report in the game's."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.adapters.pettingzoo import PettingZooGame
from lightning_marl.algorithms.parts.units import RewardUnit
from lightning_marl.data.gifts import add_gift_events
from lightning_marl.functional.processes import Processes
from tests.adapters.parts import Relay
from tests.algorithms.replay_parts import SMALL, Scramble, Wage, advance, learner, sources
from tests.algorithms.soft_parts import FEW
from tests.toys import train, train_and_log

# Before the first batch there are no statistics, so no network may choose its actions.
REPLAY = SMALL | {"warmup_frames": 20, "seeds": 2}
GIFTS = {"hidden": [6], "activation": "tanh", "num_envs": 6, "lr": 0.1, "seeds": 2}
LEARNED = {"curiosity_hidden": 32, "curiosity_features": 4}
SMOOTH = LEARNED | {"activation": "tanh"}  # Rounding decides on which side of a ReLU's kink a bias of 0 lies.
IN_GAME_UNITS = ("train/return/", "train/bonus", "train/abs_reward", "train/given", "train/received", "train/inequity")


class Measured(Scramble):
    """Rewards are multiplied by `pay`, and observations are `origin` + `stretch` × the plain ones."""

    def __init__(self, pay=1, stretch=1, origin=0, discrete=True):
        super().__init__(discrete=discrete)
        self.pay, self.stretch, self.origin = pay, stretch, origin

    def step(self, state, action, noise):
        outcome = super().step(state, action, noise)
        return replace(outcome, reward=self.pay * outcome.reward)

    def observe(self, state):
        return self.origin + self.stretch * super().observe(state)


def weights_of(model):
    return dict(model.named_parameters())


def assert_same_in_other_units(build, logged):
    """`build(*units)` gives a learner. The names of what it logs in the game's units begin with those in `logged`."""
    plain, other = build(), build(1000, 100, 500)
    ours, theirs = train_and_log(plain, 3), train_and_log(other, 3)
    assert_close(weights_of(other), weights_of(plain), rtol=1e-7, atol=1e-9)
    names = [name for name in ours if name.startswith(IN_GAME_UNITS)]
    assert {name.split("/")[1] for name in names if ours[name].any()} == {"return", *logged}
    assert_close({name: theirs[name] for name in names}, {name: 1000 * ours[name] for name in names})
    return plain, other


@pytest.mark.parametrize(
    ("kind", "discrete", "options"),
    [
        (lm.IQL, True, {"curiosity": "count", "count_bits": 4, "joint_curiosity": True}),
        (lm.MADDPG, True, {"curiosity": "icm", **LEARNED}),
        (lm.MASAC, False, {"reward_mode": "sparse", "sparse_every": 2}),
        (lm.GR2, False, FEW | {"activation": "tanh"}),
        (lm.Lineup, False, {"methods": ["rommeo", "ddpg", {"method": "masql", **FEW}], "curiosity": "rnd", **SMOOTH}),
    ],
)
def test_a_replay_run_is_the_same_in_other_units(kind, discrete, options):
    def build(*units):
        return kind(Measured(*units, discrete=discrete), **REPLAY | options).double()

    assert_same_in_other_units(build, ["bonus", "abs_reward"] if "curiosity" in options else [])


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (lm.LIO, {"gift_hidden": [5], "see_gifts": True, "actor_critic": True, "cost": "chain_rule"}),
        (lm.DiscreteGifts, {"see_gifts": True}),
        (lm.ContinuousGifts, {"gift_hidden": [5]}),
        (lm.InequityAversion, {"envy_coef": 0.5}),
    ],
)
def test_a_gift_run_is_the_same_in_other_units(kind, options):
    def build(*units):
        model = kind(Measured(*units), **GIFTS | options).double()
        for network in model.networks:  # The first batch is played before there are statistics, so it must be blind.
            network.weights.data[..., : network.sizes[0]] = 0
        return model

    def paid(model):
        batch = model.collector.collect()
        add_gift_events(batch, model.game, [model.policy()], None)
        return batch["next", "events", "gifts"]

    if kind is lm.InequityAversion:
        assert_same_in_other_units(build, ["inequity"])
    else:
        plain, other = assert_same_in_other_units(build, ["given", "received"])
        assert_close(paid(other), 1000 * paid(plain))


def test_replay_learns_from_rewards_over_their_deviation_plus_the_bonus():
    model = learner(lm.IQL, Measured(1000), reward_scale="auto", curiosity="rnd", updates_per_step=1, seeds=2)
    batch, metrics = advance(model, 3)
    unit = batch["next", "agents", "reward"][0].flatten(0, 1).var(0, correction=0).mean().sqrt()
    (steps, _), bonus = model.rounds[-1], 0.1 * model.novelty.latest[0]
    assert_close(steps.reward[0], sources(batch, steps)["next", "agents", "reward"][..., 0].T / unit + bonus)
    assert_close(metrics["train/bonus"][0], unit * bonus.mean(1))


def test_gifts_are_learned_beside_rewards_over_their_deviation_without_padding():
    def build(**options):
        return lm.LIO(Measured(1000), **GIFTS | {"seeds": 1} | options).double()

    batch = build().collector.collect()
    assert not batch["collector", "mask"].all()
    unit = batch["next", "agents", "reward"][batch["collector", "mask"]].var(0, correction=0).mean().sqrt().item()
    assert_close(weights_of(train(build(), 1)), weights_of(train(build(reward_scale=1 / unit), 1)))


@pytest.mark.parametrize(("kind", "options"), [(lm.LIO, GIFTS), (lm.MASAC, REPLAY), (lm.Lineup, REPLAY)])
def test_a_given_scale_multiplies_the_rewards_once_and_follows_nothing(kind, options):
    def weights(pay, scale):
        game = Measured(pay, discrete=kind is lm.LIO)
        return weights_of(train(kind(game, reward_scale=scale, **options).double(), 2))

    scaled = weights(1, 0.25)
    assert_close(scaled, weights(0.25, 1))
    assert any(not torch.allclose(scaled[name], other) for name, other in weights(1, 1).items())


@pytest.mark.parametrize(("scale", "deviation"), [("auto", 1), (0.5, 0.5)])
def test_standardised_rewards_are_not_divided_again(scale, deviation):
    model = learner(lm.IQL, Measured(1000), standardize_rewards=True, reward_scale=scale)
    batch, _ = advance(model)
    raw, (steps, _) = batch["next", "agents", "reward"][0, ..., 0].flatten(0, 1), model.rounds[-1]
    expected = (sources(batch, steps)["next", "agents", "reward"][..., 0] - raw.mean(0)) / raw.std(0, correction=0)
    assert_close(steps.reward[0].T, deviation * expected)


def test_nor_are_they_by_the_members_of_a_line_up():
    def build(*units):
        return lm.Lineup(Measured(*units, discrete=False), standardize_rewards=True, **REPLAY).double()

    assert_close(weights_of(train(build(1000), 2)), weights_of(train(build(), 2)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("rewards", "present", "expected"),
    [
        ([[0, 0, 0, 0], [0, 0, 0, 0]], [1, 1], 1),
        ([[-0.1] * 4, [-0.1] * 4], [1, 1], 0.1),
        ([[1e4] * 4, [7e4] * 4], [1, 1], 5e4),
        ([[0, 0, 1, 1], [1, 0, 1, 0]], [1, 1], 0.5),
        ([[0, 0, 0, 0], [0, 0, 0, 1]], [1, 1], (3 / 32) ** 0.5),
        ([[0, 0, 2e-3, 2e-3], [9, 9, 9, 0]], [1, 0], 1e-3),
        ([[1, 2, 3, 4], [9, 9, 9, 0]], [0, 0], 1),
    ],
    ids=["zero", "constant", "constant and unequal", "binary", "one is unpaid", "one has yet to act", "nobody acted"],
)
def test_known_units(rewards, present, expected, dtype):
    unit, rewards = RewardUnit("auto", 1, 2).to(dtype), torch.tensor([rewards], dtype=dtype)
    for half in rewards.repeat_interleave(500, 2).chunk(2, 2):
        unit.track(half, torch.tensor(present, dtype=dtype)[None, :, None].expand_as(half), Processes())
    assert unit.unit.item() == pytest.approx(expected, rel=1e-5)
    assert_close(unit(rewards), rewards / expected, rtol=1e-5, atol=0)
    assert_close(unit.in_game_units(unit(rewards)), rewards)


@pytest.mark.parametrize(("wage", "learned"), [(0, 0), (-250, -1)])
def test_rewards_that_never_vary_are_learned_as_their_sign(wage, learned):
    model = learner(lm.IQL, Wage(wage), reward_scale="auto").float()
    advance(model, 2)
    assert model.rounds[-1][0].reward.unique().tolist() == pytest.approx([learned])
    assert model.q.network.weights.isfinite().all()


@pytest.mark.parametrize(("kind", "options"), [(lm.IQL, SMALL), (lm.Reinforce, {"num_envs": 8})])
def test_the_steps_that_an_agent_missed_do_not_count(kind, options):
    model = kind(PettingZooGame(Relay), **options).double()
    batch = model.collector.collect()
    model.update(batch)
    rewards, present = batch["next", "agents", "reward"][..., 0], batch["agents", "mask"]
    assert not present.all()
    variances = [rewards[..., seat][present[..., seat]].var(correction=0) for seat in range(2)]
    assert model.reward_unit.unit.item() == pytest.approx((sum(variances) / 2).sqrt().item())
