"""Range checks for constructor arguments. Each returns the value that it accepted."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any, TypeVar

from lightning_marl.errors import OptionError, suggestion

T = TypeVar("T")
MAX_WIDTH = 4096
MAX_RATE = 1e30
MAX_FLOAT32 = 3.4e38


def choice(option: str, value: T, choices: Iterable[object]) -> T:
    names = [str(each) for each in choices]
    if value not in names:
        raise OptionError(option, f"cannot be {value!r}. {suggestion(value, names)}")
    return value


def flag(option: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise OptionError(option, f"must be true or false; got {value!r}.")
    return value


def count(option: str, value: object, low: int = 1, high: int | None = None) -> int:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (isinstance(value, Integral) and whole and low <= int(value) <= (high or math.inf)):
        allowed = f"at least {low}" if high is None else f"from {low} to {high:,}"
        raise OptionError(option, f"must be a whole number, {allowed}; got {value!r}.")
    return int(value)


def number(option: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not abs(float(value)) <= MAX_FLOAT32:
        raise OptionError(option, f"must be a finite number; got {value!r}.")
    if not low <= float(value) <= high:
        allowed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise OptionError(option, f"must be {allowed}; got {value!r}.")
    return float(value)


def rate(option: str, value: object) -> float:
    """The bound keeps Adam's step size inside float32."""
    return number(option, value, 0) and number(option, value, 0, MAX_RATE)


def widths(option: str, value: object) -> tuple[int, ...]:
    if not isinstance(value, Sequence):
        raise OptionError(option, f"must be a list of widths; got {value!r}.")
    return tuple(count(option, width, high=MAX_WIDTH) for width in value)


def instance(option: str, value: object, kind: type, advice: str = "") -> None:
    if not isinstance(value, kind):
        raise OptionError(option, f"takes a {kind.__name__}, not a {type(value).__name__}. {advice}".rstrip())


def positive(option: str, value: object) -> float:
    if number(option, value) <= 0:
        raise OptionError(option, f"must be above 0; got {value!r}.")
    return number(option, value)


def decay(option: str, value: object) -> float:
    if not 0 <= number(option, value) < 1:
        raise OptionError(option, f"must be at least 0 and below 1; got {value!r}.")
    return number(option, value)


def per_agent(option: str, value: object, agents: int) -> list[Any]:
    """Repeat one value for every agent, or check that a list has one entry each."""
    if isinstance(value, str) or not isinstance(value, Sequence):
        return [value] * agents
    if len(value) != agents:
        raise OptionError(option, f"takes one value, or a list of {agents} (one per agent); got {len(value)}.")
    return list(value)


def divisible(option: str, value: int, processes: int) -> None:
    if value % processes:
        nearest = max(1, round(value / processes)) * processes
        raise OptionError(option, f"must divide among {processes} processes; try {nearest}.")
