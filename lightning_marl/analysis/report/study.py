"""Runs pooled into methods, and methods grouped by the game in which they can be compared."""

import json
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from lightning_marl import checks
from lightning_marl.analysis.report.labels import Labels, as_names, distinguish
from lightning_marl.errors import OptionError
from lightning_marl.functional.exact import Array

T = TypeVar("T")
Settings = Mapping[str, Any]
# From the most useful to the least.
STATUSES = ("finished", "diverged", "unfinished", "failed", "unreadable")
GAME = ("game", "env", "sampler", "opponents")
# These say which seeds a run holds and where it is recorded, and are shown nowhere.
RECORDING = ("format", "seed", "seeds", "wandb", "checkpoint", "recording", "frames")
RECORDING_OPTIONS = ("trainer.logger", "trainer.enable_progress_bar")
# These leave the method as it is, so runs that differ in them are pooled.
INCIDENTAL = {"trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.deterministic"}
INCIDENTAL |= {"trainer.log_every_n_steps", "evaluation.every", "evaluation.episodes", "evaluation.exact"}
ACTIONS = "env.actions"  # a preset picks the kind that suits its algorithm, in what is otherwise one game


@dataclass(eq=False)
class Record:
    """What one run's files say.

    Attributes:
        settings: by flag name. A checkpoint adds its `step`.
        statuses: one of `STATUSES` for each seed.
        metrics: a row per logged step and seed.
        finals: each seed's last value of every metric, and the `step` and `frames` of its last evaluation.
    """

    path: Path
    settings: Settings
    statuses: dict[int, str]
    metrics: pd.DataFrame
    finals: pd.DataFrame
    headline: Sequence[str] = ()
    notes: Sequence[str] = ()


@dataclass(eq=False)
class Method:
    """Runs that differ only in their seeds.

    Attributes:
        sources: the run that stands for each seed.
    """

    records: list[Record]
    sources: dict[int, Record]
    label: str = ""

    @property
    def settings(self) -> Settings:
        return self.records[0].settings

    @cached_property
    def statuses(self) -> dict[int, str]:
        return {seed: record.statuses[seed] for seed, record in self.sources.items()}

    @property
    def provisional(self) -> bool:
        """Whether unfinished seeds stand in, for want of any finished one."""
        return bool(self.scored) and "finished" not in self.statuses.values()

    @cached_property
    def scored(self) -> list[int]:
        """The seeds behind every figure and estimate."""
        finished = [seed for seed, status in self.statuses.items() if status == "finished"]
        begun = (seed for seed, record in self.sources.items() if seed in record.finals.index)
        return finished or [seed for seed in begun if self.statuses[seed] == "unfinished"]

    @property
    def seed_count(self) -> str:
        """Such as "10", or "9 of 10"."""
        scored, given = len(self.scored), len(self.sources)
        return f"{scored} of {given}" if scored < given else f"{given}"

    @property
    def caveat(self) -> str:
        """What follows its label in a figure, which may travel without its page."""
        return " (unfinished)" * self.provisional + f" ({self.seed_count} seeds)" * (self.scored != list(self.sources))

    @cached_property
    def finals(self) -> pd.DataFrame:
        """A row per seed, scored or not."""
        parts = [record.finals[record.finals.index.isin(seeds)] for record, seeds in self.by_run(self.sources).items()]
        return pd.concat(parts).reindex(list(self.sources))

    def scores(self, metric: str) -> Array:
        """Each scored seed's last value."""
        values = self.finals[metric].loc[self.scored] if metric in self.finals else np.full(len(self.scored), np.nan)
        return np.asarray(values, float)

    def history(self, metric: str, x: str) -> tuple[Array, Array]:
        """Positions `[step]` and values `[seed, step]`, at the steps that every scored seed has logged."""
        rows = self._rows
        if metric not in rows:
            return np.empty(0), np.empty((len(self.scored), 0))
        logged = rows["evaluated"] if metric.startswith(("eval/", "exact/")) else rows[metric].notna()
        rows = rows[logged]
        rows = rows[rows.groupby("step")["seed"].transform("size") == len(self.scored)]
        shape = (rows["step"].nunique(), len(self.scored))
        return rows[x].to_numpy(float).reshape(shape).mean(1), rows[metric].to_numpy(float).reshape(shape).T

    def by_run(self, seeds: Iterable[int]) -> dict[Record, list[int]]:
        return grouped(seeds, self.sources.__getitem__)

    def left_out(self) -> list[str]:
        """Sentences on the seeds that are not scored, or only for now."""
        idle = grouped(sorted(self.sources.keys() - set(self.scored)), self.statuses.__getitem__)
        causes = "; ".join(f"{status}: {seed_ranges(seeds)}" for status, seeds in idle.items())
        count = len(self.sources) - len(self.scored)
        notes = [f"{self.label}: left out {count} of {len(self.sources)} seeds ({causes})."] if idle else []
        if self.provisional:
            notes.append(f"{self.label}: no seed has finished, so the latest results stand in.")
        for record in self.records:
            if repeated := [seed for seed in record.statuses if self.sources[seed] is not record]:
                kept = self.sources[repeated[0]].path
                notes.append(f"{self.label}: {record.path} repeats {seed_ranges(repeated)} of {kept}; counted once.")
        return notes

    @cached_property
    def _rows(self) -> pd.DataFrame:
        parts = [run.metrics[run.metrics["seed"].isin(seeds)] for run, seeds in self.by_run(self.scored).items()]
        if not parts:
            return pd.DataFrame()
        return pd.concat(parts).drop_duplicates(["step", "seed"], keep="last").sort_values(["step", "seed"])


