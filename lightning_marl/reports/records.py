"""Finding runs, and reading what their files say. Nothing here builds a game or imports a user's code."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import Field, SkipValidation

from lightning_marl.algorithms.base import MAX_SEEDS
from lightning_marl.errors import ConfigError, RunError, suggestion
from lightning_marl.files import expanded
from lightning_marl.options import CountOrZero, checked
from lightning_marl.reports.study import EVALUATED, RunResults, Settings
from lightning_marl.runs.checkpoints import LAST
from lightning_marl.runs.folder import RunFolder
from lightning_marl.runs.measurements import selects
from lightning_marl.runs.metrics_file import INDEX_COLUMNS
from lightning_marl.runs.run import Run
from lightning_marl.runs.run_files import is_run_folder
from lightning_marl.runs.summary import budget_of
from lightning_marl.settings.catalogue import flatten
from lightning_marl.upgrade import CHECKPOINT_KEY

Runs = SkipValidation[str | Path | Run | Iterable[str | Path | Run]]
TRIALS = "trials"  # beside a search's cells. They chose its winners, so their scores are no results.
ALWAYS_KEPT = ("eval/return", "eval/team_return", "exact/nash_conv", "exact/equilibrium_distance")


def read_records(runs: Runs, metrics: Sequence[str] = ()) -> tuple[list[RunResults], list[str]]:
    """Every run that can be read, and a sentence on each that cannot, or only in part.

    Args:
        metrics: names, or their leading parts, to keep beside the usual ones.
    """
    records, problems = [], []
    logged: dict[str, None] = {}
    for path in find_runs(runs):
        settings: Settings = {}
        try:
            run = Run(path)
            settings = _settings(run)
            records.append(record := _record(run, settings, metrics, logged))
        except (RunError, OSError, TypeError, ValueError) as error:  # files that were edited can hold anything
            problems.append(f"Cannot read {path}: {str(error).rstrip('.')}.")
            if settings:
                records.append(RunResults(path, settings, dict.fromkeys(_seeds(settings), "unreadable"), *_tables()))
        else:
            problems += _on_checkpoint(record)
    if all("unreadable" in record.statuses.values() for record in records):
        raise RunError("\n".join(["no run could be read.", *problems]))
    for name in metrics:
        if not any(selects(name, each) for each in logged):
            raise ConfigError(f"no run has logged {name!r}. {suggestion(name, logged)}")
    return records, problems


def given_paths(runs: Runs) -> list[Path]:
    listed = [runs] if isinstance(runs, str | Path | Run) else runs
    return [each.path if isinstance(each, Run) else expanded(each) for each in listed]


def find_runs(runs: Runs) -> list[Path]:
    """Each once, in the order given. A folder that is not a run stands for all the runs below it."""
    found: dict[Path, Path] = {}
    for path in given_paths(runs):
        if not path.exists():
            raise ConfigError(f"there is no run at {path}.")
        if path.name == LAST and (folder := Run(path)._folder) is not None:
            path = folder.path
        if not (inside := list(_below(path)) if path.is_dir() else [path]):
            raise ConfigError(f"{path} is not a run folder, and holds none.")
        found |= {each.resolve(): each for each in inside if each.resolve() not in found}
    if not found:
        raise ConfigError("give at least one run folder, checkpoint, or folder of runs.")
    return list(found.values())


def _below(top: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise RunError(f"cannot read {error.filename}: {error.strerror}.") from error

    seen = set()
    for place, inner, _ in os.walk(top, onerror=refuse, followlinks=True):
        folder, again = RunFolder(place), os.path.realpath(place) in seen
        seen.add(os.path.realpath(place))
        if is_run_folder(folder.path):
            yield folder.path
            own = {each.name for each in (folder.checkpoints, folder.wandb, *folder.picture_folders)}
            inner[:] = set(inner) - own
        elif "cells" in inner and Path(place, TRIALS, "cells").is_dir():
            inner.remove(TRIALS)
        inner[:] = [] if again else sorted((name for name in inner if name[0] != "."), key=_naturally)


def _naturally(name: str) -> list[Any]:
    """Puts lr=2 before lr=10, and 0.05 before 0.1."""
    return [float(part) if k % 2 else part for k, part in enumerate(re.split(r"([0-9]+(?:\.[0-9]+)?)", name))]


def _settings(run: Run) -> Settings:
    settings = flatten(run.config)
    for key in ("algorithm", "game", "seed", "seeds"):
        if settings.get(key) is None:
            raise RunError(f"its settings have no '{key}'")
    checked("seed", settings["seed"], CountOrZero)
    checked("seeds", settings["seeds"], Annotated[int, Field(ge=1, le=MAX_SEEDS)])
    return settings if run.path.is_dir() else settings | {"step": run._required_checkpoint[CHECKPOINT_KEY]["iteration"]}


def _seeds(settings: Settings) -> range:
    return range(settings["seed"], settings["seed"] + settings["seeds"])


def _record(run: Run, settings: Settings, wanted: Sequence[str], logged: dict[str, None]) -> RunResults:
    """Adds the names of all its metrics to `logged`."""
    if run._folder is None:
        summary, rows = {}, pd.DataFrame()
    else:  # in this order, a run that ends meanwhile cannot seem to have lost rows
        summary, rows = run.summary, run.metrics
    logged |= dict.fromkeys(name for name in rows.columns if name not in INDEX_COLUMNS)
    rows = rows.reindex(columns=list(dict.fromkeys([*INDEX_COLUMNS, "train/diverged", *rows.columns])))
    if rows[["step", "seed"]].isna().any(axis=None):
        raise RunError("a row of its metrics has no step or no seed")
    headline = summary.get("headline", [])
    kept = [name for name in rows if any(selects(each, str(name)) for each in (*ALWAYS_KEPT, *headline, *wanted))]
    metrics, finals = _tables(rows[rows["step"] <= settings.get("step", math.inf)], kept)
    if run.path.is_dir():
        status = {"finished": "finished", "failed": "failed"}.get(summary.get("status", ""), "unfinished")
        if status == "finished" and budget_of(summary) < settings.get("trainer.max_steps", 0):
            status = "unfinished"  # it is being extended, and its settings no longer describe these results
        diverged = set(rows["seed"][rows["train/diverged"] == 1])
        last = summary.get("evaluated_step") if status == "finished" else None
        if last is not None and set(_seeds(settings)) - set(finals.index[finals["step"] >= last]):
            raise RunError(f"it finished, but its metrics lack the evaluation of step {last}")
    else:
        flags = run._snapshot["state"]["diverged"].tolist()
        status, diverged = "finished", {seed for seed, flag in zip(_seeds(settings), flags, strict=True) if flag}
    statuses = {seed: "diverged" if seed in diverged else status for seed in _seeds(settings)}
    notes, modes, labels = summary.get("notes", []), dict(summary.get("modes", {})), dict(summary.get("labels", {}))
    stated = (dict(summary.get("levels", {})) | (run._folder.read_levels() if run._folder else {})).items()
    levels = {name: {label: float(x) for label, x in dict(marks).items()} for name, marks in stated}
    unused = summary.get("unused", [])
    return RunResults(run.path, settings, statuses, metrics, finals, headline, notes, modes, labels, levels, unused)


def _on_checkpoint(record: RunResults) -> list[str]:
    """Scores come from the run's metrics, which may have none of a checkpoint's own step."""
    step, evaluated = record.settings.get("step"), record.finals["step"].max()
    if step is None or step == evaluated:
        return []
    if pd.isna(evaluated):
        return [f"{record.path} comes without its run's metrics, so it has no scores outside cross-play."]
    return [f"{record.path} was not evaluated, so its scores outside cross-play are those of step {evaluated:.0f}."]


def _tables(rows: pd.DataFrame | None = None, kept: Sequence[Any] = ()) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A record's `metrics` and `finals`."""
    rows = pd.DataFrame(columns=list(INDEX_COLUMNS), dtype=float) if rows is None else rows
    metrics = rows[[*INDEX_COLUMNS, *kept]].copy()
    metrics["evaluated"] = rows.filter(regex="^eval/").notna().any(axis=1)
    metrics["diverged"] = rows.get("train/diverged", 0) == 1
    last = metrics[metrics["evaluated"]].drop_duplicates("seed", keep="last").set_index("seed")
    others = [name for name in kept if not name.startswith(EVALUATED)]
    return metrics, last.drop(columns=["evaluated", "diverged", *others]).join(metrics.groupby("seed")[others].last())
