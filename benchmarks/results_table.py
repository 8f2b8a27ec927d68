"""The table of docs/results.md: what a row holds, how it is judged, and how it is written."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import stats

CONFIDENCE, RESAMPLES = 0.95, 5000
MIN_SEEDS, MIN_SEEDS_FOR_INTERVAL = 3, 8  # the median's interval covers 75% with 3 seeds, and 88% with 7
Statistic = Literal["median", "mean", "deviation"]
STATISTICS: dict[Statistic, Callable[..., Any]] = {"median": np.median, "mean": np.mean, "deviation": np.std}
COLUMNS: tuple[str, ...] = ("Claim", "Method", "Game", "Frames", "Seeds", "Time", "2nd order")
COLUMNS += ("Measure", "Result", "Random", "Best", "Target")
HEADER = f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}\n"


@dataclass(frozen=True)
class Target:
    """The statistic over seeds lies between `low` and `high`; or `at_least` so many seeds do, or `every_seed`."""

    low: float = -math.inf
    high: float = math.inf
    at_least: int | None = None
    every_seed: bool = False

    def inside(self, value: float) -> bool:
        return self.low < value < self.high

    def __str__(self) -> str:
        if math.isinf(self.low) or math.isinf(self.high):
            return f"under {number(self.high)}" if math.isinf(self.low) else f"above {number(self.low)}"
        return f"{number(self.low)} to {number(self.high)}"


@dataclass(frozen=True, kw_only=True)
class Row:
    """`values` are per seed, NaN for one that diverged. `frames` are per seed, and `seconds` for all together.

    Attributes:
        correction_share: the second-order term's mean share of a step, if the method has such a term.
        refuted_by: for a published result, the cause of its failure. Missing the target then fails nothing.
    """

    algorithm: str
    game: str
    variant: str = ""
    frames: int
    seeds: Sequence[int]
    seconds: float
    correction_share: float = math.nan
    measure: str
    values: Sequence[float]
    target: Target
    statistic: Statistic = "median"
    floor: float = math.nan
    best: str = ""
    limit: float = math.inf
    required: bool = True
    refuted_by: str = ""

    @property
    def met(self) -> bool:
        if (needed := self._seeds_needed) is None:
            return self.seconds < self.limit and self.target.inside(STATISTICS[self.statistic](self.values))
        return self.seconds < self.limit and sum(map(self.target.inside, self.values)) >= needed

    @property
    def _seeds_needed(self) -> int | None:
        return len(self.values) if self.target.every_seed else self.target.at_least

    def line(self, claim: str) -> str:
        first, last = self.seeds[0], self.seeds[-1]
        cells = (
            f"`{claim}`",
            f"`{self.algorithm}`",
            f"`{self.game}`" + f", {self.variant}" * bool(self.variant),
            _short(self.frames),
            f"{first}-{last}" if last > first else str(first),
            f"{self.seconds:.0f} s" + f", **over {self.limit:g}**" * (self.seconds >= self.limit),
            "" if math.isnan(self.correction_share) else f"{self.correction_share:.0%}",
            self.measure,
            self._result(),
            number(self.floor),
            self.best,
            self._verdict(),
        )
        return f"| {' | '.join(cells)} |\n"

    def _result(self) -> str:
        finite = np.array([value for value in self.values if math.isfinite(value)])
        statistic = STATISTICS[self.statistic]
        if len(finite) < MIN_SEEDS:
            parts = [number(value) for value in finite]
        elif len(finite) < MIN_SEEDS_FOR_INTERVAL:
            parts = [f"{number(statistic(finite))} ({number(finite.min())} to {number(finite.max())})"]
        else:
            rng = np.random.default_rng(0)
            low, high = stats.bootstrap(
                (finite,), statistic, n_resamples=RESAMPLES, confidence_level=CONFIDENCE, method="percentile", rng=rng
            ).confidence_interval
            parts = [f"{number(statistic(finite))} [{number(low)}, {number(high)}]"]
        lost = len(self.values) - len(finite)
        return ", ".join(parts + [f"{lost} diverged"] * bool(lost))

    def _verdict(self) -> str:
        text = str(self.target)
        if (needed := self._seeds_needed) is not None:
            text = f"{needed} {text}: {sum(map(self.target.inside, self.values))}"
        if self.refuted_by and not self.met:
            return f"{text}; **refuted**: {self.refuted_by}"
        outcome = "met" if self.met else "**missed**"
        return f"{text}; {outcome}" + " (attempt)" * (not self.required)


def number(value: float) -> str:
    """Four significant figures, and at most three decimals."""
    if math.isnan(value):
        return ""
    decimals = max(0, 4 - len(f"{abs(value):.0f}"))
    text = f"{round(value, decimals) + 0:,.{decimals}f}"
    return (text.rstrip("0").rstrip(".") if decimals else text).replace("-", "−")


def lines_by_claim(page: str) -> dict[str, str]:
    lines: dict[str, str] = {}
    for line in _parts(page)[1].splitlines(keepends=True):
        claim = line.split("`")[1]
        lines[claim] = lines.get(claim, "") + line
    return lines


def with_lines(page: str, fresh: Mapping[str, str], order: Sequence[str]) -> str:
    """The page with some claims' lines replaced. Claims that are not in `order` are dropped."""
    before, _, after = _parts(page)
    lines = lines_by_claim(page) | dict(fresh)
    return before + "".join(lines.get(claim, "") for claim in order) + after


def _parts(page: str) -> tuple[str, str, str]:
    before, header, rest = page.partition(HEADER)
    if not header:
        raise ValueError(f"the page has no table that starts with:\n{HEADER}")
    lines = rest.splitlines(keepends=True)
    length = next((k for k, line in enumerate(lines) if not line.startswith("|")), len(lines))
    return before + header, "".join(lines[:length]), "".join(lines[length:])


def _short(count: int) -> str:
    size, suffix = next((size, suffix) for size, suffix in ((1e6, " M"), (1e3, " k"), (1, "")) if max(count, 1) >= size)
    return f"{float(f'{count / size:.3g}'):g}{suffix}"
