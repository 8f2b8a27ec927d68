"""A tournament's results, and the page on them: the table, a ranking, and both sides' curves for each pair."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import stats

from lightning_marl.evaluation.intervals import (
    MIN_EPISODES,
    MIN_SEEDS,
    UPPER_TAIL,
    Estimate,
    MeanAndRange,
    interquartile_curve,
)
from lightning_marl.formatting import counted
from lightning_marl.functional.exact import Array
from lightning_marl.reports import plots
from lightning_marl.reports.finding import ranking_sentence
from lightning_marl.reports.page import Chapter, Section, render
from lightning_marl.reports.tables import ReportTable, as_words, csv_file
from lightning_marl.runs.style import paper_style

PAGE = "index.html"
COLUMNS = ("row", "column", "seed", "row_reward", "column_reward")
SIDES = ("row", "column")
MAX_TICKS = 50  # A ranking marks each seed, unless there are more.


@dataclass(frozen=True)
class Match:
    """What the entrants `row` and `column` earned against each other, per step.

    Attributes:
        rewards: `[seed, side]`. It is not finite for a seed that diverged.
        curves: `[side, (value, low, high), point]`, at the positions `x`.
        last: in trials, the last scores, of which `rewards` are the means.
    """

    row: str
    column: str
    seeds: Sequence[int]
    rewards: Array
    x: Array = field(default_factory=lambda: np.empty(0))
    curves: Array = field(default_factory=lambda: np.empty((2, 3, 0)))
    last: Array | None = None


def typical_of_seeds(values: Array) -> Array:
    """`[seed, ...]` to `[(value, low, high), ...]`: the interquartile mean, with its interval or else the range."""
    flat = _ranked(values).reshape(len(values), -1)
    curve = interquartile_curve(flat)
    if len(values) < MIN_SEEDS:
        curve[1:] = flat.min(0), flat.max(0)
    return curve.reshape(3, *values.shape[1:])


def mean_over_trials(values: Array) -> Array:
    """Likewise for their mean, with Student's interval."""
    mean = _ranked(values).mean(0)
    if len(values) < MIN_EPISODES:
        return np.stack([mean, _ranked(values).min(0), _ranked(values).max(0)])
    spread = np.where(np.isfinite(values), values, 0).std(0, ddof=1)
    margin = stats.t.ppf(UPPER_TAIL, len(values) - 1) * spread / math.sqrt(len(values))
    return np.stack([mean, mean - margin, mean + margin])


