import shutil
from pathlib import Path

import pytest
import torch

from lightning_marl.errors import OptionError
from lightning_marl.runs.run_files import protect_runs
from tests.reports.written import write_run


@pytest.fixture
def run():
    path = write_run("runs/a", [1])
    for name in ("checkpoints", "plots"):
        (path / name).mkdir()
    torch.save({}, path / "checkpoints/last.ckpt")
    (path / "plots/rewards.png").touch()
    return path


def test_a_runs_own_files_are_refused_by_any_route(run):
    Path("to_run").symlink_to(run)
    Path("to_plots").symlink_to(run / "plots")
    Path("to_file.json").symlink_to(run / "summary.json")
    shutil.copy(run / "checkpoints/last.ckpt", "best.json")
    own = [
        "config.yaml",
        "config.original.yaml",
        "request.json",
        "summary.json",
        "metrics.jsonl",
        ".lock",
        "plots/rewards.png",
    ]
    own += ["checkpoints/last.ckpt", "checkpoints/step_9.ckpt", "wandb/new.csv", "plots/../summary.json"]
    others = ["to_file.json", "to_plots/rewards.png", "to_plots/../summary.json", "best.json"]
    for out in (*(f"{folder}/{name}" for folder in (run, run.absolute(), "to_run") for name in own), *others):
        with pytest.raises(OptionError, match="out"):
            protect_runs(Path(out))


def test_files_that_a_run_keeps_elsewhere_are_refused(run):
    Path("scratch").mkdir()
    for name in ("metrics.jsonl", "checkpoints"):
        (run / name).symlink_to((run / name).rename(f"scratch/moved-{name}").absolute())
    for out in (run / "metrics.jsonl", run / "checkpoints/new.ckpt", Path("scratch/moved-checkpoints/last.ckpt")):
        with pytest.raises(OptionError, match="out"):
            protect_runs(out)
    with pytest.raises(OptionError, match="out"):
        protect_runs(Path("scratch/moved-metrics.jsonl"), run)


def test_other_files_may_be_written_inside_a_run_and_outside(run):
    for name in ("config.yaml", "summary.json", "runs/a/scores.json"):
        Path(name).write_text("mine")
        protect_runs(Path(name), run)
    for name in ("plots/mine.gif", "gifs/mine.gif", "report/summary.json"):
        protect_runs(run / name, run)
