"""The sections that compare the methods of one game: curves, final scores and probabilities of improvement."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from lightning_marl.analysis.report import plots
from lightning_marl.analysis.report.page import Section
from lightning_marl.analysis.report.study import Comparison, Method
from lightning_marl.analysis.report.tables import Table, csv_file
from lightning_marl.analysis.statistics import (
    Estimate,
    interquartile_curve,
    interquartile_mean,
    probability_of_improvement,
)
from lightning_marl.functional.exact import Array

RETURN, TEAM = "eval/return/", "eval/team_return"
# Lower is better in these.
EXPLOITABILITY = {
    "exact/nash_conv": "NashConv",
    "exact/equilibrium_distance": "Distance to equilibrium",
    "response/nash_conv": "Gain of learned responses",
}
X_AXES = {"frames": "Frames", "step": "Iterations", "seconds": "Seconds"}
# The most that a figure holds. Pairs of methods are compared among as many as have curves.
MAX_CURVES, MAX_ROWS, MAX_PANELS, MAX_POINTS, MAX_LISTED_PAIRS = 10, 40, 12, 200, 15
NEGLIGIBLE = 1e-5  # a team's return of this share of an agent's is the rounding of a zero-sum game


class Scores:
    """One game's sections.

    Args:
        looks: the number of each label's colour, if other games share it.
        x: what curves run along, a key of `X_AXES`.
        extra: further metrics to show.
    """

    def __init__(self, comparison: Comparison, looks: Mapping[str, int], x: str, extra: Sequence[str]) -> None:
        self._methods, self._x, present = comparison.methods, x, comparison.metrics
        self._agents = [name for name in present if name.startswith(RETURN)]
        self._team = [TEAM] if TEAM in present and len(self._agents) > 1 and not self._zero_sum() else []
        self._exploitability = [name for name in EXPLOITABILITY if name in present]
        records = [record for method in self._methods for record in method.records]
        wanted = dict.fromkeys([*extra, *(name for record in records for name in record.headline)])
        shown = (*self._agents, TEAM, *self._exploitability)
        self._others = [name for name in wanted if name in present and name not in shown]
        self._reasons = list(dict.fromkeys(n for record in records for n in record.notes if n.startswith("No exact")))
        self._criteria = [*self._team, *self._exploitability[:1], *self._agents]
        self._ranking = sorted((method for method in self._methods if method.scored), key=self._standing)
        self._looks = {method: looks.get(method.label, place) for place, method in enumerate(self.leaders(MAX_CURVES))}

    def leaders(self, count: int) -> list[Method]:
        """The best so many methods, in their usual order."""
        best = set(self._ranking[:count])
        return [method for method in self._methods if method in best]

    def selection(self, count: int) -> str:
        """A sentence on what `leaders` leaves out, if anything."""
        if len(self._ranking) <= count:
            return ""
        criterion = f" by {_title(self._criteria[0], lower=True)}" if self._criteria else ""
        return f" Only the best {count} of {len(self._ranking)} methods{criterion} are shown."

    def sections(self) -> list[Section]:
        if not self._agents:
            return [Section("Returns", notes=["No seed has an evaluation to show."])]
        returns = self._section("Returns", "returns", [*self._team, *self._agents])
        if len(self._agents) > 1 and not self._team:
            returns.notes.append("The agents' returns add up to zero, so the team's is not shown.")
        exploitability = self._section("Exploitability", "exploitability", self._exploitability)
        exploitability.notes += self._explain_exploitability()
        others = [self._section("Other metrics", "metrics", self._others)] if self._others else []
        return [returns, *self._improvement(), exploitability, *others]

    def _section(self, heading: str, name: str, metrics: Sequence[str]) -> Section:
        section = Section(heading)
        if not metrics:
            return section
        estimates = {(m, metric): interquartile_mean(m.scores(metric)) for m in self._methods for metric in metrics}
        drawn = metrics[:MAX_PANELS]
        cut = f" The table has all {len(metrics)} metrics." * (len(metrics) > MAX_PANELS)
        self._add_curves(section, f"{name}-curves", drawn, cut)
        panels = {
            _title(metric): {
                _counted(m): plots.Row(estimates[m, metric], m.scores(metric), self._looks.get(m))
                for m in (self._methods if len(self._methods) <= MAX_ROWS else self.leaders(MAX_ROWS))
            }
            for metric in drawn
        }
        caption = "At the end: the interquartile mean (marker), its 95% interval (bar) and each seed (ticks)."
        figure = plots.intervals(panels, distances=metrics[0] in EXPLOITABILITY)
        section.pictures.append(plots.finish(figure, name, caption + self.selection(MAX_ROWS) + cut))
        header = ["Method", "Seeds", *map(_title, metrics)]
        rows = [[_flagged(m), m.seed_count, *(estimates[m, metric] for metric in metrics)] for m in self._methods]
        data = pd.DataFrame(
            [(m.label, metric, *each, _finite(m, metric), len(m.sources)) for (m, metric), each in estimates.items()],
            columns=["method", "metric", "iqm", "low", "high", "seeds_scored", "seeds"],
        )
        caption = "Interquartile mean over seeds at the last evaluation, with its 95% interval."
        section.tables.append(Table(name, caption, header, rows, labels=2, data=data))
        for method, metric in estimates:
            if 0 < (count := _finite(method, metric)) < len(method.scored):
                section.notes.append(f"{method.label}: only {count} of {len(method.scored)} seeds have a {metric}.")
        return section

    def _add_curves(self, section: Section, name: str, metrics: Sequence[str], remark: str) -> None:
        panels: dict[str, dict[str, plots.Curve]] = {}
        points = []
        for metric in metrics:
            for method in self.leaders(MAX_CURVES):
                x, values = method.history(metric, self._x)
                if np.isfinite(values).any():
                    kept = np.unique(np.linspace(0, len(x) - 1, MAX_POINTS).round().astype(int))
                    curve = plots.Curve(x[kept], interquartile_curve(values[:, kept]), self._looks[method])
                    panels.setdefault(_title(metric), {})[_counted(method)] = curve
                    points += [(method.label, metric, *point) for point in zip(curve.x, *curve.y, strict=True)]
        if panels:
            caption = "During training: the interquartile mean over seeds, with its 95% interval at each point."
            figure = plots.curves(panels, X_AXES[self._x], distances=metrics[0] in EXPLOITABILITY)
            section.pictures.append(plots.finish(figure, name, caption + self.selection(MAX_CURVES) + remark))
            columns = ["method", "metric", self._x, "iqm", "low", "high"]
            section.files[f"{name}.csv"] = csv_file(pd.DataFrame(points, columns=columns))

    def _improvement(self) -> list[Section]:
        methods, metrics = self.leaders(MAX_CURVES), self._criteria[: MAX_PANELS // 2]
        if len(methods) < 2:
            return []
        pairs = [(later, earlier) for earlier, later in combinations(methods, 2)]
        chances = {
            metric: {(x, y): probability_of_improvement(_merit(x, metric), _merit(y, metric)) for x, y in pairs}
            for metric in metrics
        }
        titles = {metric: "Lower " * (metric in EXPLOITABILITY) + _title(metric) for metric in metrics}
        caption = "The chance that a seed of X ends better than a seed of Y; a tie counts half."
        caption += self.selection(MAX_CURVES)
        if len(pairs) <= MAX_LISTED_PAIRS:
            panels = {
                titles[metric]: {
                    f"{_counted(x)} > {_counted(y)}": plots.Row(p, np.empty(0), None) for (x, y), p in each.items()
                }
                for metric, each in chances.items()
            }
            figure = plots.intervals(panels, chances=True)
            figure.supxlabel("Probability of improvement, P(X > Y)", size="medium")
        else:
            labels = list(map(_counted, methods))
            matrices = {titles[metric]: _matrix(methods, each) for metric, each in chances.items()}
            figure = plots.heat_maps(matrices, labels, labels, ("X", "Y"), "P(X better than Y)", chances=True)
        rows = [[_counted(x), _counted(y), *(chances[metric][x, y] for metric in metrics)] for x, y in pairs]
        data = pd.DataFrame(
            [(x.label, y.label, metric, *p) for metric, each in chances.items() for (x, y), p in each.items()],
            columns=["x", "y", "metric", "probability", "low", "high"],
        )
        header = ["X", "Y", *titles.values()]
        table = Table("improvement", caption, header, rows, 2, 2, data, folded=len(pairs) > MAX_LISTED_PAIRS)
        notes = ["It says how often X is better, not by how much. Each method's own agents play together here."]
        if any(p.low == p.high for each in chances.values() for p in each.values()):
            notes.append("An interval of no width means that all these seeds agree, not that the next one must.")
        return [Section("Probability of improvement", [plots.finish(figure, "improvement", caption)], [table], notes)]

    def _explain_exploitability(self) -> list[str]:
        notes = []
        if "exact/nash_conv" in self._exploitability:
            notes.append("NashConv is the sum of what the agents would gain, discounted, by exact best responses.")
            if any(name.startswith("eval/received/") for name in self._others):
                notes.append("It counts the game's own reward alone, so play that gifts sustain looks exploitable.")
        if "response/nash_conv" in self._exploitability:
            notes.append("A learned response may miss the best one, so its gain in return is a lower bound.")
        elif self._reasons or not self._exploitability:
            notes += [*self._reasons, "With --best_response N, the report bounds it by training a response per seat."]
        return notes

    def _zero_sum(self) -> bool:
        team, own = (
            np.abs(np.concatenate([m.scores(name) for m in self._methods])) for name in (TEAM, self._agents[0])
        )
        return bool(np.nanmax(team) < NEGLIGIBLE * np.nanmax(own))

    def _standing(self, method: Method) -> float:
        merit = interquartile_mean(_merit(method, self._criteria[0])).value if self._criteria else 0
        return -merit if np.isfinite(merit) else np.inf


def _title(metric: str, lower: bool = False) -> str:
    """Such as "Action rate: agent_0, cooperate"."""
    kind, *parts = metric.removeprefix("eval/").replace("train/", "training_", 1).split("/")
    words = "gifts received" if kind == "received" else kind.replace("_", " ")
    title = (words if lower else words.capitalize()) + (f": {', '.join(parts)}" if parts else "")
    return EXPLOITABILITY.get(metric, title)


def _merit(method: Method, metric: str) -> Array:
    return method.scores(metric) * (-1 if metric in EXPLOITABILITY else 1)


def _finite(method: Method, metric: str) -> int:
    return int(np.isfinite(method.scores(metric)).sum())


def _flagged(method: Method) -> str:
    return method.label + " (unfinished)" * method.provisional


def _counted(method: Method) -> str:
    return method.label + method.caveat


def _matrix(methods: Sequence[Method], chances: Mapping[tuple[Method, Method], Estimate]) -> Array:
    matrix = np.full((len(methods), len(methods)), np.nan)
    for (x, y), chance in chances.items():
        row, column = methods.index(x), methods.index(y)
        matrix[row, column], matrix[column, row] = chance.value, 1 - chance.value
    return matrix
