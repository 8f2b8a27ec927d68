"""A search is two sweeps: its trials, in a folder of their own, and then each cell's winner on fresh seeds."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path

import pandas as pd

from lightning_marl.errors import ConfigError, RunError
from lightning_marl.files import writing
from lightning_marl.formatting import counted
from lightning_marl.reports.folder import OutputFolder
from lightning_marl.reports.records import TRIALS
from lightning_marl.reports.report import report
from lightning_marl.reports.study import GAME, game_settings, seed_ranges
from lightning_marl.reports.tables import ReportTable, csv_file, printable
from lightning_marl.runs.folder import RunFolder
from lightning_marl.settings.catalogue import nest
from lightning_marl.settings.files import as_yaml
from lightning_marl.settings.labels import as_text, method_label
from lightning_marl.signatures import plain
from lightning_marl.sweeps.cells import SETTLED, Cell, check_cells, describe, refuse_stale, why_stale
from lightning_marl.sweeps.plan import CellRequest, Plan, SlurmOptions
from lightning_marl.sweeps.ranking import Trial, ranked, ranking_rows, result, seed_scores
from lightning_marl.sweeps.sensitivity import sensitivity
from lightning_marl.sweeps.slurm import Queue
from lightning_marl.sweeps.space import Space
from lightning_marl.sweeps.study import SweepRun, failures, make_folder, show

RANKING, RESULTS, BEST = "ranking.csv", "results.csv", "best.yaml"


@dataclass
class Contest:
    """One cell of algorithms × games × grid, and the trials that compete for it. An untuned one has none."""

    name: str
    space: Space
    trials: list[Trial]

    @property
    def winner(self) -> Trial | None:
        return next((trial for trial in ranked(self.trials) if math.isfinite(trial.score)), None)

    def file(self, name: str, alone: bool) -> str:
        return name if alone else name.replace(".", f"-{self.name}.")


class Search:
    """Building it checks every trial, and trains nothing."""

    def __init__(self, plan: Plan, out: Path, slurm: SlurmOptions | None, workers: int | None) -> None:
        self._plan, self._out, self._slurm, self._workers = plan, out, slurm, workers
        spaces = _spaces(plan)
        # These stand in for the winners, so that no fault of theirs shows only after the trials.
        finals = self._checked([each.winner(each.draws[0] if each.draws else {}) for each in spaces], out)
        refuse_stale([cell for cell, space in zip(finals, spaces, strict=True) if not space.draws])
        cells = self._checked([each.trial(drawn) for each in spaces for drawn in each.draws], out / TRIALS)
        self._trials, self._contests, left = _Trials(cells, out / TRIALS, slurm, workers), list[Contest](), iter(cells)
        for space, final in zip(spaces, finals, strict=True):
            own = enumerate(zip(space.draws, islice(left, len(space.draws)), strict=True), 1)
            self._contests.append(Contest(final.name, space, [Trial(k, *x, space.selection) for k, x in own]))
            for line in _remarks(self._contests[-1]):
                show(line)
        self._tuned = [each for each in self._contests if each.trials]
        self._folder, alone = OutputFolder(out, "search"), len(self._tuned) == 1
        own_files = (BEST, "sensitivity.png", "sensitivity.pdf")
        self._folder.claim([RANKING, RESULTS, BEST, *(x.file(name, alone) for x in self._tuned for name in own_files)])

    def preview(self) -> pd.DataFrame:
        return self._trials.preview()

    def run(self, detach: bool) -> pd.DataFrame:
        if self._slurm:
            Queue(self._out).check_usable()
        make_folder(self._out)
        trials = self._trials.run(detach)
        if (trials["status"] == "queued").any():
            return trials
        lost = [cell for cell in self._trials.cells if cell.status() not in SETTLED]
        problems = failures(lost, len(trials), "trial")
        problems += [_why_no_winner(each) for each in self._tuned if not each.winner]
        for each in (x for x in self._tuned if x.winner and x.trials[1:] and len({y.score for y in x.trials}) == 1):
            tie = f"All trials of {each.name} scored the same, so the first wins."
            warnings.warn(f"{tie} Try another select.metric, or score: area.", stacklevel=4)
        contests = [each for each in self._contests if each.winner or not each.trials]
        cells = self._winners(contests)
        ranking = pd.concat([ranking_rows(each.name, ranked(each.trials)) for each in self._tuned], ignore_index=True)
        ranking = ranking[[*ranking.columns.drop("path"), "path"]]
        files = {RANKING: csv_file(ranking)} | self._files(contests, cells)
        self._folder.replace(files)
        if cells:
            winners = _Winners(contests, cells, self._out, self._slurm, self._workers)
            try:
                table = winners.run(detach)
            except RunError as error:
                problems.append(str(error))
            if winners.results is not None:
                self._folder.replace(files | {RESULTS: winners.results.csv()})
        if problems:
            raise RunError("\n".join([*problems, f"Ranking: {self._out / RANKING}"]))
        table.attrs |= {"ranking": self._out / RANKING, "files": [self._out / name for name in files]}
        if winners.results is not None:
            table.attrs["tables"] = [winners.results]
            table[["result", "low", "high"]] = [list(row[1]) for row in winners.results.rows]
        return table

    def _checked(self, requests: list[CellRequest], out: Path) -> list[Cell]:
        plan = replace(self._plan, requests=requests, lowers_names=True)
        return check_cells(plan, out, elsewhere=self._slurm is not None)

    def _winners(self, contests: Sequence[Contest]) -> list[Cell]:
        """Their cells. The folder of an earlier winner makes way, unless Slurm still trains it."""
        requests = [each.space.winner(each.winner.drawn if each.winner else {}) for each in contests]
        cells = self._checked(requests, self._out)
        with RunFolder(self._out).locked():
            queued = Queue(self._out).jobs()
            former = [cell for cell in cells if cell.has_begun and cell.name not in queued and why_stale(cell)]
            for cell in former:
                places = (self._out / TRIALS / "former" / f"{cell.name}-{k}" for k in count(1))
                place = next(each for each in places if not each.exists())
                with writing(place):
                    place.parent.mkdir(exist_ok=True)
                    cell.task.path.rename(place)
                show(f"{cell.name} has another winner or other seeds. Its earlier run is now {place}")
        cells = self._checked(requests, self._out) if former else cells
        pairs = zip(cells, contests, strict=True)
        return [replace(cell, point=each.winner.cell.point) if each.winner else cell for cell, each in pairs]

    def _files(self, contests: Sequence[Contest], cells: Sequence[Cell]) -> dict[str, bytes]:
        files, alone, configs = {}, len(self._tuned) == 1, []
        for contest in self._tuned:
            picture = sensitivity(contest.name, contest.space.ranges, ranked(contest.trials))
            files[contest.file("sensitivity.png", alone)] = picture.png
            files[contest.file("sensitivity.pdf", alone)] = picture.pdf
        for contest, cell in zip(contests, cells, strict=True):
            if winner := contest.winner:
                files[contest.file(BEST, alone)] = config = _config(contest, winner, cell)
                configs.append((winner, config))
        # Scores compare only within one game and one selection.
        games = {as_text([str(x.selection), x.selection.sign, game_settings(x.cell.settings)]) for x, _ in configs}
        if len(games) == 1:
            files[BEST] = max(configs, key=lambda pair: pair[0].selection.sign * pair[0].score)[1]
        return files


class _Trials(SweepRun):
    """They get no report, and one that diverges has done its job."""

    noun = "trial"

    def _conclude(self) -> pd.DataFrame:
        return self._table(())

    def _outcome(self, cell: Cell) -> str:
        return f"diverged: {cell.name}" if cell.status() == "diverged" else super()._outcome(cell)


class _Winners(SweepRun):
    """`results` has a row for each of them, once they have ended."""

    def __init__(
        self, contests: Sequence[Contest], cells: list[Cell], out: Path, slurm: SlurmOptions | None, workers: int | None
    ) -> None:
        super().__init__(cells, out, slurm, workers)
        self._contests = contests
        self.results: ReportTable | None = None

    def write_report(self, begun: Sequence[Cell], notes: Sequence[str]) -> Path:
        rows, metrics, notes = [], [], list(notes)
        for contest, cell in zip(self._contests, self.cells, strict=True):
            selection, drawn = contest.space.selection, contest.winner.drawn if contest.winner else {}
            values = ", ".join(f"{key.removeprefix('model.')} {as_text(value)}" for key, value in drawn.items())
            estimate, seeds = result(seed_scores(cell, selection)), seed_ranges(cell.seeds)
            rows.append([cell.name, estimate, str(selection), seeds, len(contest.trials), values or None])
            metrics += [] if math.isnan(estimate.value) or cell.status() != "finished" else [selection.metric]
            tuned = f"is the best of {counted(len(contest.trials), 'trial')} by {selection}, with {values}"
            name = f"{cell.label} ({cell.name})" if cell.label else cell.name
            notes.append(f"{name} {tuned}. Its {seeds} had no part in that." if drawn else f"{name} is untuned.")
        caption = (
            "The winners on fresh seeds: interquartile means, with 95% intervals from 10 seeds on, or else ranges."
        )
        header = ["cell", "result", "score", "seeds", "trials", "settings"]
        self.results = ReportTable("results", caption, header, rows, 1)
        labels = {cell.settings["algorithm"]: cell.label for cell in begun if cell.label}
        for contest, cell in zip(self._contests, self.cells, strict=True):
            # The report would tell a grid's cells apart by their tuned values, and not by what the grid compares.
            grid = [key for key in contest.space.request.point if key.partition(".")[0] not in GAME]
            if grid and cell.has_begun:
                named = (f"{key.removeprefix('model.')}={as_text(cell.point[key])}" for key in grid)
                labels[str(cell.task.path)] = " ".join([cell.label or method_label(cell.settings), *named])
        paths, metrics = [cell.task.path for cell in begun], list(dict.fromkeys(metrics))
        return report(paths, self.out / "report", labels=labels, metrics=metrics, notes=notes)


def _spaces(plan: Plan) -> list[Space]:
    """An option is searched wherever it can act. One that acts nowhere is refused."""
    spaces = []
    for request in plan.requests:
        try:
            spaces.append(Space(request, plan.folder))
        except (ConfigError, RunError) as error:
            raise ConfigError(f"{describe(request)}: {error}") from error
    acting = {(key, id(each)) for space in spaces for key, each in space.ranges.items()}
    for space, request in zip(spaces, plan.requests, strict=True):
        for key, reason in space.idle.items():
            if (key, id(request.settings[key])) not in acting:  # Sections may give one option several ranges.
                raise ConfigError(f"{describe(request)}: {reason}")
    return spaces


def _remarks(contest: Contest) -> list[str]:
    space, trials = contest.space, len(contest.trials)
    lines = [f"{contest.name}: {key} cannot act here, and is not searched." for key in space.idle]
    if not trials:
        lines.append(f"{contest.name} has nothing to search, and trains untuned on the fresh seeds.")
    elif trials < space.trials:
        lines.append(f"{contest.name} has only {counted(trials, 'combination')}, so each is one trial.")
    return lines


def _why_no_winner(contest: Contest) -> str:
    statuses = {trial.status for trial in contest.trials}
    if statuses == {"diverged"}:
        return f"{contest.name} has no winner: every trial diverged. Lower the ranges of its learning rates."
    return f"{contest.name} has no winner: no trial ended with a value of {contest.space.selection.metric}."


def _config(contest: Contest, winner: Trial, cell: Cell) -> bytes:
    """What the file and the draw set. With it, `fit` repeats the winner's run on the fresh seeds."""
    added = {"wandb.name", "wandb.group"} - contest.space.request.settings.keys()
    settings = {key: plain(key, value) for key, value in cell.task.settings.items() if key not in added}
    title = f"Trial {winner.number} of {len(contest.trials)} for {contest.name}, the best by {winner.selection}."
    return f"# {printable(title)}\n{as_yaml(nest(settings), dict.fromkeys(winner.drawn, 'searched'))}".encode()
