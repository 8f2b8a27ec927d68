"""From runs to a page, with figures and tables beside it."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from lightning_marl import checks
from lightning_marl.analysis.report import inventory
from lightning_marl.analysis.report.folder import OutputFolder
from lightning_marl.analysis.report.labels import Labels, as_names
from lightning_marl.analysis.report.page import Chapter, prefixes, render
from lightning_marl.analysis.report.plots import paper_style
from lightning_marl.analysis.report.scores import MAX_CURVES, X_AXES, Scores
from lightning_marl.analysis.report.study import Study, game_settings, listed, pool
from lightning_marl.analysis.statistics import MIN_SEEDS
from lightning_marl.api.crossplay import reported_sections
from lightning_marl.api.records import Runs, read_records, selects
from lightning_marl.api.responses import best_response as learned_responses
from lightning_marl.errors import ConfigError
from lightning_marl.runtime.files import expanded

PAGE = "index.html"
FEW_SEEDS = 10


def report(
    runs: Runs,
    out: str | Path | None = None,
    *,
    labels: Labels = None,
    metrics: Sequence[str] = (),
    x: str = "frames",
    crossplay: bool | None = None,
    best_response: int | None = None,
    notes: Sequence[str] = (),
) -> Path:
    """Write a report, as `lightning-marl report` does, and return its page.

    Args:
        runs: run folders, checkpoints, or folders of runs.
        out: the report's folder; by default ./report.
        labels: a name for each method, in the order of the usual ones; or for algorithms, as in {"lola": "LOLA"}.
        metrics: further metrics to show; "train/entropy" stands for every agent's.
        x: what curves run along: frames, step or seconds.
        crossplay: whether to include it; by default unless it is slow or would start an outside environment.
        best_response: train a response in each seat for so many iterations, to bound exploitability.
        notes: sentences to show among the page's warnings.
    """
    checks.choice("x", x, X_AXES)
    if crossplay is not None:
        checks.flag("crossplay", crossplay)
    if best_response is not None:
        checks.count("best_response", best_response)
    metrics, notes = as_names("metrics", metrics), as_names("notes", notes)
    folder = OutputFolder(expanded("report" if out is None else out), "report")
    if folder.path.suffix.lower() in (".html", ".htm"):
        raise ConfigError(f"--out takes a folder, which gets {PAGE} and the figures. Try {folder.path.with_suffix('')}")
    folder.claim([PAGE])
    records, problems = read_records(runs, metrics)
    study = pool(records, game_settings, labels)
    if best_response is not None:
        _add_responses(study, best_response)
    cautions = [*problems, *study.warnings, *_on_few_seeds(study)]
    for caution in cautions:
        warnings.warn(caution, stacklevel=2)

    overview = [inventory.seeds_section(study), *[inventory.games_section(study)] * (len(study.comparisons) > 1)]
    chapters = [Chapter("", "", overview)]
    titles = [comparison.title for comparison in study.comparisons]
    names = dict.fromkeys(method.label for method in study.methods)
    looks = {name: place for place, name in enumerate(names)} if len(names) <= MAX_CURVES else {}
    with paper_style():
        for comparison, prefix in zip(study.comparisons, prefixes(titles), strict=True):
            extra = [name for wanted in metrics for name in comparison.metrics if selects(wanted, name)]
            scores = Scores(comparison, looks, x, extra)
            sections = scores.sections()
            if crossplay is not False:
                sections += reported_sections(scores.leaders(MAX_CURVES), bool(crossplay), scores.selection(MAX_CURVES))
            chapters.append(Chapter(comparison.title, prefix, [*sections, inventory.settings_section(comparison)]))
    files = {name: content for chapter in chapters for name, content in chapter.files().items()}
    folder.replace(files | {PAGE: render(*_heading(study), [*notes, *cautions], chapters)})
    return folder.path / PAGE


def _add_responses(study: Study, iterations: int) -> None:
    for method in study.methods:
        for record in method.by_run(method.scored):
            gains = learned_responses(record.path, overrides={"trainer.max_steps": iterations})
            record.finals = record.finals.join(gains.set_index("seed")["response/nash_conv"], how="outer")


def _on_few_seeds(study: Study) -> list[str]:
    counts = {len(method.scored) for method in study.methods} - {0}
    cautions = []
    if any(count < MIN_SEEDS for count in counts):
        cautions.append(f"Methods with fewer than {MIN_SEEDS} scored seeds get no intervals.")
    if any(MIN_SEEDS <= count < FEW_SEEDS for count in counts):
        cautions.append(
            f"With fewer than {FEW_SEEDS} seeds, intervals are too narrow: on normal data, a 95% interval holds "
            "the true value about 75% of the time with 3 seeds, and 90% with 5."
        )
    return cautions


def _heading(study: Study) -> tuple[str, str]:
    """The page's title, and the line under it."""

    def counted(count: int, noun: str) -> str:
        return f"{count:,} {noun}{'s' * (count != 1)}"

    def named(names: list[str], noun: str) -> str:
        names = list(dict.fromkeys(names))
        return listed(names) if len(", ".join(names)) <= 40 else counted(len(names), noun)

    methods = study.methods
    games = named([comparison.title for comparison in study.comparisons], "game")
    runs, seeds = (sum(map(len, parts)) for parts in ([m.records for m in methods], [m.sources for m in methods]))
    scored = sum(len(method.scored) for method in methods)
    title = f"{named([method.label for method in methods], 'method')} on {games}"
    return title, f"{counted(runs, 'run')}, {counted(seeds, 'seed')}, of which {scored:,} scored."
