"""Runs pooled into methods, and methods grouped by the game in which they can be compared."""

import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from lightning_marl.errors import OptionError, require_choice
from lightning_marl.functional.exact import Array
from lightning_marl.runs.paths import ShortPaths
from lightning_marl.settings.labels import Labels, as_names, distinguish, require_labels, with_choices
from lightning_marl.settings.origin import by_content

T = TypeVar("T")
Settings = Mapping[str, Any]
# From the most useful to the least.
STATUSES = ("finished", "diverged", "unfinished", "failed", "unreadable")
GAME = ("game", "env", "sampler", "opponents")
# These say which seeds a run holds and where it is recorded, and are shown nowhere.
RECORDING = ("format", "seed", "seeds", "preset", "wandb", "checkpoint", "recording", "frames")
# These leave the method as it is, so runs that differ in them are pooled.
INCIDENTAL = {"trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.deterministic"}
INCIDENTAL |= {"trainer.log_every_n_steps", "evaluation.every", "evaluation.episodes", "evaluation.exact"}
INCIDENTAL |= {"evaluation.early"}
# The Trainer's other options only record or inspect a run. An unset one is left out, as earlier runs lack it.
OF_THE_TRAINER = ("trainer.max_steps", "trainer.precision", "trainer.max_time", "trainer.callbacks")
NO_LIMITS = (("trainer.max_time", None), ("trainer.callbacks", None))
ACTIONS = "env.actions"  # a preset picks the kind that suits its algorithm, in what is otherwise one game
EVALUATED = ("eval/", "exact/", "trial/")  # These metrics are logged only at evaluations.
NASH_CONV, DISTANCE, RESPONSES = "exact/nash_conv", "exact/equilibrium_distance", "response/nash_conv"


class Measure(NamedTuple):
    """A metric, as methods are compared in it.

    Attributes:
        sign: 1 if higher is better, and −1 if lower is. Where neither is known, diverged seeds have no rank.
        mode: for exploitability, how the judged policies played. Those of different modes are not compared.
    """

    metric: str
    sign: int = 0
    mode: str | None = None


@dataclass(eq=False)
class RunResults:
    """What one run's files say.

    Attributes:
        settings: by flag name. A checkpoint adds its `step`.
        statuses: one of `STATUSES` for each seed.
        metrics: a row per logged step and seed.
        finals: each seed's last value of every metric, and the `step` and `frames` of its last evaluation.
        modes: greedy, sampled or mixed, for its `returns`, its `exploitability` and any learned `responses`.
        definitions: what some of its metrics mean.
        levels: for some of its metrics, named values to compare them with.
        unused: the settings that could not act.
    """

    path: Path
    settings: Settings
    statuses: dict[int, str]
    metrics: pd.DataFrame
    finals: pd.DataFrame
    headline: Sequence[str] = ()
    notes: Sequence[str] = ()
    modes: dict[str, str] = field(default_factory=dict)
    definitions: Mapping[str, str] = field(default_factory=dict)
    levels: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    unused: Sequence[str] = ()

    @property
    def exploitability(self) -> list[Measure]:
        """Only the measures that describe the game which it learned."""
        shown = [name for name in (NASH_CONV, DISTANCE) if name in self.headline]
        if shown == [NASH_CONV] and not self.fixed_agents:
            shown.append(DISTANCE)
        measures = [Measure(name, -1, self.mode(name)) for name in (*shown, RESPONSES)]
        return [measure for measure in measures if measure.metric in self.finals]

    @property
    def fixed_agents(self) -> list[str]:
        keys = (key.partition(".") for key, value in self.settings.items() if value is not None)
        return [agent for section, _, agent in keys if section == "opponents"]

    def mode(self, metric: str) -> str:
        if metric == RESPONSES:
            return self.modes.get("responses", "unknown")
        judged = metric.startswith("exact/") and not metric.startswith("exact/value/")
        return self.modes.get("exploitability" if judged else "returns", "unknown")

    def has(self, measure: Measure) -> bool:
        return measure in self.exploitability if measure.mode else measure.metric in self.finals


