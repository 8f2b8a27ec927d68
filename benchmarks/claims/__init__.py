"""What a learning claim is. Each module of this package lists one family's in `CLAIMS`."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

import lightning_marl as lm
from benchmarks.results_table import Row, Statistic, Target

FIRST_SEED = 100
# For presets that were chosen with runs of the first five seeds in view.
UNSEEN = {"seed": FIRST_SEED + 5}
Reader = Callable[[pd.DataFrame], "pd.Series[float]"]
Check = Callable[[], list[Row]]


def families() -> dict[str, dict[str, Check]]:
    names = (module.name for module in pkgutil.iter_modules(__path__))
    return {name: importlib.import_module(f"{__name__}.{name}").CLAIMS for name in names}


def metric(name: str) -> Reader:
    return lambda final: final[name]


def mean_of(prefix: str) -> Reader:
    return lambda final: final.filter(like=prefix).mean(axis=1, skipna=False)


def train(
    algorithm: str, game: str | type[lm.Game], seeds: int, overrides: Mapping[str, Any], **options: Any
) -> lm.Run:
    usual = {"seed": FIRST_SEED, "trainer.enable_progress_bar": False, "recording.plots": False}
    return lm.fit(algorithm, game, seeds=seeds, overrides=usual | dict(overrides), **options)


def final_metrics(run: lm.Run) -> pd.DataFrame:
    """A row per seed; NaN for one that did not finish."""
    seeds = run.summary["seeds"]
    final = pd.DataFrame([seed["metrics"] for seed in seeds], dtype=float)
    return final.where(pd.Series([seed["status"] == "finished" for seed in seeds]), axis=0)


def _against(run: lm.Run, scripts: Mapping[str, str]) -> pd.DataFrame:
    found = run.evaluate(overrides={f"opponents.{agent}": script for agent, script in scripts.items()})
    return found.where(found["status"] != "diverged", axis=0)


@dataclass(frozen=True)
class Measure:
    """A number per seed, from the final evaluation or from play `against` scripts in some seats.

    Attributes:
        best: the optimum or a published value, as the table shows it.
        of_weights: random play has no such number, so the untrained policy's stands in.
    """

    name: str
    read: Reader
    best: str = ""
    against: Mapping[str, str] = field(default_factory=dict)
    statistic: Statistic = "median"
    of_weights: bool = False

    def learned(self, run: lm.Run) -> list[float]:
        return self.read(_against(run, self.against) if self.against else final_metrics(run)).tolist()

    def at_random(self, run: lm.Run) -> float:
        if self.of_weights:
            return float(self.read(run.metrics.query("step == 0")).median())
        returns = final_metrics(run).filter(like="eval/return/")
        uniform = {name.removeprefix("eval/return/"): "uniform" for name in returns.columns}
        values = self.read(_against(run, uniform | dict(self.against)))
        return float(values.std() if self.statistic == "deviation" else values.mean())


Goal = tuple[Measure, Target | Callable[[float], Target]]


def a_third_above_random(floor: float) -> Target:
    return Target(low=floor + abs(floor) / 3, every_seed=True)


@dataclass(frozen=True)
class Claim:
    """One training run, and a row for each goal. A target may be a function of what random play gets.

    Attributes:
        variant: how the table names the settings that depart from the presets.
        required: false for an attempt, which is reported either way.
        refuted_by: why a published result does not hold.
    """

    algorithm: str
    game: str
    seeds: int
    goals: list[Goal]
    overrides: Mapping[str, Any] = field(default_factory=dict)
    variant: str = ""
    limit: float = 300
    required: bool = True
    refuted_by: str = ""

    def __call__(self) -> list[Row]:
        return self.judge(self.train())

    def train(self, **options: Any) -> lm.Run:
        return train(self.algorithm, self.game, self.seeds, self.overrides, **options)

    def judge(self, run: lm.Run) -> list[Row]:
        rows = []
        for measure, target in self.goals:
            floor = measure.at_random(run)
            goal = target if isinstance(target, Target) else target(floor)
            known = {"floor": floor, "best": measure.best, "statistic": measure.statistic}
            rows.append(self.row(run, measure.name, measure.learned(run), goal, **known))
        return rows

    def row(self, run: lm.Run, measure: str, values: list[float], target: Target, **known: Any) -> Row:
        summary = run.summary
        return Row(
            algorithm=self.algorithm,
            game=self.game.rpartition(":")[2],
            variant=self.variant,
            frames=summary["frames"],
            seeds=[seed["seed"] for seed in summary["seeds"]],
            seconds=summary["train_seconds"],
            correction_share=float(run.metrics.filter(like="optim/correction_share").mean().mean()),
            measure=measure,
            values=values,
            target=target,
            limit=self.limit,
            required=self.required and not self.refuted_by,
            refuted_by=self.refuted_by,
            **known,
        )
