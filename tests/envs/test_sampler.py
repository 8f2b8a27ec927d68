import pytest
import torch
from scipy import stats

import lightning_marl as lm
from lightning_marl.envs.sampler import Sampler
from tests.toys import Uniform

UNIFORM = {"sampler-type": "uniform", "min_value": 0.1, "max_value": 0.4}
EVEN_NOISE = (torch.arange(2000, dtype=torch.float64) + 0.5) / 2000


def sampler(entry, interval=1):
    return Sampler({"resampling-interval": interval, "mass": entry}, ["mass", "scale"])


def ranges(*intervals):
    return {"sampler-type": "multirange_uniform", "intervals": list(intervals)}


@pytest.mark.parametrize(
    ("entry", "cdf"),
    [
        (UNIFORM, stats.uniform(0.1, 0.3).cdf),
        ({"sampler-type": "gaussian", "mean": 1, "st_dev": 3}, stats.norm(1, 3).cdf),
        (ranges([15, 20], [7, 10]), lambda x: (5 * stats.uniform.cdf(x, 15, 5) + 3 * stats.uniform.cdf(x, 7, 3)) / 8),
        (ranges([0, 0], [1, 2], [5, 5]), stats.uniform(1, 1).cdf),
        (ranges([0, 2], [1, 2]), lambda x: (2 * stats.uniform.cdf(x, 0, 2) + stats.uniform.cdf(x, 1, 1)) / 3),
        (UNIFORM | {"min_value": "1e-1", "max_value": "1e1"}, stats.uniform(0.1, 9.9).cdf),
    ],
)
def test_draws_have_the_named_distribution(entry, cdf):
    assert stats.kstest(sampler(entry).draws["mass"](EVEN_NOISE).numpy(), cdf).statistic < 1e-3


def test_a_gaussian_is_finite_at_both_ends_of_the_noise():
    draw = sampler({"sampler-type": "gaussian", "mean": 0, "st_dev": 1}).draws["mass"]
    assert draw(torch.tensor([0, 1 - 2**-24])).abs().max() < 6


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (3, "mass needs a 'sampler-type'"),
        (UNIFORM | {"sampler-type": "unifrom"}, "Did you mean 'uniform'"),
        ({"sampler-type": "uniform", "min_value": 0}, r"takes \['min_value', 'max_value'\]; got \['min_value'\]"),
        (UNIFORM | {"mean": 1}, "got .*'mean'"),
        (UNIFORM | {"max_value": 0}, "mass.max_value"),
        (UNIFORM | {"max_value": "0,4"}, "mass.max_value .*'0,4'"),
        (UNIFORM | {"max_value": float("inf")}, "mass.max_value"),
        ({"sampler-type": "gaussian", "mean": 0, "st_dev": -1}, "mass.st_dev"),
        (ranges([1, 1]), "total length above 0"),
        (ranges(), "total length above 0"),
        (ranges([2, 1]), "mass.intervals"),
        (ranges(1, 2), r"a list of \[low, high\]"),
    ],
)
def test_a_bad_entry_is_refused(entry, message):
    with pytest.raises(lm.ConfigError, match=message):
        sampler(entry)


@pytest.mark.parametrize(
    ("description", "tunable", "message"),
    [
        ({"mass": UNIFORM}, ["mass"], "needs a 'resampling-interval'"),
        ({"resampling-interval": 0, "mass": UNIFORM}, ["mass"], "at least 1"),
        ({"resampling-interval": 2.5, "mass": UNIFORM}, ["mass"], "a whole number"),
        ({"resampling-interval": 1}, ["mass"], "names no parameter. Choose from: mass"),
        ({"resampling-interval": 1, "mas": UNIFORM}, ["mass"], "Did you mean 'mass'"),
        ({"resampling-interval": 1, "mass": UNIFORM}, [], "no numbers that a sampler can redraw"),
    ],
)
def test_a_bad_description_is_refused(description, tunable, message):
    with pytest.raises(lm.ConfigError, match=message):
        Sampler(description, tunable)


def play(names, rollout_steps, batches, game="coin", **options):
    """Batches joined in time, from a game whose named numbers are redrawn every third episode."""
    game = lm.make_game(game, **options).double()
    game.sampler = Sampler({"resampling-interval": 3} | dict.fromkeys(names, UNIFORM), game.tunable)
    collector = lm.Collector(game, lambda: [Uniform(game)], [0, 1], 4, rollout_steps)
    collector.keep_states = True
    return torch.cat([collector.collect() for _ in range(batches)], 2)


@pytest.mark.parametrize("rollout_steps", [7, None])
def test_each_copy_redraws_before_every_third_of_its_episodes_and_never_within_one(rollout_steps):
    batch = play(["penalty"], rollout_steps, 10, grid_size=2, horizon=4)
    every_value = []
    for copy in batch.flatten(0, 1).unbind(0):
        steps = copy[copy["collector", "mask"]]
        done, values = steps["next", "done"][:, 0], steps["state", "tuned/penalty"][:, 0]
        period = (done.cumsum(0) - done.long()) // 3
        assert period[-1] >= 3
        assert torch.equal(values.diff() != 0, period.diff() != 0)
        every_value += values.unique().tolist()
    assert len(set(every_value)) == len(every_value)


def test_the_drawn_value_is_the_one_that_pays():
    batch = play(["own_reward"], 20, 1, grid_size=2, other_reward=0, penalty=0)
    reward = batch["next", "agents", "reward"][..., 0]
    assert (reward > 0).sum() > 10
    assert torch.equal(reward, (reward > 0) * batch["state", "tuned/own_reward"])


def test_each_parameter_has_its_own_stream():
    alone, both = (play(names, 8, 1, "spread", horizon=2) for names in (["damping"], ["local_ratio", "damping"]))
    assert torch.equal(alone["state", "tuned/damping"], both["state", "tuned/damping"])
    assert (both["state", "tuned/damping"] != both["state", "tuned/local_ratio"]).all()
