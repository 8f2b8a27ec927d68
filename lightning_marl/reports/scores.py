"""The sections that compare the methods of one game: curves, final scores and probabilities of improvement."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from lightning_marl.evaluation.intervals import (
    MIN_SEEDS,
    Estimate,
    interquartile_curve,
    interquartile_mean,
    mean_and_range,
    probability_of_improvement,
)
from lightning_marl.formatting import EXPLOITABILITY, metric_title
from lightning_marl.functional.exact import Array
from lightning_marl.reports import plots
from lightning_marl.reports.finding import finding_table, verdict
from lightning_marl.reports.page import Section
from lightning_marl.reports.study import RESPONSES, Comparison, Measure, Method, RunResults, listed
from lightning_marl.reports.tables import ReportTable, csv_file

RETURN, PER_STEP, TEAM = "eval/return/", "eval/reward_per_step/", Measure("eval/team_return", 1)
ABSENCES = ("No exact", "No NashConv", "No equilibrium")  # how a run's notes say why it has no such measure
X_AXES = {"frames": "Frames", "step": "Iterations", "seconds": "Seconds of training"}
# The most that a figure holds. Pairs of methods are compared among as many as have curves.
MAX_CURVES, MAX_ROWS, MAX_PANELS, MAX_HEADLINE, MAX_LISTED_PAIRS = 10, 40, 12, 3, 15
NEGLIGIBLE = 1e-5  # a team's return of this share of an agent's is the rounding of a zero-sum game
LIKE_BUDGETS = 1.1  # methods whose frames differ by a larger factor get a note
Pair = tuple[Method, Measure]


class ScoreSections:
    """One game's sections.

    Args:
        looks: the number of each label's colour, if other games share it.
        x: what curves run along, a key of `X_AXES`.
        extra: further metrics to show.
    """

    def __init__(self, comparison: Comparison, looks: Mapping[str, int], x: str, extra: Sequence[str]) -> None:
        self._methods, self._x, present = comparison.methods, x, comparison.metrics
        self._game = comparison.title
        self._records = [record for method in self._methods for record in method.records]
        self._agents = [Measure(name, 1) for name in present if name.startswith(RETURN)]
        self._team = [TEAM] if TEAM.metric in present and len(self._agents) > 1 and not self._zero_sum() else []
        judged = dict.fromkeys(measure for record in self._records for measure in record.exploitability)
        self._exploitability = [each for name in EXPLOITABILITY for each in judged if each.metric == name]
        wanted = dict.fromkeys([*extra, *(name for record in self._records for name in record.headline)])
        shown = {measure.metric for measure in (*self._agents, TEAM, *self._exploitability)}
        # One that was asked for is shown for all, even where it does not describe the game that a method learned.
        shown -= {name for name in extra if any(_is_withheld(name, record) for record in self._records)}
        self._others = [Measure(name) for name in wanted if name in present and name not in shown]
        # A learner that exploits a fixed seat lowers the team's return, so there its own comes first.
        fixed = {RETURN + agent for agent in self._records[0].fixed_agents}
        learners = [measure for measure in self._agents if fixed and measure.metric not in fixed]
        first = [each for each in self._exploitability if each.metric == self._exploitability[0].metric]
        # A shaper of trials is judged by what it earns in them, which leads its headline.
        leading = {each for record in self._records for each in record.headline[:1] or [""]}
        shapers = [Measure(name, 1) for name in leading if len(leading) == 1 and name.startswith("trial/")]
        self._criteria = list(dict.fromkeys([*shapers, *learners, *self._team, *first, *self._agents]))
        scored = [method for method in self._methods if method.scored]
        common = (each for each in self._criteria if not each.mode or all(m.counted(each) for m in scored))
        self._ranked_by = next(common, TEAM)
        self._ranking = sorted(scored, key=self._standing)
        self._looks = {method: looks.get(method.label, place) for place, method in enumerate(self.leaders(MAX_CURVES))}

    def leaders(self, count: int) -> list[Method]:
        """The best so many methods, in their usual order."""
        best = set(self._ranking[:count])
        return [method for method in self._methods if method in best]

    def selection(self, count: int) -> str:
        """A sentence on what `leaders` leaves out, if anything."""
        if len(self._ranking) <= count:
            return ""
        return f" Only the best {count} of {len(self._ranking)} methods by {_title(self._ranked_by, True)} are shown."

    def headline(self, prefix: str, heading: str) -> list[Section]:
        """The result at a glance: the best methods in the measures that matter most. `prefix` begins its files."""
        if not (self._agents and self._ranking):
            return []
        own = [each for each in self._others if not each.metric.startswith(PER_STEP)]
        candidates = dict.fromkeys([self._ranked_by, *self._exploitability[:1], *own[:1], *self._agents[:1]])
        methods = self._ranking[:MAX_CURVES]
        measures = [each for each in candidates if any(m.counted(each) for m in methods)]
        measures = [each for each in measures if each == self._ranked_by or each not in self._agents or not self._team]
        if not (measures := measures[:MAX_HEADLINE]):
            return []
        labels = _labels(self._methods, self._agents)
        table = finding_table(f"{prefix}headline", methods, measures, list(map(_title, measures)), labels)
        sentences = (verdict(methods, each, _title(each, True), self._x) for each in measures if each.sign)
        section = Section(heading, tables=[table], finding=" ".join(sentences), notes=self._on_budgets())
        histories = {(m, each): m.history(each, self._x) for m in self._methods for each in measures}
        title = f"{listed([m.label for m in self.leaders(MAX_CURVES)], 4)} on {self._game}"
        self._add_curves(section, f"{prefix}headline", title, histories, labels, "", is_headline=True)
        return [section]

    def sections(self) -> list[Section]:
        if not self._agents:
            return [Section("Returns", notes=["No seed has an evaluation to show."])]
        returns = self._section("Returns", "returns", [*self._team, *self._agents])
        if len(self._agents) > 1 and not self._team:
            returns.notes.append("The agents' returns add up to zero, so the team's is not shown.")
        returns.notes += self._on_budgets()
        exploitability = self._section("Exploitability", "exploitability", self._exploitability)
        exploitability.notes += self._explain_exploitability()
        others = [self._section("Other metrics", "metrics", self._others)] if self._others else []
        return [returns, *self._improvement(), exploitability, *others]

    def _section(self, heading: str, name: str, measures: Sequence[Measure]) -> Section:
        section = Section(heading)
        scores = {(m, measure): m.scores(measure) for m in self._methods for measure in measures}
        if not (methods := [m for m in self._methods if any(len(scores[m, each]) for each in measures)]):
            return section
        estimates = {pair: interquartile_mean(values) for pair, values in scores.items()}
        histories = {(m, measure): m.history(measure, self._x) for m, measure in scores}
        drawn, labels = measures[:MAX_PANELS], _labels(methods, measures)
        cut = f" The table has all {len(measures)} metrics." if len(measures) > MAX_PANELS else ""
        shown = {pair: histories[pair] for pair in scores if pair[1] in drawn}
        self._add_curves(section, f"{name}-curves", f"{heading} on {self._game}, during training", shown, labels, cut)
        in_figure = methods if len(methods) <= MAX_ROWS else [m for m in self.leaders(MAX_ROWS) if m in labels]
        panels = {
            _title(each): {
                labels[m]: plots.Row(estimates[m, each], scores[m, each], self._looks.get(m)) for m in in_figure
            }
            for each in drawn
        }
        bars = ", its 95% interval (bar)" if any(not np.isnan(each.low) for each in estimates.values()) else ""
        caption = f"At the end: the interquartile mean (marker){bars} and each seed (ticks)."
        figure = plots.intervals(panels, distances=measures[0].sign < 0)
        title = f"{heading} on {self._game}, at the end"
        section.pictures.append(plots.finish(figure, name, caption + self.selection(MAX_ROWS) + cut, title))
        starts = {
            pair: values[:, 0] if x.size and x[0] == 0 else np.empty(0) for pair, (x, values) in histories.items()
        }
        section.tables.append(_table(name, methods, measures, scores, starts))
        for (method, measure), values in scores.items():
            if 0 < (count := int(np.isfinite(values).sum())) < len(method.scored):
                section.notes.append(
                    f"{method.label}: only {count} of {len(method.scored)} seeds have a finite {_title(measure, True)}."
                )
        return section

    def _add_curves(
        self,
        section: Section,
        name: str,
        title: str,
        histories: Mapping[Pair, tuple[Array, Array]],
        labels: Mapping[Method, str],
        remark: str,
        is_headline: bool = False,
    ) -> None:
        drawn = {
            pair: each for pair, each in histories.items() if pair[0] in self._looks and np.isfinite(each[1]).any()
        }
        # One figure has one kind of band.
        enough = all(len(values) >= MIN_SEEDS for _, values in drawn.values())
        panels: dict[str, dict[str, plots.Curve]] = {}
        points = []
        for (method, measure), (x, values) in drawn.items():
            kept = plots.thinned(len(x))
            x, values = x[kept], values[:, kept]
            curve, ends = interquartile_curve(values), [np.fmin.reduce(values), np.fmax.reduce(values)]
            line = plots.Curve(x, curve if enough else np.stack([curve[0], *ends]), self._looks[method])
            panels.setdefault(_title(measure), {})[labels[method]] = line
            mode = method.mode(measure)
            points += [(method.label, measure.metric, *point, mode) for point in zip(x, *curve, *ends, strict=True)]
        if panels:
            band = "95% interval" if enough else "range of the seeds"
            caption = f"During training: the interquartile mean over seeds, with the {band} at each point."
            measures = dict.fromkeys(measure for _, measure in drawn)
            distances = [_title(each) for each in measures if each.sign < 0]
            levels = {_title(each): self._levels(each) for each in measures}
            draw = partial(plots.curves, panels, X_AXES[self._x], f"Interquartile mean and {band}", distances, levels)
            narrow = draw(stacked=True) if is_headline and len(panels) > 1 else None
            caption += self.selection(MAX_CURVES) + remark
            section.pictures.append(plots.finish(draw(), name, caption, title, narrow))
            columns = ["method", "metric", self._x, "iqm", "low", "high", "lowest", "highest", "mode"]
            if not is_headline:  # The later sections hold its data.
                section.files[f"{name}.csv"] = csv_file(pd.DataFrame(points, columns=columns))

    def _levels(self, measure: Measure) -> dict[str, float]:
        """Each run has measured random play on noise of its own, so the runs' values are averaged."""
        found: dict[str, list[float]] = {}
        for record in self._records:
            for label, level in record.levels.get(measure.metric, {}).items():
                found.setdefault(label, []).append(level)
        return {label: float(np.mean(values)) for label, values in found.items()}

    def _improvement(self) -> list[Section]:
        methods = self.leaders(MAX_CURVES)
        measures = [each for each in self._criteria if sum(bool(m.counted(each)) for m in methods) > 1][
            : MAX_PANELS // 2
        ]
        if not measures:
            return []
        pairs = [(later, earlier) for earlier, later in combinations(methods, 2)]
        probabilities = {
            each: {(x, y): probability_of_improvement(_merit(x, each), _merit(y, each)) for x, y in pairs}
            for each in measures
        }
        titles = {each: f"Lower {_title(each)}" if each.sign < 0 else _title(each) for each in measures}
        labels = _labels(methods, self._agents, " returns")  # exploitability may judge another mode
        caption = "The probability that a seed of X beats a seed of Y, with its 95% interval; a tie counts half."
        caption += self.selection(MAX_CURVES)
        if len(pairs) <= MAX_LISTED_PAIRS:
            panels = {
                titles[measure]: {
                    f"{labels[x]} > {labels[y]}": plots.Row(p, np.empty(0), None) for (x, y), p in each.items()
                }
                for measure, each in probabilities.items()
            }
            figure = plots.intervals(panels, probabilities=True)
        else:
            names = list(labels.values())
            matrices = {titles[measure]: _matrix(methods, each) for measure, each in probabilities.items()}
            figure = plots.heat_maps(matrices, names, names, ("X", "Y"), "P(X better than Y)", probabilities=True)
        rows = [
            [
                *(m.label + m.caveat for m in pair),
                " against ".join(dict.fromkeys(m.mode(self._agents[0]) for m in pair)),
                *(probabilities[measure][pair] for measure in measures),
            ]
            for pair in pairs
        ]
        data = pd.DataFrame(
            [
                (x.label, y.label, measure.metric, *p, x.mode(measure), y.mode(measure))
                for measure, each in probabilities.items()
                for (x, y), p in each.items()
                if not np.isnan(p.value)
            ],
            columns=["x", "y", "metric", "probability", "low", "high", "x_mode", "y_mode"],
        )
        header = ["X", "Y", "Mode of returns", *titles.values()]
        table = ReportTable("improvement", caption, header, rows, 3, 2, data, folded=len(pairs) > MAX_LISTED_PAIRS)
        notes = ["It says how often X is better, not by how much. Each method's own agents play together here."]
        picture = plots.finish(figure, "improvement", caption, f"Probability of improvement on {self._game}")
        return [Section("Probability of improvement", [picture], [table], notes)]

    def _explain_exploitability(self) -> list[str]:
        """What each method's measure means, or why it has none."""
        said: dict[str, dict[str, None]] = {}
        for method in self._methods:
            for record in method.records:
                meanings = [(EXPLOITABILITY.get(name, name), text) for name, text in record.definitions.items()]
                reasons = [note for note in record.notes if note.startswith(ABSENCES)]
                for sentence in (*(f"{name}: {text}." for name, text in meanings), *reasons):
                    said.setdefault(sentence, {})[method.label] = None
        notes = [
            text if len(who) == len(self._methods) else f"For {listed(list(who))}. {text}" for text, who in said.items()
        ]
        if len({measure.mode for measure in self._exploitability}) > 1:
            notes.append("Greedy play is far easier to exploit than sampled play, so the modes are not compared.")
        if any(measure.metric == RESPONSES for measure in self._exploitability):
            notes.append("A learned response may miss the best one, so its gain in return is a lower bound.")
            if any(measure.metric.startswith("eval/received/") for measure in self._others):
                notes.append("It counts the game's own reward alone, so play that gifts sustain looks exploitable.")
        elif not all(record.exploitability for record in self._records):
            notes.append("With --best_response N, the report bounds it by training a response per seat.")
        return notes

    def _on_budgets(self) -> list[str]:
        frames = {m.label: m.finals.loc[m.scored, "frames"].mean() for m in self._methods if m.scored}
        fewest, most = min(frames, key=frames.__getitem__), max(frames, key=frames.__getitem__)
        if not frames[most] > LIKE_BUDGETS * frames[fewest]:
            return []
        ends = (f"{frames[label]:,.0f} frames for {label}" for label in (fewest, most))
        return [f"The final scores come from unequal training: from {' to '.join(ends)}."]

    def _zero_sum(self) -> bool:
        team, own = (np.concatenate([m.scores(each) for m in self._methods]) for each in (TEAM, self._agents[0]))
        team_size, own_size = (np.abs(each[np.isfinite(each)]).max(initial=0) for each in (team, own))
        return bool(team_size < NEGLIGIBLE * own_size)

    def _standing(self, method: Method) -> tuple[float, float]:
        """Lower is better. Of methods whose estimates diverged, the one that lost fewer seeds leads."""
        merits = _merit(method, self._ranked_by)
        return (-interquartile_mean(merits).value, np.isinf(merits).mean()) if merits.size else (np.inf, np.inf)


