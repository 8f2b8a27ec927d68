"""What a sweep gives to Slurm's commands and makes of their answers. Scripts stand in for the commands."""

import os
from pathlib import Path

import pytest

from lightning_marl.cli import main
from tests.sweeps.parts import toy_sweep

pytest.importorskip("submitit")

COMMANDS = {
    "sbatch": "env > inherited; echo Submitted batch job 7",
    "squeue": 'if [ -e asked ]; then exit; fi; touch asked; echo "7 ${5#--name=} PartitionTimeLimit"',
    "srun": "",
    "scancel": "",
}


def test_a_job_inherits_nothing_of_the_sweeps_own_and_its_reason_to_wait_is_shown(monkeypatch, capsys):
    Path("bin").mkdir()
    for name, script in COMMANDS.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=os.pathsep)
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    hidden, kept = (
        {"WANDB_SERVICE", "SLURM_MEM_PER_CPU", "SLURM_CPU_BIND", "SBATCH_JOB_NAME"},
        {"SLURM_CONF", "SBATCH_QOS"},
    )
    for name in hidden | kept:
        monkeypatch.setenv(name, "x")
    assert main(["sweep", toy_sweep(slurm={})]) == 1  # The job leaves the queue without having run.
    inherited = {line.partition("=")[0] for line in Path("inherited").read_text().splitlines()}
    assert inherited & {*hidden, *kept, "OMP_NUM_THREADS"} == kept
    assert hidden <= os.environ.keys()
    assert "PartitionTimeLimit. That will not pass" in capsys.readouterr().err