@dataclass(eq=False)
class Method:
    """Runs that differ only in their seeds.

    Attributes:
        sources: the run that stands for each seed.
    """

    records: list[RunResults]
    sources: dict[int, RunResults]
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
        """The seeds that have a score of their own."""
        finished = [seed for seed, status in self.statuses.items() if status == "finished"]
        begun = (seed for seed, record in self.sources.items() if seed in record.finals.index)
        return finished or [seed for seed in begun if self.statuses[seed] == "unfinished"]

    @cached_property
    def diverged(self) -> list[int]:
        return [seed for seed, status in self.statuses.items() if status == "diverged"]

    @property
    def seed_count(self) -> str:
        """Such as "10", "9 of 10" or "10, 2 diverged"."""
        counted, given = len(self.scored) + len(self.diverged), len(self.sources)
        text = f"{counted} of {given}" if counted < given else str(given)
        return f"{text}, {len(self.diverged)} diverged" if self.diverged else text

    @property
    def caveat(self) -> str:
        """What follows its label in a figure, which may travel without its page."""
        counted, given = len(self.scored) + len(self.diverged), len(self.sources)
        remarks = ["unfinished"] if self.provisional else []
        if counted < given:
            remarks.append(f"{counted} of {given} seeds")
        if self.diverged:
            remarks.append(f"{len(self.diverged)} of {counted} diverged")
        return f" ({', '.join(remarks)})" if remarks else ""

    def mode(self, measure: Measure) -> str:
        modes = (record.mode(measure.metric) for record in self.records if record.has(measure))
        return measure.mode or " or ".join(dict.fromkeys(modes))

    @cached_property
    def finals(self) -> pd.DataFrame:
        """A row per seed, scored or not."""
        parts = [record.finals[record.finals.index.isin(seeds)] for record, seeds in self.by_run(self.sources).items()]
        return pd.concat(parts).reindex(list(self.sources))

    def counted(self, measure: Measure) -> list[int]:
        """The seeds behind an estimate."""
        runs = (item for item in self.by_run(self.scored).items() if item[0].has(measure))
        scored = [seed for record, seeds in runs for seed in seeds if seed in record.finals.index]
        ranked = measure.sign and any(record.has(measure) for record in self.records)
        return sorted(scored + self.diverged if ranked else scored)

    def scores(self, measure: Measure) -> Array:
        """Each counted seed's last value."""
        if not (seeds := self.counted(measure)):
            return np.empty(0)
        values = self.finals[measure.metric].loc[seeds].to_numpy(float)
        return _ranked(np.where(np.isin(seeds, self.diverged), np.nan, values), measure)

    def history(self, measure: Measure, x: str) -> tuple[Array, Array]:
        """Positions `[step]` and values `[seed, step]`, at the steps that no seed lacks unless it has diverged."""
        rows, seeds, metric = self._rows, self.counted(measure), measure.metric
        if not seeds or metric not in rows:
            return np.empty(0), np.empty((len(seeds), 0))
        logged = rows["evaluated"] if metric.startswith(EVALUATED) else rows[metric].notna()
        rows = rows[logged & rows["seed"].isin(seeds) & ~rows["diverged"]]
        present = rows.groupby(["step", "seed"]).size().unstack().reindex(columns=seeds).notna()
        ended = ~present[::-1].cummax()[::-1] & np.isin(seeds, self.diverged)
        steps = present.index[(present | ended).all(axis=1)]
        values = rows.set_index(["step", "seed"])[metric].unstack().reindex(index=steps, columns=seeds)
        positions = rows[x].groupby(rows["step"]).mean().loc[steps]
        return positions.to_numpy(float), _ranked(values.to_numpy(float).T, measure)

    def by_run(self, seeds: Iterable[int]) -> dict[RunResults, list[int]]:
        return grouped(seeds, self.sources.__getitem__)

    def left_out(self) -> list[str]:
        """Sentences on the seeds that diverged, or are not scored, or only for now."""
        idle = grouped(sorted(self.sources.keys() - {*self.scored, *self.diverged}), self.statuses.__getitem__)
        causes = "; ".join(f"{status}: {seed_ranges(seeds)}" for status, seeds in idle.items())
        count = sum(map(len, idle.values()))
        notes = [f"{self.label}: left out {count} of {len(self.sources)} seeds ({causes})."] if idle else []
        if self.diverged:
            notes.append(f"{self.label}: {seed_ranges(self.diverged)} diverged. A diverged seed ranks worst.")
        if self.provisional:
            notes.append(f"{self.label}: no seed has finished, so the latest results stand in.")
        for record in self.records:
            if repeated := [seed for seed in record.statuses if self.sources[seed] is not record]:
                kept = self.sources[repeated[0]].path
                notes.append(f"{self.label}: {record.path} repeats {seed_ranges(repeated)} of {kept}; counted once.")
        return notes

    @cached_property
    def _rows(self) -> pd.DataFrame:
        runs = self.by_run([*self.scored, *self.diverged])
        parts = [run.metrics[run.metrics["seed"].isin(seeds)] for run, seeds in runs.items()]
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
    """Its records' settings name code and saved runs by their content, or else by a short path."""

    comparisons: list[Comparison]
    shorten: ShortPaths
    warnings: list[str] = field(default_factory=list)

    @property
    def methods(self) -> list[Method]:
        return [method for comparison in self.comparisons for method in comparison.methods]