class Standings:
    """The matches of all ordered pairs of entrants, but for any that did not finish.

    Args:
        titles: what tables and figures call each entrant, by its name in `matches`. Only `rows` keeps those names.
        seats: what each side plays, in words.
        settings: how each pair was played.
    """

    def __init__(
        self,
        game: str,
        titles: Mapping[str, str],
        seats: Sequence[str],
        matches: Sequence[Match],
        settings: ReportTable,
        notes: Sequence[str] = (),
    ) -> None:
        self.game, self.labels, self.seats, self.settings = game, list(titles.values()), seats, settings
        self._played = matches
        matches = [replace(match, row=titles[match.row], column=titles[match.column]) for match in matches]
        self.matches = {(match.row, match.column): match for match in matches}
        self.in_trials, self.count = matches[0].last is not None, len(matches[0].seeds)
        self.unit = "trial" if self.in_trials else "seed"
        self.has_intervals = self.count >= (MIN_EPISODES if self.in_trials else MIN_SEEDS)
        self.band = "95% interval" if self.has_intervals else f"range of the {self.unit}s"
        self.statistic = "mean" if self.in_trials else "interquartile mean"
        self.warnings = list(notes)
        for match in matches:
            if lost := int((~np.isfinite(match.rewards)).any(1).sum()):
                self.warnings.append(f"{counted(lost, self.unit)} of {match.row} against {match.column} diverged.")

    def rows(self) -> pd.DataFrame:
        """A row per pair and seed."""
        rows = [
            (match.row, match.column, seed, *np.where(np.isfinite(rewards), rewards, np.nan))
            for match in self._played
            for seed, rewards in zip(match.seeds, match.rewards, strict=True)
        ]
        return pd.DataFrame(rows, columns=list(COLUMNS))

    def table(self, side: int, last: bool = False) -> ReportTable:
        def cell(match: Match | None) -> Estimate:
            values = None if match is None else match.last if last else match.rewards
            return Estimate() if values is None else self._estimate(values[:, side])

        rows = [[row, *(cell(self.matches.get((row, column))) for column in self.labels)] for row in self.labels]
        when = ("at a trial's end" if last else "over a whole trial") if self.in_trials else "at the last evaluation"
        caption = f"The {SIDES[side]}'s reward per step as {self.seats[side]}, {when}: {self._summary}."
        name = f"{SIDES[side]}-{'last' if last else 'reward'}"
        return ReportTable(name, caption, ["Row", *self.labels], rows, folded=last, one_scale=True)

    def ranking(self) -> ReportTable:
        scores = self._scores()
        estimates = {label: list(map(self._estimate, (x.mean(1), *x.T))) for label, x in scores.items()}
        totals = [own[0].value for own in estimates.values()]
        rows = [[1 + sum(x > own[0].value for x in totals), label, *own] for label, own in estimates.items()]
        caption = f"Reward per step against all entrants, itself included: {self._summary}."
        header = ["Rank", "Entrant", "Both sides", *(f"As {seat}" for seat in self.seats)]
        return ReportTable("ranking", caption, header, rows, 2, one_scale=True)

    def files(self) -> dict[str, bytes]:
        """The report's, by name."""
        with paper_style():
            sections = [self._ranking_section(), self._table_section(), self._curves_section()]
        chapter = Chapter("", "", [*sections, Section("Settings", tables=[self.settings])])
        sizes = counted(len(self.labels), "entrant"), counted(len(self.matches), "pair"), counted(self.count, self.unit)
        summary = "{}, in {} of {} each.".format(*sizes)
        return chapter.files() | {PAGE: render(f"A tournament on {self.game}", summary, self.warnings, [chapter])}

    @property
    def _summary(self) -> str:
        brackets = "[95% interval]" if self.has_intervals else "(lowest to highest)"
        return f"the {self.statistic} of {counted(self.count, self.unit)} {brackets}"

    def _estimate(self, values: Array) -> Estimate:
        estimate = (mean_over_trials if self.in_trials else typical_of_seeds)(values).tolist()
        return Estimate(*estimate) if self.has_intervals else MeanAndRange(*estimate)

    def _scores(self) -> dict[str, Array]:
        """Each entrant's mean reward `[seed, side]`, the best first. Entrants are ranked against the same opponents."""
        pairs = [(row, column) for row in self.labels for column in self.labels]
        missing = np.full((self.count, 2), np.nan)
        rewards = np.array([_ranked(self.matches[x].rewards) if x in self.matches else missing for x in pairs])
        finite = np.where(np.isfinite(rewards), rewards, np.inf).min((0, 1))
        rewards = np.where(np.isinf(rewards), finite, rewards).reshape(len(self.labels), -1, self.count, 2)
        scores = np.stack([rewards[..., 0].mean(1), rewards[..., 1].mean(0)], -1)
        whole = {label: x for label, x in zip(self.labels, scores, strict=True) if np.isfinite(x).all()}
        return dict(sorted(whole.items(), key=lambda item: -self._estimate(item[1].mean(1)).value))

    def _table_section(self) -> Section:
        tables = [self.table(side, last) for last in (False, True)[: 1 + self.in_trials] for side in (0, 1)]
        panels = {
            f"The {side}'s reward as {seat}": np.array([[cell.value for cell in row[1:]] for row in table.rows])
            for side, seat, table in zip(SIDES, self.seats, tables, strict=False)
        }
        figure = plots.heat_maps(panels, self.labels, self.labels, ("Row", "Column"), "Reward per step")
        notes = [f"The row plays {self.seats[0]}, and the column {self.seats[1]}."]
        if self.in_trials:
            notes.append("A trial starts from fresh tables, the same for every pair, and is scored before each step.")
        if not self.has_intervals:
            least = MIN_EPISODES if self.in_trials else MIN_SEEDS
            notes.append(f"A 95% interval takes {least} {self.unit}s, so round brackets hold the range instead.")
        caption = f"Reward per step: the {self.statistic} over {self.unit}s."
        picture = plots.finish(figure, "table", caption, f"Every pair on {self.game}")
        return Section("The table", [picture], tables, notes)

    def _ranking_section(self) -> Section:
        section = Section("Ranking", notes=["A rank holds only for this field of entrants."])
        if not (scores := {label: x.mean(1) for label, x in self._scores().items()}):
            return Section("Ranking", notes=["No entrant has finished all its pairs."])
        if len(scores) < len(self.labels):
            section.notes.append("Entrants with a pair that did not finish are left out.")
        if not all(np.isfinite(match.rewards).all() for match in self.matches.values()):
            section.notes.append(f"A {self.unit} that diverged counts as the worst reward seen on that side.")
        rows = {
            label: plots.Row(self._estimate(x), x if len(x) <= MAX_TICKS else x[:0], self.labels.index(label))
            for label, x in scores.items()
        }
        caption = f"Over all opponents and both sides: the {self.statistic} (marker) and the {self.band} (bar)."
        figure = plots.intervals({"Reward per step": rows})
        section.pictures.append(plots.finish(figure, "ranking-plot", caption, f"Ranking on {self.game}"))
        leaders = dict(zip(rows, as_words([row.estimate.value for row in rows.values()]), strict=True))
        section.finding = ranking_sentence("reward per step against the whole field", leaders) + "."
        section.tables.append(self.ranking())
        return section

    def _curves_section(self) -> Section:
        section, axis = Section("Curves"), "step" if self.in_trials else "frames"
        drawn = [match for match in self.matches.values() if match.x.size]
        among = [plots.Curve(match.x, curve, 0) for match in drawn for curve in match.curves]
        for place, row in enumerate(self.labels, 1):
            panels = {
                f"Against {match.column}": {
                    f"{name} ({seat})": plots.Curve(match.x, match.curves[side], side)
                    for side, (name, seat) in enumerate(zip((row, "its opponent"), self.seats, strict=True))
                }
                for match in drawn
                if match.row == row
            }
            if panels:
                band = f"{self.statistic.capitalize()} and {self.band}"
                figure = plots.curves(panels, axis.capitalize(), band, among=among)
                caption = f"Reward per step, with {row} as the row. All panels have the same scales."
                title = f"Reward per step of {row} on {self.game}"
                section.pictures.append(plots.finish(figure, f"curves-{place}", caption, title))
        points = [
            (match.row, match.column, side, *point)
            for match in drawn
            for side, curve in zip(SIDES, match.curves, strict=True)
            for point in zip(match.x, *curve, strict=True)
        ]
        columns = ["row", "column", "side", axis, "reward", "low", "high"]
        section.files["curves.csv"] = csv_file(pd.DataFrame(points, columns=columns))
        if len(drawn) < len(self.matches):
            section.notes.append("A pair in which nobody learns has no curves.")
        return section


def _ranked(values: Array) -> Array:
    """A seed that diverged ranks below all others."""
    return np.where(np.isfinite(values), values, -np.inf)
