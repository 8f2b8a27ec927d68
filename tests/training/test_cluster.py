"""Which environments make a process one rank of several. tests/training/faults starts such ranks."""

import os
import pty
from pathlib import Path

import pytest
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.utilities import rank_zero_only

import lightning_marl as lm
from lightning_marl.training.cluster import Place, launcher_place
from tests.toys import toy_fit

ALLOCATION = {"SLURM_JOB_ID": 2, "SLURM_NTASKS": 8, "SLURM_NNODES": 2, "SLURM_PROCID": 0, "SLURM_LOCALID": 0}
STEP = {"SLURM_STEP_ID": 1, "SLURM_STEP_NUM_TASKS": 8, "SLURM_STEP_NUM_NODES": 2, "SLURM_STEP_NODELIST": "gpu[07-08]"}
TASK = ALLOCATION | STEP | {"SLURM_PROCID": 5, "SLURM_LOCALID": 1}
TORCHRUN = {"WORLD_SIZE": 4, "RANK": 3, "LOCAL_RANK": 1, "MASTER_ADDR": "head", "MASTER_PORT": 29500}


@pytest.fixture
def enter(monkeypatch):
    def set_variables(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_variables


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        (ALLOCATION, None),
        (ALLOCATION | STEP | {"SLURM_STEP_NUM_TASKS": 1}, None),
        (TASK | TORCHRUN | {"WORLD_SIZE": 1, "RANK": 0}, None),
        (TASK, Place(5, 8, 1, "gpu07", 15203)),
        (TASK | {"SLURM_STEP_NUM_NODES": 1}, Place(5, 8, 1, "127.0.0.1", 15203)),
        (TASK | {"WORLD_SIZE": 8, "MASTER_ADDR": "head", "MASTER_PORT": 9}, Place(5, 8, 1, "head", 9)),
        (TASK | TORCHRUN, Place(3, 4, 1, "head", 29500)),
    ],
)
def test_the_place_follows_from_the_environment(variables, place, enter):
    enter(variables)
    assert launcher_place() == place


def test_an_interactive_shell_is_no_rank(enter):
    enter(TASK)
    descriptors = os.dup(0), *pty.openpty()
    os.dup2(descriptors[-1], 0)
    try:
        assert launcher_place() is None
    finally:
        os.dup2(descriptors[0], 0)
        for descriptor in descriptors:
            os.close(descriptor)


def test_a_task_trains_and_logs_alone_in_a_larger_allocation(enter, monkeypatch):
    enter(ALLOCATION | {"SLURM_PROCID": 5})
    monkeypatch.setattr(rank_zero_only, "rank", 5)  # as Lightning sets it when it is imported there
    assert toy_fit(loggers=[CSVLogger("logs")]).summary["status"] == "finished"
    assert "eval/team_return" in Path("logs/lightning_logs/version_0/metrics.csv").read_text()


@pytest.mark.parametrize(
    ("variables", "settings", "message"),
    [
        (ALLOCATION, {"trainer.num_nodes": 2}, "started alone. Start 1 on each node with torchrun or srun"),
        ({}, {"trainer.num_nodes": 0}, "^trainer.num_nodes "),
        ({}, {"trainer.num_nodes": 3}, "must divide among 3 processes"),
        ({"WORLD_SIZE": 2}, {}, "lacks RANK"),
        ({"WORLD_SIZE": "two"}, {}, "WORLD_SIZE must be a whole number"),
    ],
)
def test_a_launch_that_cannot_work_is_refused(variables, settings, message, enter, tmp_path):
    enter(variables)
    with pytest.raises(lm.ConfigError, match=message):
        toy_fit(overrides=settings)
    assert not list(tmp_path.iterdir())
