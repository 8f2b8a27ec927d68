"""Redrawing a game's tunable numbers between episodes, as an ML-Agents sampler file describes."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from statistics import NormalDist
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from lightning_marl.errors import ConfigError, OptionError, require_choice
from lightning_marl.functional.streams import normal
from lightning_marl.options import MAX_FLOAT32, Count, checked

INTERVAL, KIND = "resampling-interval", "sampler-type"
KEYS = {"uniform": ("min_value", "max_value"), "gaussian": ("mean", "st_dev"), "multirange_uniform": ("intervals",)}
REACH = 9  # no Gaussian draw is more than this many standard deviations from the mean
BISECTIONS = 24
Draw = Callable[[Tensor], Tensor]


class Sampler:
    """Distributions for some of the `tunable` names.

    Args:
        accepts: whether the game takes a value for a name. A Gaussian is truncated to those that it takes.

    Attributes:
        interval: an environment keeps its values for this many episodes.
        draws: for each name, the function from uniform noise to values.
        extremes: for each name, its least and greatest value; a Gaussian has only its mean.
    """

    def __init__(
        self,
        description: Mapping[str, Any],
        tunable: Collection[str],
        accepts: Callable[[str, float], bool] = lambda name, value: True,
    ) -> None:
        if INTERVAL not in description:
            raise ConfigError(f"the sampler needs a '{INTERVAL}'.")
        self.description = description
        self.interval: int = checked(f"the sampler's {INTERVAL}", as_number(description[INTERVAL]), Count)
        entries = {name: entry for name, entry in description.items() if name != INTERVAL}
        if not tunable:
            raise ConfigError("this game has no numbers that a sampler can redraw.")
        if not entries:
            raise ConfigError(f"the sampler names no parameter. Choose from: {', '.join(tunable)}.")
        self.draws: dict[str, Draw] = {}
        self.extremes: dict[str, list[float]] = {}
        for name, entry in entries.items():
            require_choice("a sampler's parameter", name, tunable)
            self.draws[name], self.extremes[name] = _read(name, entry, partial(accepts, name))


def _read(name: str, entry: object, accepts: Callable[[float], bool]) -> tuple[Draw, list[float]]:
    if not isinstance(entry, Mapping) or KIND not in entry:
        raise ConfigError(f"the sampler's {name} needs a '{KIND}': {', '.join(KEYS)}.")
    kind = entry[KIND]
    require_choice(f"the sampler's {name}.{KIND}", kind, KEYS)
    bounds = KEYS["uniform"] if kind == "gaussian" else ()
    if set(entry) - {*bounds} != {KIND, *KEYS[kind]}:
        given = [key for key in entry if key != KIND]
        raise ConfigError(f"the sampler's {name} is {kind}, so it takes {list(KEYS[kind])}; got {given}.")

    def number(key: str, value: object, low: float = -MAX_FLOAT32, high: float = MAX_FLOAT32) -> float:
        return float(checked(f"the sampler's {name}.{key}", as_number(value), Annotated[float, Field(ge=low, le=high)]))

    if kind == "gaussian":
        mean, deviation = number("mean", entry["mean"]), number("st_dev", entry["st_dev"], 0)
        low = number("min_value", entry["min_value"], high=mean) if "min_value" in entry else -math.inf
        high = number("max_value", entry["max_value"], mean) if "max_value" in entry else math.inf
        if accepts(mean):
            low = _last_accepted(accepts, mean, max(low, mean - REACH * deviation))
            high = _last_accepted(accepts, mean, min(high, mean + REACH * deviation))
        return partial(_from_gaussian, mean, deviation, low, high), [mean]
    if kind == "uniform":
        low = number("min_value", entry["min_value"])
        high = number("max_value", entry["max_value"], low)
        return (lambda noise: low + (high - low) * noise), [low, high]
    pairs = entry["intervals"]
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise OptionError(f"the sampler's {name}.intervals", "must be a list of [low, high].")
    lows = [number("intervals", low) for low, _ in pairs]
    highs = [number("intervals", high, low) for low, (_, high) in zip(lows, pairs, strict=True)]
    lengths = [high - low for low, high in zip(lows, highs, strict=True)]
    if not sum(lengths):
        raise OptionError(f"the sampler's {name}.intervals", "must have a total length above 0.")
    return partial(_from_ranges, lows, lengths), [min(lows), max(highs)]


def _last_accepted(accepts: Callable[[float], bool], inside: float, end: float) -> float:
    """The farthest value that is accepted on the way from `inside` to `end`, by bisection."""
    if accepts(end):
        return end
    for _ in range(BISECTIONS):
        middle = (inside + end) / 2
        inside, end = (middle, end) if accepts(middle) else (inside, middle)
    return inside


def _from_gaussian(mean: float, deviation: float, low: float, high: float, noise: Tensor) -> Tensor:
    """Spread the noise over the quantiles between the two ends."""
    if deviation == 0:
        return torch.full_like(noise, mean)
    first, last = map(NormalDist(mean, deviation).cdf, (low, high))
    return (mean + deviation * normal(first + (last - first) * noise)).clamp(low, high)


def _from_ranges(lows: list[float], lengths: list[float], noise: Tensor) -> Tensor:
    """Lay the intervals end to end, and take a uniform point on that line."""
    widths = noise.new_tensor(lengths)
    ends = widths.cumsum(0)
    point = noise * ends[-1]
    which = torch.bucketize(point, ends[:-1], right=True)
    return point + (noise.new_tensor(lows) - ends + widths)[which]


def as_number(value: object) -> object:
    """YAML 1.1 reads 1e3 as text. Other values pass unchanged, for the range check to refuse."""
    try:
        number = float(value) if isinstance(value, str) else value
    except ValueError:
        return value
    return int(number) if isinstance(number, float) and number.is_integer() else number