def _table(
    name: str,
    methods: Sequence[Method],
    measures: Sequence[Measure],
    scores: Mapping[Pair, Array],
    starts: Mapping[Pair, Array],
) -> ReportTable:
    """A block of rows for each statistic, so that a column sets the methods side by side."""
    blocks: dict[str, Mapping[Pair, Estimate]] = {
        "IQM": {pair: interquartile_mean(values) for pair, values in scores.items()},
        "Mean": {pair: mean_and_range(values) for pair, values in scores.items()},
        "Mean at step 0": {pair: Estimate(mean_and_range(values).value) for pair, values in starts.items()},
    }
    rows = [
        [statistic, m.label + " (unfinished)" * m.provisional, m.seed_count, _modes(m, measures), *cells]
        for statistic, block in blocks.items()
        for m in methods
        if not np.isnan(cells := [block[m, measure] for measure in measures]).all()
    ]
    data = pd.DataFrame(
        [
            (
                *(m.label, measure.metric, *blocks["IQM"][m, measure], np.isfinite(values).sum(), len(m.sources)),
                *(
                    len(m.diverged),
                    m.mode(measure),
                    *blocks["Mean"][m, measure],
                    blocks["Mean at step 0"][m, measure].value,
                ),
            )
            for (m, measure), values in scores.items()
            if values.size
        ],
        columns=[
            *("method", "metric", "iqm", "low", "high", "seeds_scored", "seeds"),
            *("seeds_diverged", "mode", "mean", "lowest", "highest", "mean_at_start"),
        ],
    )
    caption = "Over seeds at the last evaluation: the interquartile mean"
    if data["low"].notna().any():
        caption += " [95% interval]"
    caption += ", and the mean (lowest to highest seed)."
    if not measures[0].sign and any(method.diverged for method in methods):
        caption += " Diverged seeds are left out."
    return ReportTable(
        name, caption, ["Statistic", "Method", "Seeds", "Mode", *map(_title, measures)], rows, 4, data=data
    )


