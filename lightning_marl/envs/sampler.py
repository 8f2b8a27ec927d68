"""Redrawing a game's tunable numbers between episodes, as an ML-Agents file describes."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from statistics import NormalDist
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from lightning_marl.errors import ConfigError, OptionError, require_choice
from lightning_marl.functional.streams import normal
from lightning_marl.options import MAX_FLOAT32, Count, CountOrZero, Fraction, checked

# Current ML-Agents lists the parameters in a section, and may leave out any of a sampler's values.
SECTION = "environment_parameters"
DEFAULTS: dict[str, dict[str, Any]] = {
    "constant": {"value": 0},
    "uniform": {"min_value": 0, "max_value": 1},
    "gaussian": {"mean": 1, "st_dev": 1},
    "multirangeuniform": {"intervals": [[0, 1]]},
}
CRITERIA = ("measure", "threshold", "min_lesson_length", "require_reset", "behavior", "signal_smoothing")
# ML-Agents 0.10 lists them at the top of a file of their own.
INTERVAL, KIND = "resampling-interval", "sampler-type"
KEYS = {"uniform": ("min_value", "max_value"), "gaussian": ("mean", "st_dev"), "multirange_uniform": ("intervals",)}
REACH = 9  # no Gaussian draw is more than this many standard deviations from the mean
BISECTIONS = 24
Draw = Callable[[Tensor], Tensor]
Accepts = Callable[[float], bool]


class Lesson(NamedTuple):
    """One distribution of a parameter.

    Attributes:
        draw: the function from uniform noise to values.
        extremes: the least and greatest value; a Gaussian has only its mean.
        threshold: the fraction of the run after which the next lesson may begin.
        episodes: the fewest that it lasts.
        resets: whether its end cuts the episodes under way.
    """

    draw: Draw
    extremes: list[float]
    threshold: float = math.inf
    episodes: int = 0
    resets: bool = False


class Sampler:
    """Distributions for some of the `tunable` names.

    Args:
        accepts: whether the game takes a value for a name. A Gaussian is truncated to those that it takes.

    Attributes:
        interval: an environment keeps its values for this many episodes.
        lessons: for each name, its curriculum, which may be one lesson.
        reached: for each name, the number of the lesson in force. It is the last, unless training sets another.
    """

    def __init__(
        self,
        description: Mapping[str, Any],
        tunable: Collection[str],
        accepts: Callable[[str, float], bool] = lambda name, value: True,
    ) -> None:
        if INTERVAL not in description and SECTION not in description:
            raise ConfigError(f"the sampler needs a '{INTERVAL}', or a section '{SECTION}'.")
        self.description = description
        self.interval: int = checked(f"the sampler's {INTERVAL}", as_number(description.get(INTERVAL, 1)), Count)
        if not tunable and parameters(description):
            raise ConfigError("this game has no numbers that a sampler can redraw.")
        if not parameters(description):
            choices = f" Choose from: {', '.join(tunable)}." if tunable else ""
            raise ConfigError(f"the sampler names no parameter.{choices}")
        read = _read_curriculum if SECTION in description else _read_early_entry
        self.lessons: dict[str, list[Lesson]] = {}
        for name, entry in parameters(description).items():
            require_choice("a sampler's parameter", name, tunable)
            self.lessons[name] = read(name, entry, partial(accepts, name))
        self.reached = {name: len(lessons) - 1 for name, lessons in self.lessons.items()}

    @property
    def draws(self) -> dict[str, Draw]:
        return {name: lessons[self.reached[name]].draw for name, lessons in self.lessons.items()}

    @property
    def extremes(self) -> dict[str, list[float]]:
        return {name: [end for each in lessons for end in each.extremes] for name, lessons in self.lessons.items()}


def parameters(description: Mapping[str, Any]) -> Mapping[str, Any]:
    """Each parameter's entry, in either layout."""
    if SECTION not in description:
        return {name: entry for name, entry in description.items() if name != INTERVAL}
    return _mapping(SECTION, description[SECTION] or {})


def without(description: Mapping[str, Any], names: Collection[str]) -> Mapping[str, Any] | None:
    """The description of the other parameters, if there are any."""
    kept = {name: entry for name, entry in parameters(description).items() if name not in names}
    if not kept:
        return None
    if SECTION in description:
        return {**description, SECTION: kept}
    return {INTERVAL: description[INTERVAL], **kept}


def _mapping(name: str, value: object, keys: Collection[str] = (), needed: Collection[str] = ()) -> Mapping[str, Any]:
    """It may have only those `keys`, if any are given."""
    if not isinstance(value, Mapping):
        raise OptionError(f"the sampler's {name}", f"must hold lines like 'name: value'; got {value!r:.60}.")
    for key in value if keys else ():
        require_choice(f"a key of the sampler's {name}", key, keys)
    for key in needed:
        if value.get(key) is None:
            raise OptionError(f"the sampler's {name}", f"needs a '{key}'.")
    return value


