"""From a game and its entrants to tournament.csv and a report."""

import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import SkipValidation

from lightning_marl import imports
from lightning_marl.algorithms.base import Seed, SeedCount
from lightning_marl.errors import ConfigError, OptionError
from lightning_marl.files import expanded
from lightning_marl.options import Count, validated
from lightning_marl.reports.folder import OutputFolder
from lightning_marl.reports.matches import PAGE, Standings
from lightning_marl.reports.tables import ReportTable, csv_file, printable
from lightning_marl.settings import catalogue
from lightning_marl.settings.flags import Pairs, as_pairs
from lightning_marl.settings.games import changed_game, game_settings
from lightning_marl.settings.labels import Names, as_names
from lightning_marl.sweeps.cells import CELLS
from lightning_marl.sweeps.names import safe
from lightning_marl.sweeps.sweep import launching
from lightning_marl.tournaments.entrants import Given, read_entrants, titles, with_titles
from lightning_marl.tournaments.pairs import Pairings, slurm_options
from lightning_marl.tournaments.trials import Trials

TABLE = "tournament.csv"
NOT_SETTINGS = ("seed", "seeds", "algorithm", "game", "opponents", "weights")


@validated
def tournament(
    game: str | type,
    entrants: SkipValidation[Iterable[Given]],
    *,
    seed: Seed = 0,
    seeds: SeedCount | None = None,
    trials: SeedCount | None = None,
    out: str | Path | None = None,
    labels: Names | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: Count | None = None,
    launcher: Literal["local", "slurm"] | None = None,
    detach: bool = False,
    dry_run: bool = False,
) -> pd.DataFrame:
    """Let every entrant learn against every other and itself, in both seats, as `lightning-marl tournament` does.

    Returns the rows of tournament.csv. Its `attrs` hold the folder `out`, the `report`'s page, and the main `tables`.
    After `detach` or `dry_run` it returns the pairs' cells instead, as `sweep` does.

    Args:
        entrants: methods by name, as classes or as config files; the game's scripts; and saved runs.
        seed: the first seed.
        seeds: how many each pair trains; by default 1.
        trials: play so many trials of each pair instead, with exact gradients from random tables.
        out: the folder; by default runs/tournaments/GAME, or GAME-trials.
        labels: what tables and figures call the entrants, in their order. The rows keep the entrants' own names.
        overrides: settings as for `fit`, such as {"env.horizon": 20}. One such as "lola.lr" is for that entrant alone,
            and "slurm.NAME" is as in a sweep file.
        workers, launcher, detach, dry_run: as for `sweep`.
    """
    if seeds and trials:
        raise OptionError("seeds", "has no effect with trials, each of which has a seed of its own.")
    flags = as_pairs(overrides or {})
    for key in (key for key, _ in flags if key.partition(".")[0] in NOT_SETTINGS):
        raise ConfigError(f"{key} is not a setting of a tournament, which has seed, seeds and entrants instead.")
    name = catalogue.named(game)
    entry, changes = catalogue.game(name), _section(flags, "env")
    played = changed_game(entry.load(), game_settings(entry.load(), entry.settings, changes))
    field = read_entrants([entrants] if isinstance(entrants, str | Path | type) else list(entrants), played, name)
    if labels is not None:
        field = with_titles(field, as_names(labels))
    title, chosen = imports.label(name), range(seed, seed + (trials or seeds or 1))
    folder = Path("runs", "tournaments", safe(title) + "-trials" * bool(trials)) if out is None else expanded(out)
    results, of_slurm = Results(folder), _section(flags, "slurm")
    of_sweeps = {"workers": workers, "launcher": launcher, "detach": detach, "dry_run": dry_run, "slurm": of_slurm}
    if trials or not any(entrant.learns for entrant in field):
        for option in (option for option, value in of_sweeps.items() if value):
            raise OptionError(option, "has no effect: this tournament trains no runs, and is played in this process.")

    if trials is None:
        slurm, flags = launching(slurm_options(of_slurm), launcher, detach), [x for x in flags if x not in of_slurm]
        pairings = Pairings(name, played, field, chosen, flags, folder, slurm, workers, results.write)
        cells = pairings.preview() if dry_run else pairings.run(detach)
        return cells if results.rows is None else results.rows
    if (folder / CELLS).exists():
        raise ConfigError(f"{folder} holds a sweep, or a tournament without trials. Choose another --out.")
    contest, matches = Trials(played, field, chosen, [flag for flag in flags if flag not in changes]), []
    for number, (row, column) in enumerate(product(field, repeat=2), 1):
        matches.append(contest.play(row, column))
        print(printable(f"[{number}/{len(field) ** 2}] {row.label} against {column.label}"), file=sys.stderr)
    settings = dict(changes) | contest.settings | {"seed": seed}
    shown = [[key, str(value)] for key, value in settings.items()]
    table = ReportTable("settings", "For every pair.", ["Setting", "Value"], shown, 2)
    results.write(Standings(title, titles(field, {}), played.agents, matches, table))
    assert results.rows is not None
    return results.rows


class Results:
    """The files of a tournament. Building it refuses a folder in which they would replace somebody else's."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._report = OutputFolder(folder, "tournament"), OutputFolder(folder / "report", "tournament")
        self._folder.claim([TABLE])
        self._report.claim([PAGE])
        self.rows: pd.DataFrame | None = None

    def write(self, standings: Standings) -> Path:
        """Returns the page."""
        for caution in standings.warnings:
            warnings.warn(caution, stacklevel=4)
        self.rows, page = standings.rows(), self._report.path / PAGE
        self._folder.replace({TABLE: csv_file(self.rows)})
        self._report.replace(standings.files())
        tables: Sequence[ReportTable] = standings.table(0), standings.table(1), standings.ranking()
        self.rows.attrs |= {"out": self._folder.path, "report": page, "tables": tables}
        return page


def _section(flags: Pairs, name: str) -> Pairs:
    return [(key, value) for key, value in flags if key.partition(".")[0] == name]
