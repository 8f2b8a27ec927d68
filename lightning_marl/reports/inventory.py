"""The sections that say what went into a report: its seeds, its runs, and the settings in which they differ."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from lightning_marl.reports.page import Section
from lightning_marl.reports.study import (
    STATUSES,
    Comparison,
    Method,
    RunResults,
    Settings,
    Study,
    seed_ranges,
    shown_settings,
)
from lightning_marl.reports.tables import ReportTable, csv_file
from lightning_marl.settings.labels import as_text

MAX_OPEN_ROWS = 25


def seeds_section(study: Study) -> Section:
    """How every seed ended, and in a file of its own each one's last values."""
    pairs = [(comparison.title, method) for comparison in study.comparisons for method in comparison.methods]
    counts = [Counter(method.statuses.values()) for _, method in pairs]
    statuses = [status for status in STATUSES if status != "unreadable" or any(each[status] for each in counts)]
    rows = [
        [game, method.label, len(method.sources), *(count[status] for status in statuses), *_budget(method)]
        for (game, method), count in zip(pairs, counts, strict=True)
    ]
    header = ["Game", "Method", "Seeds", *map(str.capitalize, statuses), "Iterations", "Frames"]
    seeds = ReportTable(
        "seeds",
        "How each method's seeds ended, and how long a scored one trained.",
        header,
        rows,
        2,
        folded=len(rows) > MAX_OPEN_ROWS,
    )
    rows = [
        [game, method.label, study.shorten(record.path), seed_ranges(list(record.statuses)).partition(" ")[2]]
        for game, method in pairs
        for record in method.records
    ]
    runs = ReportTable("runs", "The runs behind each method.", ["Game", "Method", "Run", "Seeds"], rows, 4, folded=True)
    scores = [
        {
            "game": game,
            "method": method.label,
            "run": study.shorten(record.path),
            "seed": seed,
            "status": method.statuses[seed],
        }
        | {"scored": seed in method.scored, **values}
        for game, method in pairs
        for (seed, record), values in zip(method.sources.items(), method.finals.to_dict("records"), strict=True)
    ]
    return Section("Seeds", tables=[seeds, runs], files={"scores-by-seed.csv": csv_file(pd.DataFrame(scores))})


def games_section(study: Study) -> Section:
    games = {comparison.title: [comparison.settings] for comparison in study.comparisons}
    return Section("How the games differ", tables=_differences("games", "Game", games))


def settings_section(comparison: Comparison, prefix: str = "", is_named: bool = False) -> Section:
    runs = {method.label: list(map(_acting, method.records)) for method in comparison.methods}
    tables = _differences(f"{prefix}settings", "Method", runs)
    heading = "Settings that differ" + f" on {comparison.title}" * is_named
    return Section(heading, tables=tables, notes=[] if tables else ["None, apart from seeds and logging."])


def _acting(run: RunResults) -> Settings:
    return {key: value for key, value in shown_settings(run.settings).items() if key not in run.unused}


def _budget(method: Method) -> list[int | None]:
    means = method.finals.loc[method.scored, ["step", "frames"]].mean()
    return [None if pd.isna(mean) else round(mean) for mean in means]


def _differences(name: str, kind: str, groups: Mapping[str, Sequence[Settings]]) -> list[ReportTable]:
    """One table for the settings that take several values, and one for those that only some groups have."""
    cells = {}
    for key in dict.fromkeys(key for runs in groups.values() for settings in runs for key in settings):
        cells[key] = [{as_text(run[key]): run[key] for run in runs if key in run} for runs in groups.values()]
    varied = [key for key, values in cells.items() if len(set().union(*values)) > 1]
    partial = [key for key, values in cells.items() if key not in varied and not all(values)]

    def table(keys: list[str], suffix: str, caption: str) -> ReportTable:
        grid: list[list[object]] = [["Setting", *groups], *([key, *map(_cell, cells[key])] for key in keys)]
        if len(groups) > max(len(keys), 6):
            grid = [list(column) for column in zip([kind, *groups], *grid[1:], strict=True)]
        return ReportTable(name + suffix, caption, list(map(str, grid[0])), grid[1:], folded=len(grid) > MAX_OPEN_ROWS)

    tables = [table(varied, "", "Settings that take more than one value.")] if varied else []
    if partial:
        tables.append(replace(table(partial, "-partial", "Settings that only some have."), folded=True))
    return tables


def _cell(values: Mapping[str, object]) -> object:
    """A lone number stays one, for the CSV file."""
    if len(values) == 1 and type(value := next(iter(values.values()))) in (int, float):
        return value
    return " or ".join(values) if values else None
