"""From runs to a page, with figures and tables beside it."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from lightning_marl.errors import ConfigError
from lightning_marl.evaluation.intervals import MIN_SEEDS
from lightning_marl.files import expanded
from lightning_marl.formatting import counted
from lightning_marl.options import Count, validated
from lightning_marl.reports import inventory
from lightning_marl.reports.crossplay import reported_sections
from lightning_marl.reports.entrants import EditedError, require_unedited
from lightning_marl.reports.folder import OutputFolder, study_folder
from lightning_marl.reports.page import Chapter, Section, prefixes, render
from lightning_marl.reports.records import Runs, given_paths, read_records
from lightning_marl.reports.scores import MAX_CURVES, ScoreSections
from lightning_marl.reports.study import RESPONSES, Study, game_settings, listed, pool
from lightning_marl.runs.measurements import selects
from lightning_marl.runs.run import Run
from lightning_marl.runs.style import paper_style
from lightning_marl.settings.labels import Labels, Names, as_names
from lightning_marl.training.forking import in_background
from lightning_marl.training.responses import best_response as learned_responses

PAGE = "index.html"


@validated
def report(
    runs: Runs,
    out: str | Path | None = None,
    *,
    labels: Labels = None,
    metrics: Names = (),
    x: Literal["frames", "step", "seconds"] = "frames",
    crossplay: bool | None = None,
    best_response: Count | None = None,
    notes: Names = (),
) -> Path:
    """Write a report, as `lightning-marl report` does, and return its page.

    Args:
        runs: run folders, checkpoints, or folders of runs.
        out: the report's folder; by default one under ./report that is named after the runs.
        labels: a name for each method, in the order of the usual ones; or for algorithms, as in {"lola": "LOLA"}.
        metrics: further metrics to show; "train/entropy" stands for every agent's.
        x: what curves run along: frames, step or seconds.
        crossplay: whether to include it; by default unless it is slow or would start an external environment.
        best_response: train a response in each seat for so many iterations, to bound exploitability.
        notes: sentences to show among the page's warnings.
    """
    runs, metrics, notes = given_paths(runs), as_names(metrics), as_names(notes)
    folder = OutputFolder(study_folder("report", runs) if out is None else expanded(out), "report")
    if folder.path.suffix.lower() in (".html", ".htm"):
        raise ConfigError(f"--out takes a folder, which gets {PAGE} and the figures. Try {folder.path.with_suffix('')}")
    folder.claim([PAGE])
    records, problems = read_records(runs, metrics)
    study = pool(records, game_settings, labels)
    if best_response is not None:
        problems += _add_responses(study, best_response)
    cautions = [*problems, *study.warnings, *_on_few_seeds(study)]
    for caution in cautions:
        warnings.warn(caution, stacklevel=3)

    titles = [comparison.title for comparison in study.comparisons]
    with paper_style():
        chapters = _chapters(study, titles, metrics, x, crossplay)
    files = {name: content for chapter in chapters for name, content in chapter.files().items()}
    folder.replace(
        files | {PAGE: render(*_heading(study), study.shorten([*notes, *cautions]), chapters)}, prefixes(titles)
    )
    return folder.path / PAGE


def _chapters(study: Study, titles: list[str], metrics: Sequence[str], x: str, crossplay: bool | None) -> list[Chapter]:
    """The findings, then a chapter on each game, and last the bookkeeping."""
    names = dict.fromkeys(method.label for method in study.methods)
    looks = {name: place for place, name in enumerate(names)} if len(names) <= MAX_CURVES else {}
    games, several = dict(zip(prefixes(titles), study.comparisons, strict=True)), len(titles) > 1
    scores = {
        prefix: ScoreSections(
            game, looks, x, [name for each in metrics for name in game.metrics if selects(each, name)]
        )
        for prefix, game in games.items()
    }
    jobs: list[Callable[[], list[Section]]] = [each.sections for each in scores.values()]
    jobs += [partial(scores[name].headline, name, game.title if several else "Result") for name, game in games.items()]
    # Cross-play may run users' code and simulators, so it stays in this process.
    with in_background(jobs) as drawn:
        played = [_crossplay(each, crossplay) for each in scores.values()]
        sections = drawn()
    chapters = [Chapter("", "", [section for headline in sections[len(games) :] for section in headline])]
    for (prefix, game), own, more in zip(games.items(), sections[: len(games)], played, strict=True):
        chapters.append(Chapter(game.title, prefix, own + more))
        for section in chapters[-1].sections:
            section.notes = study.shorten(section.notes)
    closing = [inventory.settings_section(game, prefix, is_named=several) for prefix, game in games.items()]
    closing += [inventory.games_section(study)] * several + [inventory.seeds_section(study)]
    return [*chapters, Chapter("Settings and runs", "", closing)]


def _crossplay(scores: ScoreSections, asked: bool | None) -> list[Section]:
    if asked is False:
        return []
    return reported_sections(scores.leaders(MAX_CURVES), bool(asked), scores.selection(MAX_CURVES))


def _add_responses(study: Study, iterations: int) -> list[str]:
    """Returns a sentence on each run that gets none."""
    problems = []
    for method in study.methods:
        for record in method.by_run(method.scored):
            try:
                require_unedited(Run(record.path))
            except EditedError as error:
                problems.append(f"No responses to {method.label}: {error}")
                continue
            gains = learned_responses(record.path, overrides={"trainer.max_steps": iterations})
            record.finals = record.finals.join(gains.set_index("seed")[RESPONSES], how="outer")
            record.modes["responses"] = gains.attrs["mode"]
    return problems


def _on_few_seeds(study: Study) -> list[str]:
    if not any(method.scored and len(method.scored) + len(method.diverged) < MIN_SEEDS for method in study.methods):
        return []
    return [f"Scores of fewer than {MIN_SEEDS} seeds come with their range, as 95% intervals would not hold for them."]


def _heading(study: Study) -> tuple[str, str]:
    """The page's title, and the line under it."""

    def named(names: list[str], noun: str) -> str:
        names = list(dict.fromkeys(names))
        return listed(names) if len(", ".join(names)) <= 40 else counted(len(names), noun)

    methods = study.methods
    games = named([comparison.title for comparison in study.comparisons], "game")
    runs, seeds = (sum(map(len, parts)) for parts in ([m.records for m in methods], [m.sources for m in methods]))
    scored = sum(len(method.scored) for method in methods)
    title = f"{named([method.label for method in methods], 'method')} on {games}"
    lost = sum(len(method.diverged) for method in methods)
    ended = f"{scored:,} scored and {lost:,} diverged" if lost else f"{scored:,} scored"
    return title, f"{counted(runs, 'run')}, {counted(seeds, 'seed')}, of which {ended}."
