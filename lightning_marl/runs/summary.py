"""summary.json: how a run stands, and each seed's latest evaluation."""

import math
import platform
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.runs.folder import RunFolder
from lightning_marl.runs.pictures import draw_run
from lightning_marl.settings.catalogue import flatten
from lightning_marl.settings.labels import method_label

if TYPE_CHECKING:
    import pandas as pd

LIBRARIES = ("lightning-marl", "torch", "lightning", "torchrl", "tensordict", "numpy")


def write_summary(
    folder: RunFolder, algorithm: Algorithm, status: str, progress: dict[str, Any] | None = None, plots: bool = False
) -> None:
    """Write summary.json, and the figures if `plots` asks for them.

    Args:
        status: running, finished, stopped, interrupted, diverged or failed.
        progress: `steps`, `frames` and `train_seconds`; by default those of the last row of metrics.
    """
    metrics = folder.metrics.thinned_table()
    evaluated = metrics["step"][metrics.filter(regex="^eval/").notna().any(axis=1)]
    settings: dict[str, Any] = {"algorithm": type(algorithm).__name__} | (algorithm.run_info.settings or {})
    plots = plots and not metrics.empty
    # Nobody resumes a run that says it has finished, so that is said last. A stopped one may have little time.
    if plots and status == "finished":
        draw_run(folder, algorithm, measures_random_play=True)
    folder.write_summary(
        {
            "status": status,
            "algorithm": settings["algorithm"],
            "method": method_label(flatten(settings)),
            "env": settings.get("game", type(algorithm.game).__name__),
            **(progress or _logged_progress(metrics)),
            "max_steps": settings.get("trainer", {}).get("max_steps"),
            "evaluated_step": int(evaluated.max()) if len(evaluated) else None,
            # The launcher of several processes writes this too, and has not trained itself.
            "device": algorithm.run_info.device or folder.read_summary().get("device"),
            "versions": _versions(),
            "networks": {
                name: repr(child) for name, child in algorithm.named_children() if child is not algorithm.game
            },
            "unused": [f"model.{name}" for name in algorithm.unused_options()],
            "agents": list(algorithm.game.agents),
            "methods": algorithm.run_info.scoring.get("methods", {}),
            "notes": list(dict.fromkeys([*algorithm.run_info.notes, *algorithm.run_info.scoring.get("notes", ())])),
            "modes": algorithm.run_info.scoring.get("modes", {}),
            "labels": algorithm.run_info.scoring.get("labels", {}),
            "levels": algorithm.run_info.scoring.get("levels", {}),
            "headline": [name for name in headline(algorithm) if status == "running" or name in metrics],
            "seeds": _seeds(algorithm.seeds, metrics, status),
        }
    )
    if plots and status != "finished":
        draw_run(folder, algorithm, measures_random_play=False)


def budget_of(summary: dict[str, Any]) -> float:
    """The `max_steps` under which a run finished. EarlyStopping can finish one before that step."""
    return float(summary.get("max_steps") or summary.get("steps", math.inf))


def headline(algorithm: Algorithm) -> list[str]:
    """The metrics that matter most, in the order to show them."""
    return list(algorithm.run_info.scoring.get("headline", ()))


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}}


def _logged_progress(metrics: "pd.DataFrame") -> dict[str, Any]:
    if metrics.empty:
        return {"steps": 0, "frames": 0, "train_seconds": 0.0}
    last = metrics[metrics["step"] == metrics["step"].max()]
    return {
        "steps": int(last["step"].max()),
        "frames": round(last["frames"].mean()),
        "train_seconds": last["seconds"].max(),
    }


def _seeds(seeds: Sequence[int], metrics: "pd.DataFrame", status: str) -> list[dict[str, Any]]:
    evaluations = metrics.filter(regex="^(eval|exact|trial|probe|probe_stderr)/").dropna(how="all")
    latest = evaluations.set_index(metrics["seed"][evaluations.index]).groupby(level=0).tail(1).to_dict("index")
    diverged = metrics.groupby("seed")["train/diverged"].last().to_dict() if len(metrics) else {}
    return [
        {
            "seed": seed,
            "status": "diverged" if diverged.get(seed) else status,
            "metrics": {name: x if math.isfinite(x) else None for name, x in latest.get(seed, {}).items()},
        }
        for seed in seeds
    ]