def _read_curriculum(name: str, entry: object, accepts: Accepts) -> list[Lesson]:
    if not isinstance(entry, Mapping) or "curriculum" not in entry:
        return [Lesson(*_read_value(name, entry, accepts))]
    listed = _mapping(name, entry, ["curriculum"])["curriculum"]
    if not isinstance(listed, list) or not listed:
        raise OptionError(f"the sampler's {name}.curriculum", "must be a list of lessons.")
    lessons = []
    for number, given in enumerate(listed):
        place = f"{name}.curriculum[{number}]"
        lesson = _mapping(place, given, ["name", "value", "completion_criteria"], ["value"])
        draw, extremes = _read_value(f"{place}.value", lesson["value"], accepts)
        if number == len(listed) - 1:  # Nothing follows it, so ML-Agents too ignores its criteria.
            lessons.append(Lesson(draw, extremes))
        else:
            lessons.append(Lesson(draw, extremes, *_read_criteria(place, lesson)))
    return lessons


def _read_criteria(place: str, lesson: Mapping[str, Any]) -> tuple[float, int, bool]:
    """All behaviours train for equally long, and ML-Agents smooths only rewards, so two of the keys change nothing."""
    given = _mapping(place, lesson, needed=["completion_criteria"])["completion_criteria"]
    criteria = _mapping(f"{place}.completion_criteria", given, CRITERIA)
    name = f"the sampler's {place}.completion_criteria"
    if (measure := criteria.get("measure", "reward")) != "progress":
        default = "" if "measure" in criteria else ", which is ML-Agents' default"
        raise OptionError(
            f"{name}.measure",
            f"cannot be {measure!r}{default}. Write 'measure: progress', with a fraction of the run as the threshold.",
        )
    threshold = checked(f"{name}.threshold", as_number(criteria.get("threshold", 0)), Fraction)
    return (
        threshold if threshold < 1 else math.inf,  # Progress must pass the threshold, and it never passes 1.
        checked(f"{name}.min_lesson_length", as_number(criteria.get("min_lesson_length", 0)), CountOrZero),
        checked(f"{name}.require_reset", criteria.get("require_reset", False), bool),
    )


def _read_value(name: str, entry: object, accepts: Accepts) -> tuple[Draw, list[float]]:
    """A number or a sampler. ML-Agents writes a `seed` into each sampler, but draws here follow the run's seeds."""
    if not isinstance(entry, Mapping):
        return _constant(_number(name, entry))
    keys = "sampler_type", "sampler_parameters"
    kind = _mapping(name, entry, keys, keys)["sampler_type"]
    require_choice(f"the sampler's {name}.sampler_type", kind, DEFAULTS)
    bounds = KEYS["uniform"] if kind == "gaussian" else ()
    name = f"{name}.sampler_parameters"
    values = _mapping(name, entry["sampler_parameters"], [*DEFAULTS[kind], *bounds, "seed"])
    return _distribution(name, kind, {**DEFAULTS[kind], **values}, accepts)


def _read_early_entry(name: str, entry: object, accepts: Accepts) -> list[Lesson]:
    if not isinstance(entry, Mapping) or KIND not in entry:
        raise ConfigError(f"the sampler's {name} needs a '{KIND}': {', '.join(KEYS)}.")
    kind = entry[KIND]
    require_choice(f"the sampler's {name}.{KIND}", kind, KEYS)
    bounds = KEYS["uniform"] if kind == "gaussian" else ()
    if set(entry) - {*bounds} != {KIND, *KEYS[kind]}:
        given = [key for key in entry if key != KIND]
        raise ConfigError(f"the sampler's {name} is {kind}, so it takes {list(KEYS[kind])}; got {given}.")
    return [Lesson(*_distribution(name, kind, entry, accepts))]


def _number(name: str, value: object, low: float = -MAX_FLOAT32, high: float = MAX_FLOAT32) -> float:
    return float(checked(f"the sampler's {name}", as_number(value), Annotated[float, Field(ge=low, le=high)]))


def _constant(value: float) -> tuple[Draw, list[float]]:
    return partial(torch.full_like, fill_value=value), [value]


def _distribution(name: str, kind: str, entry: Mapping[str, Any], accepts: Accepts) -> tuple[Draw, list[float]]:
    def number(key: str, value: object, low: float = -MAX_FLOAT32, high: float = MAX_FLOAT32) -> float:
        return _number(f"{name}.{key}", value, low, high)

    if kind == "constant":
        return _constant(number("value", entry["value"]))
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


def _last_accepted(accepts: Accepts, inside: float, end: float) -> float:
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