def pool(records: Sequence[RunResults], game_of: Callable[[Settings], Settings], labels: Labels = None) -> Study:
    """The study that these runs make up.

    Args:
        game_of: picks out the settings that methods must share to be compared.
        labels: in place of the usual ones, in the order in which those first appear; or new names for algorithms,
            or for runs by their paths.
    """
    shorten = ShortPaths([record.path, record.settings] for record in records)
    names = _new_names(records, labels) if isinstance(labels, Mapping) else {}
    given, records = records, [replace(run, settings=shorten(by_content(run.settings))) for run in records]
    algorithms = (
        (str(old.settings["algorithm"]), str(new.settings["algorithm"]))
        for old, new in zip(given, records, strict=True)
    )
    renamed = {new: names[old] for old, new in algorithms if old in names}
    methods = [_method(same) for same in grouped(records, lambda run: _key(_identity(run.settings))).values()]
    by_game = grouped(methods, lambda method: _key(game_of(method.settings)))
    study = Study([Comparison(game_of(same[0].settings), same) for same in by_game.values()], shorten)
    games = [comparison.settings for comparison in study.comparisons]
    for comparison, title in zip(study.comparisons, distinguish(games, "game"), strict=True):
        comparison.title = title
        usual = distinguish([_identity(method.settings) for method in comparison.methods], "algorithm", renamed)
        for method, label in zip(comparison.methods, usual, strict=True):
            is_renamed = method.settings["algorithm"] in renamed
            method.label = label if is_renamed else with_choices(label, method.settings)
            method.label = next((names[str(x.path)] for x in method.records if str(x.path) in names), method.label)
    if not isinstance(labels, Mapping | None):
        _relabel(study.methods, as_names(labels))
    if len(games) > 1:
        titles = [comparison.title for comparison in study.comparisons]
        study.warnings.append(f"The runs' games differ, so methods are compared only within each: {listed(titles)}.")
    for comparison in study.comparisons:
        where = f"{comparison.title}, " if len(games) > 1 else ""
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
    def is_shown(key: str) -> bool:
        section = key.partition(".")[0]
        return key in OF_THE_TRAINER or key in INCIDENTAL if section == "trainer" else section not in RECORDING

    return {key: value for key, value in settings.items() if is_shown(key) and (key, value) not in NO_LIMITS}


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
    text = ", ".join(names[:most])
    return f"{text} and {len(names) - most} more" if len(names) > most else text


def _ranked(values: Array, measure: Measure) -> Array:
    """A seed whose score is not finite has diverged too, even if its weights have not."""
    return np.where(np.isfinite(values), values, -measure.sign * np.inf if measure.sign else np.nan)


def _identity(settings: Settings) -> Settings:
    """Null and absent are alike, so that a run from before an option existed pools with later ones."""
    ignored = _incidental(settings)
    return {key: value for key, value in shown_settings(settings).items() if key not in ignored and value is not None}


def _incidental(settings: Settings) -> set[str]:
    """An external environment's workers and timeout change no result; in a user's own game they might."""
    return INCIDENTAL | {"env.workers", "env.timeout"} if "env.task" in settings else INCIDENTAL


def _key(settings: Settings) -> str:
    return json.dumps({key: value for key, value in settings.items() if value is not None}, sort_keys=True, default=str)


def _method(records: list[RunResults]) -> Method:
    """Of two runs of one seed, the one that got further counts; if they got as far, the first."""
    holders = grouped(((seed, record) for record in records for seed in record.statuses), lambda pair: pair[0])

    def rank(pair: tuple[int, RunResults]) -> tuple[int, int]:
        seed, record = pair
        return STATUSES.index(record.statuses[seed]), -record.finals["step"].get(seed, -1)

    return Method(records, {seed: min(holders[seed], key=rank)[1] for seed in sorted(holders)})


def _new_names(records: Sequence[RunResults], labels: Mapping[str, str]) -> Mapping[str, str]:
    algorithms = list(dict.fromkeys(str(record.settings["algorithm"]) for record in records))
    for algorithm, label in labels.items():
        if all(algorithm != str(record.path) for record in records):
            require_choice("an algorithm in labels", algorithm, algorithms)
        if not label.strip():
            raise OptionError("labels", f"must not be blank; got {label!r} for {algorithm}.")
    return labels


def _relabel(methods: Sequence[Method], labels: Sequence[str]) -> None:
    usual = list(dict.fromkeys(method.label for method in methods))
    require_labels(labels, usual)
    for method in methods:
        method.label = labels[usual.index(method.label)]
