import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lightning_marl.analysis.statistics import (
    interquartile_curve,
    interquartile_mean,
    mean_over_episodes,
    mean_over_pairings,
    probability_of_improvement,
)

samples = st.lists(st.integers(-20, 20).map(float), min_size=3, max_size=12)


def by_scipy(data, statistic):
    found = stats.bootstrap(data, statistic, method="percentile", n_resamples=20_000, random_state=0)
    return tuple(found.confidence_interval)


def coverage(estimates, truth):
    return np.mean([low <= truth <= high for _, low, high in estimates])


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert interquartile_mean([100, 1, 2, 3, 4, 6, 7, -50]).value == (2 + 3 + 4 + 6) / 4
    assert interquartile_mean([9, 1, 2]).value == 4  # three quarters of a seed round down to none


@pytest.mark.parametrize("seeds", [5, 10, 23])
def test_its_interval_is_scipys_percentile_bootstrap(seeds):
    scores = np.random.default_rng(seeds).lognormal(size=seeds)
    low, high = by_scipy([scores], lambda x, axis: stats.trim_mean(x, 0.25, axis))
    assert interquartile_mean(scores)[1:] == pytest.approx((low, high), abs=0.04 * (high - low))


@pytest.mark.parametrize(("seeds", "expected"), [(3, 0.75), (5, 0.90), (10, 0.94), (30, 0.94)])
def test_coverage_on_normal_data_is_what_the_page_says(seeds, expected):
    studies = np.random.default_rng(100).normal(size=(seeds, 2000))
    assert coverage(interquartile_curve(studies).T, 0) == pytest.approx(expected, abs=0.02)


def test_coverage_on_skewed_data():
    truth = 2 * stats.expon.expect(lb=stats.expon.ppf(0.25), ub=stats.expon.ppf(0.75))
    studies = np.random.default_rng(101).exponential(size=(20, 1000))
    assert coverage(interquartile_curve(studies).T, truth) == pytest.approx(0.94, abs=0.025)


def test_each_step_of_a_curve_uses_the_values_that_it_has():
    curve = interquartile_curve([[1, 1, np.nan], [2, np.inf, np.nan], [6, 3, np.nan]])
    np.testing.assert_allclose(curve, [[3, 2, np.nan], [1, np.nan, np.nan], [6, np.nan, np.nan]])
    assert all(map(math.isnan, interquartile_mean([])))


@given(samples)
def test_an_estimate_ignores_order_and_follows_a_change_of_units(scores):
    estimate = interquartile_mean(scores)
    assert estimate == interquartile_mean(scores[::-1])
    assert min(scores) - 1e-9 <= estimate.low <= estimate.value + 1e-9 <= estimate.high + 2e-9 <= max(scores) + 3e-9
    assert interquartile_mean(3 * np.array(scores) + 1) == pytest.approx([3 * each + 1 for each in estimate])


@given(samples, samples)
def test_the_probability_of_improvement_is_mann_and_whitneys_statistic(x, y):
    expected = stats.mannwhitneyu(x, y, method="asymptotic").statistic / (len(x) * len(y))
    assert probability_of_improvement(x, y).value == pytest.approx(expected)


def test_its_interval_resamples_both_methods_as_scipy_does():
    def wins(x, y, axis):
        return (np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) + 1) / 2

    x, y = np.random.default_rng(0).integers(0, 8, (2, 12))
    assert probability_of_improvement(x + 1, y)[1:] == pytest.approx(by_scipy([x + 1, y], wins), abs=0.015)
    assert math.isnan(probability_of_improvement([1, 2], y).low)


def test_coverage_of_the_probability_of_improvement():
    studies = np.random.default_rng(102).normal(size=(300, 2, 10))
    estimates = [probability_of_improvement(x + 0.5, y) for x, y in studies]
    assert coverage(estimates, stats.norm.cdf(0.5 / math.sqrt(2))) == pytest.approx(0.93, abs=0.04)


def test_the_interval_over_pairings_is_scipys_over_both_sides_seeds():
    def mean(rows, columns, axis):
        return values[rows.astype(int)[..., :, None], columns.astype(int)[..., None, :]].mean((-2, -1))

    random = np.random.default_rng(1)
    values = random.normal(size=(8, 1)) + random.normal(size=(1, 6)) + random.normal(size=(8, 6))
    low, high = by_scipy([np.arange(8), np.arange(6)], mean)
    assert mean_over_pairings(values) == pytest.approx((values.mean(), low, high), abs=0.04 * (high - low))


@pytest.mark.parametrize("same_seeds", [False, True])
def test_coverage_when_pairings_share_the_quality_of_a_seed(same_seeds):
    random, estimates = np.random.default_rng(103), []
    for own, other, noise in zip(*random.normal(size=(2, 300, 10)), random.normal(size=(300, 10, 10)), strict=True):
        values = own[:, None] + (own if same_seeds else other) + noise
        estimates.append(mean_over_pairings(values + 100 * np.eye(10) * same_seeds, same_seeds))
    assert coverage(estimates, 0) == pytest.approx(0.93, abs=0.04)


def test_the_interval_over_episodes_is_students():
    returns = np.random.default_rng(2).normal(size=16)
    estimate = mean_over_episodes(np.array([returns.mean()]), np.array([stats.sem(returns)]), 16)
    assert estimate[1:] == pytest.approx(tuple(stats.ttest_1samp(returns, 0).confidence_interval()))
