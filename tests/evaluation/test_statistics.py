import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lightning_marl.evaluation.intervals import (
    interquartile_curve,
    interquartile_mean,
    mean_over_episodes,
    mean_over_pairings,
    probability_of_improvement,
)

samples = st.lists(st.integers(-20, 20).map(float), min_size=3, max_size=12)


def two_modes(share):
    """So many seeds succeed, and the others fail."""
    return lambda random, size: (random.random(size) < share) + random.normal(0, 0.02, size)


DISTRIBUTIONS = {
    "normal": lambda random, size: random.normal(size=size),
    "uniform": lambda random, size: random.random(size),
    "exponential": lambda random, size: random.exponential(size=size),
    "lognormal": lambda random, size: random.lognormal(size=size),
    **{f"{share:.0%} succeed": two_modes(share) for share in (0.5, 0.7, 0.8)},
}


@pytest.fixture(params=DISTRIBUTIONS)
def draw(request):
    random = np.random.default_rng(100)
    return lambda *size: DISTRIBUTIONS[request.param](random, size)


def coverage(estimates, truth):
    """The share of studies that no interval misleads."""
    return np.mean([math.isnan(low) or low <= truth <= high for _, low, high in estimates])


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert interquartile_mean([100, 1, 2, 3, 4, 6, 7, -50]).value == (2 + 3 + 4 + 6) / 4
    assert interquartile_mean([9, 1, 2]).value == 4  # three quarters of a seed round down to none


@pytest.mark.parametrize("seeds", [10, 23])
def test_its_interval_is_scipys_percentile_bootstrap_at_hesterbergs_level(seeds):
    scores = np.random.default_rng(seeds).lognormal(size=seeds)
    level = 2 * stats.norm.cdf(stats.t.ppf(0.975, seeds - 1) * math.sqrt(seeds / (seeds - 1))) - 1
    low, high = stats.bootstrap(
        [scores], lambda x, axis: stats.trim_mean(x, 0.25, axis), confidence_level=level, method="percentile", rng=0
    ).confidence_interval
    assert interquartile_mean(scores)[1:] == pytest.approx((low, high), abs=0.08 * (high - low))


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_the_interquartile_means_interval_covers_or_is_absent(draw, seeds):
    estimates = interquartile_curve(draw(seeds, 600)).T
    assert coverage(estimates, stats.trim_mean(draw(200_000), 0.25)) >= 0.92
    assert seeds < 10 or np.isfinite(estimates).all()


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_the_probability_of_improvements_interval_covers(draw, seeds):
    estimates = [probability_of_improvement(x + 0.5, y) for x, y in draw(200, 2, seeds)]
    assert coverage(estimates, np.mean(draw(200_000) + 0.5 > draw(200_000))) >= 0.92
    assert np.isfinite(estimates).all()


@pytest.mark.parametrize("seeds", [3, 5, 10, 15])
def test_cross_plays_interval_covers_or_is_absent(draw, seeds):
    mean = draw(200_000).mean()
    against_script = [mean_over_pairings(own, scripts=(False, True)) for own in draw(300, seeds, 1)]
    against_seeds = [mean_over_pairings(own + other.T) for own, other in draw(100, 2, seeds, 1)]
    assert min(coverage(against_script, mean), coverage(against_seeds, 2 * mean)) >= 0.92
    assert seeds < 15 or np.isfinite(against_script + against_seeds).all()


def test_cross_plays_interval_is_not_much_wider_than_students_on_normal_data():
    own = np.random.default_rng(1).normal(size=(200, 1))
    student = stats.ttest_1samp(own[:, 0], 0).confidence_interval()
    assert mean_over_pairings(own, scripts=(False, True))[1:] == pytest.approx(tuple(student), abs=0.02)


def test_each_step_of_a_curve_uses_the_values_that_it_has():
    curve = interquartile_curve([[1, 1, np.nan], [2, np.nan, np.nan], [6, 3, np.nan]])
    np.testing.assert_allclose(curve[0], [3, 2, np.nan])
    assert all(map(math.isnan, interquartile_mean([])))


def test_a_diverged_seed_ranks_worst():
    scores = [-np.inf, -np.inf, *range(3, 11)]
    value, low, high = interquartile_mean(scores)
    assert (value, low) == (5.5, -np.inf)
    assert high == pytest.approx(interquartile_mean([-1e9, -1e9, *range(3, 11)]).high)
    assert interquartile_mean([-np.inf, 1, 2]).value == -np.inf
    assert probability_of_improvement(scores, [0] * 10).value == 0.8


@given(samples)
def test_an_estimate_ignores_order_and_follows_a_change_of_units(scores):
    estimate = interquartile_mean(scores := scores * 4)
    assert estimate == interquartile_mean(scores[::-1])
    assert min(scores) - 1e-9 <= estimate.low <= estimate.value + 1e-9 <= estimate.high + 2e-9 <= max(scores) + 3e-9
    assert interquartile_mean(3 * np.array(scores) + 1) == pytest.approx([3 * each + 1 for each in estimate])


@given(samples, samples)
def test_the_probability_of_improvement_is_mann_and_whitneys_statistic(x, y):
    expected = stats.mannwhitneyu(x, y, method="asymptotic").statistic / (len(x) * len(y))
    assert probability_of_improvement(x, y).value == pytest.approx(expected)


@pytest.mark.parametrize("wins", [0, 2, 5])
def test_against_a_constant_its_interval_is_the_binomial_one(wins):
    found = probability_of_improvement([1] * wins + [-1] * (5 - wins), [0] * 8)
    assert found[1:] == pytest.approx(tuple(stats.binomtest(wins, 5).proportion_ci()))


def test_the_interval_over_episodes_is_students():
    returns = np.random.default_rng(2).normal(size=128)
    estimate = mean_over_episodes(returns.mean(), stats.sem(returns), 128)
    assert estimate[1:] == pytest.approx(tuple(stats.ttest_1samp(returns, 0).confidence_interval()))