def _title(measure: Measure, lower: bool = False) -> str:
    title = metric_title(measure.metric, lower)
    return f"{title} ({measure.mode})" if measure.mode else title


def _modes(method: Method, measures: Sequence[Measure]) -> str:
    return " or ".join(dict.fromkeys(method.mode(each) for each in measures if method.counted(each)))


def _labels(methods: Sequence[Method], measures: Sequence[Measure], noun: str = "") -> dict[Method, str]:
    """The methods' labels in a figure. They name the modes where these differ, unless the panels' titles do."""
    modes = {method: _modes(method, measures) for method in methods}
    if len(set(modes.values())) > 1 and not measures[0].mode:
        return {method: f"{method.label}, {modes[method]}{noun}{method.caveat}" for method in methods}
    return {method: method.label + method.caveat for method in methods}


def _merit(method: Method, measure: Measure) -> Array:
    return method.scores(measure) * measure.sign


def _matrix(methods: Sequence[Method], probabilities: Mapping[tuple[Method, Method], Estimate]) -> Array:
    matrix = np.full((len(methods), len(methods)), np.nan)
    for (x, y), probability in probabilities.items():
        row, column = methods.index(x), methods.index(y)
        matrix[row, column], matrix[column, row] = probability.value, 1 - probability.value
    return matrix


def _is_withheld(metric: str, record: RunResults) -> bool:
    judged = (each.metric for each in record.exploitability)
    return metric in EXPLOITABILITY and metric in record.finals and metric not in judged
