"""Estimates over seeds with 95% percentile-bootstrap intervals, after Agarwal et al. (2021).

A result depends on its values alone: not on their order, nor on any random state.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from lightning_marl.functional.exact import Array

CONFIDENCE = 0.95
RESAMPLES = 5000
MIN_SEEDS = 3  # two seeds' interval would be their range, which misses half the time


class Estimate(NamedTuple):
    """A value and its interval. What cannot be given is NaN."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


def interquartile_mean(values: ArrayLike) -> Estimate:
    """The mean of the finite values, less the lowest and the highest quarter, rounded down."""
    return Estimate(*interquartile_curve(np.reshape(values, (-1, 1)))[:, 0].tolist())


def interquartile_curve(values: ArrayLike) -> Array:
    """`interquartile_mean` at each step: `[seed, step]` to `[(value, low, high), step]`."""
    # The mean weighs the sorted values, so one set of weights resamples every step in one product.
    ordered = np.sort(np.where(np.isfinite(values), np.asarray(values, float), np.nan), 0)
    counts, curve = np.isfinite(ordered).sum(0), np.full((3, ordered.shape[1]), np.nan)
    for count in set(counts.tolist()) - {0}:
        steps = counts == count
        curve[0, steps] = stats.trim_mean(ordered[:count, steps], 0.25)
        if count >= MIN_SEEDS:
            curve[1:, steps] = _interval(_trimmed_weights(count) @ ordered[:count, steps])
    return curve


def probability_of_improvement(first: ArrayLike, second: ArrayLike) -> Estimate:
    """The chance that a seed of `first` scores above one of `second`; a tie counts half."""
    x, y = (np.sort(np.asarray(each, float)[np.isfinite(each)]) for each in (first, second))
    if not (len(x) and len(y)):
        return Estimate()
    below, up_to = np.searchsorted(y, x, "left"), np.searchsorted(y, x, "right")
    value = float((below + up_to).mean() / (2 * len(y)))
    if min(len(x), len(y)) < MIN_SEEDS:
        return Estimate(value)
    passed = np.pad(_draws(len(y), side=1).cumsum(1), ((0, 0), (1, 0)))
    wins = (_draws(len(x)) * (passed[:, below] + passed[:, up_to])).sum(1) / 2
    return Estimate(value, *_interval(wins / (len(x) * len(y))).tolist())


def mean_over_pairings(values: Array, same_seeds: bool = False) -> Estimate:
    """The mean of `[seed, partner's seed]`. Pairings that share a seed are not independent, so seeds are resampled.

    A side with too few seeds is held fixed.

    Args:
        same_seeds: both axes list the same seeds, which are then drawn together, and never meet themselves.
    """
    played = 1 - np.eye(len(values)) if same_seeds else np.ones(values.shape)
    values = np.where(played > 0, values, 0)
    value = float(values.sum() / played.sum())
    if max(values.shape) < MIN_SEEDS:
        return Estimate(value)
    rows, columns = (
        _draws(count, side=0 if same_seeds else side) if count >= MIN_SEEDS else np.ones((RESAMPLES, count))
        for side, count in enumerate(values.shape)
    )
    totals, weights = (((rows @ each) * columns).sum(1) for each in (values, played))
    return Estimate(value, *_interval(totals[weights > 0] / weights[weights > 0]).tolist())


def mean_over_episodes(means: Array, errors: Array, episodes: int) -> Estimate:
    """The mean of independent means, given their standard errors, with Student's interval."""
    error = np.sqrt(np.square(errors).sum()) / means.size
    margin = float(stats.t.ppf((1 + CONFIDENCE) / 2, episodes - 1) * error)
    return Estimate(mean := float(means.mean()), mean - margin, mean + margin)


def _interval(resampled: Array) -> Array:
    return np.asarray(np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0))


@lru_cache(maxsize=8)
def _draws(count: int, side: int = 0) -> Array:
    """How often each resample draws each of `count` seeds, `[resample, seed]`. The sides are independent."""
    return np.random.default_rng([count, side]).multinomial(count, np.full(count, 1 / count), RESAMPLES)


@lru_cache(maxsize=8)
def _trimmed_weights(count: int) -> Array:
    """The share that each sorted value has in each resample's interquartile mean, `[resample, seed]`."""
    cut = count // 4
    kept_so_far = _draws(count).cumsum(1).clip(cut, count - cut)
    return np.asarray(np.diff(kept_so_far, axis=1, prepend=cut) / (count - 2 * cut))
