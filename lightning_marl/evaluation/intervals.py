"""Estimates over seeds, after Agarwal et al. (2021), with 95% intervals that hold for skewed and two-moded results.

NaN is a missing value. An infinite one is a diverged seed, which ranks below or above all others. A result depends on
its values alone: not on their order, nor on any random state.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from lightning_marl.functional.exact import Array

UPPER_TAIL = 0.975
RESAMPLES = 5000
# No interval can allow for an outcome that no seed has met. One that a quarter of all seeds meet moves the
# interquartile mean, and 5 seeds miss it 24% of the time, but 10 seeds 6%. Rarer ones still move a plain mean.
MIN_SEEDS, MIN_SEEDS_FOR_MEAN = 10, 15
MIN_EPISODES = 128  # with fewer, Student's interval is too narrow for skewed returns


class Estimate(NamedTuple):
    """A value and its interval. What cannot be given is NaN."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


class MeanAndRange(Estimate):
    """A mean, with the lowest and the highest value in place of an interval."""


def interquartile_mean(values: ArrayLike) -> Estimate:
    """The mean of the values, less the lowest and the highest quarter, rounded down."""
    return Estimate(*interquartile_curve(np.reshape(values, (-1, 1)))[:, 0].tolist())


def interquartile_curve(values: ArrayLike) -> Array:
    """`interquartile_mean` at each step: `[seed, step]` to `[(value, low, high), step]`.

    The interval is the expanded percentile bootstrap. Student's for a trimmed mean looks only at the middle half of
    the seeds, and covers as little as 60% when they end in two modes.
    """
    # The mean weighs the sorted values, so one set of weights resamples every step in one product.
    ordered = np.sort(np.asarray(values, float), 0)
    counts, curve = (~np.isnan(ordered)).sum(0), np.full((3, ordered.shape[1]), np.nan)
    for count in set(counts.tolist()) - {0}:
        steps = counts == count
        curve[0, steps] = stats.trim_mean(ordered[:count, steps], 0.25)
        if count >= MIN_SEEDS:
            curve[1:, steps] = _expanded_quantiles(_weighted(_trimmed_weights(count), ordered[:count, steps]), count)
    return curve


def probability_of_improvement(first: ArrayLike, second: ArrayLike) -> Estimate:
    """The probability that a seed of `first` scores above one of `second`; a tie counts half.

    Whatever the distributions, the estimate varies no more than a share of as many trials as the smaller side has
    seeds. So it takes Clopper and Pearson's interval for such a share, which holds for any number of seeds.
    """
    x, y = (np.sort(np.asarray(each, float)[~np.isnan(each)]) for each in (first, second))
    if not (len(x) and len(y)):
        return Estimate()
    value = float((np.searchsorted(y, x, "left") + np.searchsorted(y, x, "right")).mean() / (2 * len(y)))
    trials = min(len(x), len(y))
    wins, losses = value * trials, (1 - value) * trials
    low = stats.beta.isf(UPPER_TAIL, wins, losses + 1) if wins else 0
    high = stats.beta.ppf(UPPER_TAIL, wins + 1, losses) if losses else 1
    return Estimate(value, float(low), float(high))


def mean_and_range(values: ArrayLike) -> MeanAndRange:
    present = np.asarray(values, float)[~np.isnan(values)]
    if not present.size:
        return MeanAndRange()
    return MeanAndRange(float(present.mean()), float(present.min()), float(present.max()))


def mean_over_pairings(values: Array, scripts: tuple[bool, bool] = (False, False)) -> Estimate:
    """The mean of `[seed, partner's seed]`. Pairings that share a seed are not independent, so seeds are the sample.

    Args:
        scripts: whether each side is a script, which has no seeds to vary.
    """
    value = float(values.mean())
    samples = [values.mean(1 - side) for side, script in enumerate(scripts) if not script]
    if min(map(len, samples), default=0) < MIN_SEEDS_FOR_MEAN or not math.isfinite(value):
        return Estimate(value)
    below, above = np.linalg.norm(list(map(_margins_of_mean, samples)), axis=0).tolist()
    return Estimate(value, max(value - below, float(values.min())), min(value + above, float(values.max())))


def mean_over_episodes(mean: float, error: float, episodes: int) -> Estimate:
    """A mean with Student's interval, given its standard error."""
    margin = float(stats.t.ppf(UPPER_TAIL, episodes - 1) * error) if episodes >= MIN_EPISODES else math.nan
    return Estimate(mean, mean - margin, mean + margin)


def _margins_of_mean(sample: Array) -> Array:
    """How far the true mean may lie below and above the sample's.

    It is the bootstrap-t interval, which follows skew; but at least Student's, and at most the sample's range.
    """
    count, centred = len(sample), np.sort(sample) - sample.mean()
    if not (error := centred.std(ddof=1) / math.sqrt(count)):
        return np.zeros(2)
    shares, scaled = _draws(count) / count, centred / error
    means = shares @ scaled
    errors = np.sqrt((shares @ scaled**2 - means**2).clip(1e-12) / (count - 1))
    lowest, highest = _expanded_quantiles(means / errors, count)
    margins = np.maximum([highest, -lowest], stats.t.ppf(UPPER_TAIL, count - 1)) * error
    return np.asarray(np.minimum(margins, [-centred[0], centred[-1]]))


def _expanded_quantiles(resampled: Array, count: int) -> Array:
    """Further out than 2.5% and 97.5%, as resamples vary less than fresh samples do (Hesterberg 2015)."""
    tail = stats.norm.sf(math.sqrt(count / (count - 1)) * stats.t.ppf(UPPER_TAIL, count - 1))
    return np.asarray(np.quantile(resampled, [tail, 1 - tail], axis=0, method="inverted_cdf"))


def _weighted(weights: Array, values: Array) -> Array:
    """Their product, in which an infinite value counts only where it has weight."""
    product = weights @ np.where(np.isinf(values), 0, values)
    for end in set(values[np.isinf(values)].tolist()):
        product[weights @ (values == end) > 0] = end
    return np.asarray(product)


@lru_cache(maxsize=8)
def _draws(count: int) -> Array:
    """How often each resample draws each of `count` seeds, `[resample, seed]`."""
    return np.random.default_rng(count).multinomial(count, np.full(count, 1 / count), RESAMPLES)


@lru_cache(maxsize=8)
def _trimmed_weights(count: int) -> Array:
    """The share that each sorted value has in each resample's interquartile mean, `[resample, seed]`."""
    cut = count // 4
    kept_so_far = _draws(count).cumsum(1).clip(cut, count - cut)
    return np.asarray(np.diff(kept_so_far, axis=1, prepend=cut) / (count - 2 * cut))
