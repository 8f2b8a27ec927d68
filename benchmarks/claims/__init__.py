"""What a learning claim is. Each module of this package lists one family's in `CLAIMS`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

import lightning_marl as lm

FIRST_SEED = 100
Measure = Callable[[pd.DataFrame], "pd.Series[float]"]


class Verdict(NamedTuple):
    """`required` is false for an attempt, whose outcome is reported either way."""

    met: bool
    text: str
    required: bool = True


Check = Callable[[], Verdict]


def metric(name: str) -> Measure:
    return lambda final: final[name]


def mean_of(prefix: str) -> Measure:
    return lambda final: final.filter(like=prefix).mean(axis=1, skipna=False)


def train(algorithm: str, game: str, seeds: int, overrides: dict[str, Any], **options: Any) -> lm.Run:
    quiet = {"trainer.enable_progress_bar": False}
    return lm.fit(algorithm, game, seeds=seeds, overrides={"seed": FIRST_SEED} | quiet | overrides, **options)


def final_metrics(run: lm.Run) -> pd.DataFrame:
    """A row per seed; NaN for one that did not finish."""
    seeds = run.summary["seeds"]
    final = pd.DataFrame([seed["metrics"] for seed in seeds], dtype=float)
    return final.where(pd.Series([seed["status"] == "finished" for seed in seeds]), axis=0)


@dataclass(frozen=True)
class Claim:
    """The median over seeds, or else `at_least` so many of them, lie between `low` and `high`."""

    algorithm: str
    game: str
    seeds: int
    what: str
    measure: Measure
    seconds: float
    low: float = float("-inf")
    high: float = float("inf")
    at_least: int | None = None
    overrides: dict[str, Any] = field(default_factory=dict)
    required: bool = True

    def __call__(self) -> Verdict:
        return self.judge(train(self.algorithm, self.game, self.seeds, self.overrides))

    def judge(self, run: lm.Run) -> Verdict:
        start, values = self.measure(run.metrics.query("step == 0")).median(), self.measure(final_metrics(run))
        inside, seconds = values.between(self.low, self.high).sum(), run.summary["train_seconds"]
        median = values.median(skipna=False)
        learned = self.low < median < self.high if self.at_least is None else inside >= self.at_least
        text = (
            f"{self.what} {start:.3f} -> median {values.median():.3f} ({values.min():.3f} to {values.max():.3f}); "
            f"{inside} of {self.seeds} seeds in [{self.low:g}, {self.high:g}]; {seconds:.0f} s of {self.seconds:g}; "
            f"{run.path}"
        )
        return Verdict(bool(learned) and seconds < self.seconds, text, self.required)
