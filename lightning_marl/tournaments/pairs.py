"""A tournament of learners as a sweep, with a cell for each pair in which somebody learns."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import get_type_hints

import numpy as np
import pandas as pd
from torch.utils._pytree import tree_leaves

from lightning_marl import imports
from lightning_marl.envs.game import Game
from lightning_marl.errors import ConfigError, DivergedError
from lightning_marl.evaluation.metrics import sampled_metrics
from lightning_marl.functional.exact import Array
from lightning_marl.policies.policy import Policy
from lightning_marl.reports.matches import Match, Standings, typical_of_seeds
from lightning_marl.reports.tables import ReportTable
from lightning_marl.runs.run import Run
from lightning_marl.settings.budget import BUDGET
from lightning_marl.settings.catalogue import Flat, nest
from lightning_marl.settings.flags import Pairs, read_flags
from lightning_marl.settings.games import saved_game
from lightning_marl.settings.labels import as_text
from lightning_marl.settings.opponents import float_type
from lightning_marl.settings.samplers import flat_settings
from lightning_marl.settings.sources import OptionTable, Settings, Source
from lightning_marl.signatures import Option
from lightning_marl.sweeps.cells import CELLS, SETTLED, Cell, check_cells
from lightning_marl.sweeps.plan import CellRequest, Plan, SlurmOptions
from lightning_marl.sweeps.study import SweepRun, check_folder
from lightning_marl.tournaments.entrants import Entrant, sides, titles
from lightning_marl.tournaments.requests import Requests
from lightning_marl.training.fit import fit, resume

Pair = tuple[Entrant, Entrant]
# All that matters where nobody learns.
OF_PLAY = ("env.", "sampler", "evaluation.episodes", "evaluation.steps", "evaluation.burn_in", "trainer.precision")
MAX_POINTS = 200


class Pairings(SweepRun):
    """Building it checks every pair, and trains nothing.

    Args:
        write: takes the standings once the cells have ended, and returns the report's page.
    """

    def __init__(
        self,
        name: str,
        game: Game,
        entrants: Sequence[Entrant],
        seeds: range,
        flags: Pairs,
        out: Path,
        slurm: SlurmOptions | None,
        workers: int | None,
        write: Callable[[Standings], Path],
    ) -> None:
        self._name, self._entrants, self._seeds, self._flags, self._write = name, entrants, seeds, flags, write
        self._sides, self._agents = sides(game), game.agents
        check_folder(out)

        requests, cells, alone = Requests(name, game, entrants, seeds, flags), {}, {}
        pairs = [(row, column) for row, column in product(entrants, repeat=2)]
        for row, column in (pair for pair in pairs if any(each.learns for each in pair)):
            with _naming((row, column)):
                settings = requests.settings((row, column))
            if row is column:
                alone[row] = dict(settings)
            names = settings.pop("algorithm"), settings.pop("game")
            cells[row, column] = CellRequest(*names, settings, {}, title=f"{row.label} vs {column.label}")
        requests.refuse_idle()
        self._titles = titles(entrants, alone)
        checked = check_cells(Plan(list(cells.values()), slurm, Path(), None, {}), out, elsewhere=slurm is not None)
        super().__init__(checked, out, slurm, workers)
        self._cells = dict(zip(cells, checked, strict=True))

        self._played = self._one_game() if cells else _without_learners(requests, flags)
        self._fixed = {pair: self._seated(pair) for pair in pairs if pair not in cells}

    def run(self, detach: bool) -> pd.DataFrame:
        if local := [x for x in self.cells if any(map(imports.is_local, tree_leaves(x.task.settings)))]:
            self._train_here(local)
        if self.cells:
            return super().run(detach)
        self.write_report([], [])
        (self.out / CELLS).mkdir(exist_ok=True)  # so that learners can join later
        return pd.DataFrame()

    def write_report(self, begun: Sequence[Cell], notes: Sequence[str]) -> Path:
        matches, shown = [], []
        for row, column in product(self._entrants, repeat=2):
            if (cell := self._cells.get((row, column))) is None:
                matches.append(self._evaluated((row, column)))
            elif cell.status() in SETTLED:
                matches.append(match := self._trained((row, column), Run(cell.task.path)))
                frames = int(match.x[-1]) if match.x.size else None
                names = self._titles[row.label], self._titles[column.label]
                shown.append([*names, cell.settings[BUDGET], frames, f"{CELLS}/{cell.name}"])
        if not matches:
            raise ConfigError("no pair has finished.")
        typed = ", ".join(f"{key} {as_text(value)}" for key, value in self._flags)
        caption = f"Each pair trains as fit would, {f'with {typed}' if typed else 'on its presets'}."
        if any(entrant.kind == "config" for entrant in self._entrants):
            caption += " An entrant that is a config file keeps that file's options."
        table = ReportTable("settings", caption, ["Row", "Column", "Iterations", "Frames", "Run"], shown, 2)
        seats = [", ".join(self._agents[seat] for seat in side) for side in self._sides]
        return self._write(Standings(imports.label(self._name), self._titles, seats, matches, table, notes))

    def _train_here(self, cells: Sequence[Cell]) -> None:
        """No worker could import a class from a notebook or from inside a function."""
        if self.slurm is not None:
            raise ConfigError(f"Slurm cannot train {cells[0].name}. Define its classes at the top level of a file.")
        self.preview()  # It refuses a folder that holds other runs.
        for cell in (cell for cell in cells if cell.status() not in SETTLED):
            try:
                if cell.has_begun:
                    resume(cell.task.path, overrides=Source("the sweep", "saved", cell.task.changes))
                else:
                    fit(out=cell.task.path, overrides=Source("the sweep", "file", cell.task.settings))
            except DivergedError as error:
                warnings.warn(f"In {cell.name}, {error}", stacklevel=5)

    def _one_game(self) -> Flat:
        """The first cell's settings. Presets may change the game, and a table of different games would mislead."""
        first, *others = self.cells
        for cell, key in product(others, (key for key in first.settings if key.startswith("env."))):
            if (found := cell.settings.get(key)) != first.settings[key]:
                raise ConfigError(
                    f"all pairs must play one game, but {first.name} has {key} {as_text(first.settings[key])} and "
                    f"{cell.name} has {as_text(found)}. Choose one with --{key}."
                )
        return first.settings

    def _seated(self, pair: Pair) -> tuple[Game, list[Policy]]:
        game = saved_game(nest(self._played), {})
        game.to(float_type(self._played["trainer.precision"]))
        with _naming(pair):
            seated = zip(pair, self._sides, strict=True)
            return game, [policy for each, seats in seated for policy in each.policies(game, seats, self._seeds)]

    def _evaluated(self, pair: Pair) -> Match:
        metrics = sampled_metrics(*self._fixed[pair], self._seeds, self._played["evaluation.episodes"])
        rewards = self._by_side(pd.DataFrame({name: values.numpy() for name, values in metrics.items()}))
        return Match(pair[0].label, pair[1].label, self._seeds, rewards)

    def _trained(self, pair: Pair, run: Run) -> Match:
        rows = run.metrics
        rows = rows[rows.filter(like="eval/reward_per_step/").notna().any(axis=1)]
        steps = np.unique(rows["step"])
        steps = steps[np.unique(np.linspace(0, len(steps) - 1, MAX_POINTS).round().astype(int))]
        rows = rows.set_index(["seed", "step"]).reindex(pd.MultiIndex.from_product([self._seeds, steps]))
        rewards = self._by_side(rows.mask(rows.reindex(columns=["train/diverged"]).iloc[:, 0] == 1, axis=0))
        rewards = rewards.reshape(len(self._seeds), len(steps), 2)
        finished = np.array([seed["status"] == "finished" for seed in run.summary["seeds"]])
        last = np.where(finished[:, None], rewards[:, -1], np.nan)
        frames = rows["frames"].groupby(level=1).mean().to_numpy()
        curves = typical_of_seeds(rewards).transpose(2, 0, 1)
        return Match(pair[0].label, pair[1].label, self._seeds, last, frames, curves)

    def _by_side(self, metrics: pd.DataFrame) -> Array:
        """`[row, side]`: the mean reward per step of each side's agents."""
        names = ([f"eval/reward_per_step/{self._agents[seat]}" for seat in side] for side in self._sides)
        return np.stack([metrics[own].to_numpy(float).mean(1) for own in names], 1)


def _without_learners(requests: Requests, flags: Pairs) -> Flat:
    """The settings of the game and of its evaluation, which any method's run would have."""
    for key in (key for key, _ in flags if not key.startswith(OF_PLAY)):
        raise ConfigError(f"{key} has no effect: no entrant learns.")
    probe = requests.probe({"algorithm": "ippo"})[0]
    requests.refuse_idle()
    return flat_settings(probe.settings)


def slurm_options(flags: Pairs) -> SlurmOptions | None:
    """From settings such as slurm.partition, if there are any."""
    table = OptionTable()
    table |= {f"slurm.{name}": Option(x) for name, x in get_type_hints(SlurmOptions, include_extras=True).items()}
    settings = Settings(table, [Source("flag", "flag", read_flags(table, flags))])
    return SlurmOptions(**nest({key: settings.values[key] for key in settings.sources})["slurm"]) if flags else None


@contextmanager
def _naming(pair: Pair) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{pair[0].label} vs {pair[1].label}: {error}") from error