@dataclass
class Comparison:
    """The methods of one game."""

    settings: Settings
    methods: list[Method]
    title: str = ""

    @cached_property
    def metrics(self) -> list[str]:
        """Those that any scored seed has a last value of."""
        names = (method.finals.loc[method.scored].dropna(axis=1, how="all").columns for method in self.methods)
        return list(dict.fromkeys(name for columns in names for name in columns))


@dataclass
class Study:
    comparisons: list[Comparison]
    warnings: list[str] = field(default_factory=list)

    @property
    def methods(self) -> list[Method]:
        return [method for comparison in self.comparisons for method in comparison.methods]


def pool(records: Sequence[Record], game_of: Callable[[Settings], Settings], labels: Labels = None) -> Study:
    """The study that these runs make up.

    Args:
        game_of: picks out the settings that methods must share to be compared.
        labels: in place of the usual ones, in the order in which those first appear; or new names for algorithms.
    """
    renamed = _new_names(records, labels) if isinstance(labels, Mapping) else {}
    methods = [_method(same) for same in grouped(records, lambda run: _key(_identity(run.settings))).values()]
    by_game = grouped(methods, lambda method: _key(game_of(method.settings)))
    study = Study([Comparison(game_of(same[0].settings), same) for same in by_game.values()])
    games = [comparison.settings for comparison in study.comparisons]
    for comparison, title in zip(study.comparisons, distinguish(games, "game"), strict=True):
        comparison.title = title
        usual = distinguish([_identity(method.settings) for method in comparison.methods], "algorithm", renamed)
        for method, label in zip(comparison.methods, usual, strict=True):
            method.label = label
    if not isinstance(labels, Mapping | None):
        _relabel(study.methods, as_names("labels", labels))
    if len(games) > 1:
        titles = [comparison.title for comparison in study.comparisons]
        study.warnings.append(f"The runs' games differ, so methods are compared only within each: {listed(titles)}.")
    for comparison in study.comparisons:
        where = f"{comparison.title}, " * (len(games) > 1)
        study.warnings += [where + note for method in comparison.methods for note in method.left_out()]
        kinds = grouped(comparison.methods, lambda method: method.settings.get(ACTIONS))
        if len(kinds) > 1 and ACTIONS not in comparison.settings:
            uses = "; ".join(f"{kind} for {listed([each.label for each in same])}" for kind, same in kinds.items())
            study.warnings.append(f"The games of {comparison.title} differ in their actions: {uses}.")
    return study


def game_settings(settings: Settings) -> Settings:
    """What must agree for returns to be compared."""
    ignored = _incidental(settings) | {ACTIONS}
    return {key: value for key, value in settings.items() if key.partition(".")[0] in GAME and key not in ignored}


def shown_settings(settings: Settings) -> Settings:
    hidden = (*RECORDING, *RECORDING_OPTIONS)
    return {key: value for key, value in settings.items() if key not in hidden and key.partition(".")[0] not in hidden}


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    """In order of first appearance."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def seed_ranges(seeds: Sequence[int]) -> str:
    """Such as "seeds 0-3, 7"."""
    spans = grouped(enumerate(sorted(seeds)), lambda pair: pair[1] - pair[0]).values()
    parts = [f"{span[0][1]}-{span[-1][1]}" if len(span) > 1 else f"{span[0][1]}" for span in spans]
    return f"seed{'s' * (len(seeds) > 1)} {', '.join(parts)}"


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def _identity(settings: Settings) -> Settings:
    """Null and absent are alike, so that a run from before an option existed pools with later ones."""
    ignored = _incidental(settings)
    return {key: value for key, value in shown_settings(settings).items() if key not in ignored and value is not None}


def _incidental(settings: Settings) -> set[str]:
    """An outside environment's workers are processes; in a user's own game they might be anything."""
    return INCIDENTAL | {"env.workers"} if "env.task" in settings else INCIDENTAL


def _key(settings: Settings) -> str:
    return json.dumps({key: value for key, value in settings.items() if value is not None}, sort_keys=True, default=str)


def _method(records: list[Record]) -> Method:
    """Of two runs of one seed, the one that got further counts; if they got as far, the first."""
    holders = grouped(((seed, record) for record in records for seed in record.statuses), lambda pair: pair[0])

    def rank(pair: tuple[int, Record]) -> tuple[int, int]:
        seed, record = pair
        return STATUSES.index(record.statuses[seed]), -record.finals["step"].get(seed, -1)

    return Method(records, {seed: min(holders[seed], key=rank)[1] for seed in sorted(holders)})


def _new_names(records: Sequence[Record], labels: Mapping[str, str]) -> Mapping[str, str]:
    algorithms = list(dict.fromkeys(str(record.settings["algorithm"]) for record in records))
    for algorithm, label in zip(labels, as_names("labels", list(labels.values())), strict=True):
        checks.choice("an algorithm in labels", algorithm, algorithms)
        if not label.strip():
            raise OptionError("labels", f"must not be blank; got {label!r} for {algorithm}.")
    return labels


def _relabel(methods: Sequence[Method], labels: Sequence[str]) -> None:
    usual = list(dict.fromkeys(method.label for method in methods))
    if len(labels) != len(usual):
        raise OptionError("labels", f"needs one name for each of {listed(usual, len(usual))}; got {len(labels)}.")
    for label, count in Counter(labels).items():
        if count > 1 or not label.strip():
            raise OptionError("labels", f"must be distinct and not blank; got {label!r}{' twice' * (count > 1)}.")
    for method in methods:
        method.label = labels[usual.index(method.label)]
