"""Whether a report's time grows in proportion to its runs."""

import shutil
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from lightning_marl.reports.report import report
from lightning_marl.runs.checkpoints import LAST, read_checkpoint
from lightning_marl.runs.folder import RunFolder
from lightning_marl.runs.run import Run
from lightning_marl.training.fit import fit
from lightning_marl.upgrade import CHECKPOINT_KEY

FEW, MANY, SEEDS = 10, 100, 5
# As many rows of metrics as the preset logs, from fewer copies.
TRAINING: dict[str, Any] = {"model.num_envs": 8, "evaluation.episodes": 8, "trainer.enable_progress_bar": False}
TRAINING |= {"recording.plots": False, "wandb.mode": "disabled", "trainer.accelerator": "cpu"}


def report_scaling() -> tuple[str, bool]:
    """Runs that are each a method of their own, as in a grid, and runs that pool into one."""
    shapes: dict[str, Callable[[int], dict[str, Any]]] = {
        "methods": lambda k: {"first_seed": 0, "lr": (k + 1) / 100},
        "pooled": lambda k: {"first_seed": k * SEEDS, "lr": 0.3},
    }
    parts, met = [], True
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        folder = Path(name)
        original = fit("lola", "ipd", seeds=SEEDS, out=folder / "original", overrides=TRAINING)
        for shape, change in shapes.items():
            runs = [_copy(original, folder / shape / str(k), **change(k)) for k in range(MANY)]
            few, many = (_seconds(runs[:count], folder / "report") for count in (FEW, MANY))
            parts.append(f"{shape} {few:.1f} s and {many:.1f} s, {many / few:.1f}x")
            met &= many / few <= MANY / FEW
    return f"A report on {FEW} and on {MANY} runs: {'; '.join(parts)} (target: at most {MANY // FEW}x)", met


def _seconds(runs: list[Path], out: Path) -> float:
    start = time.process_time()
    report(runs, out)
    return time.process_time() - start


def _copy(run: Run, path: Path, first_seed: int, lr: float) -> Path:
    """The same results, filed under other seeds and another rate."""
    folder, seeds = RunFolder(shutil.copytree(run.path, path)), list(range(first_seed, first_seed + SEEDS))
    checkpoint, rows = read_checkpoint(folder.checkpoints / LAST), run.metrics
    saved = checkpoint[CHECKPOINT_KEY]
    saved["seeds"], saved["settings"]["seed"], saved["settings"]["model"]["lr"] = seeds, first_seed, lr
    torch.save(checkpoint, folder.checkpoints / LAST)
    folder.write_config(saved["settings"])
    rows["seed"] += first_seed
    folder.metrics.path.write_text(rows.to_json(orient="records", lines=True))
    return path
