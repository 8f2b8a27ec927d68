"""Closed pipes, dropped connections, and a signal to the top process of a sweep's job."""

import os
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest

import lightning_marl as lm
from lightning_marl.callbacks import progress
from lightning_marl.sweeps.cells import check_cells
from lightning_marl.sweeps.plan import read_plan
from tests.sweeps.parts import ENDLESS, OUT, step_saved, toy_sweep, wait_for_progress
from tests.training.faults.forks import command, running, wait_until
from tests.training.faults.runs import RARELY, assert_nothing_lost, fit, saved_step, words

pytestmark = pytest.mark.system
TALKATIVE = RARELY | {"trainer.enable_progress_bar": True}


def lose_the_reader(channel):
    reader, writer = channel()
    os.close(reader)
    for stream in (1, 2):
        os.dup2(writer, stream)
    progress.SECONDS_BETWEEN_LINES = 0


def hang_up(channel, number):
    lose_the_reader(channel)
    print("a user's own code may print too", flush=True)
    if number:
        signal.raise_signal(number)


@pytest.mark.parametrize(
    ("channel", "number", "status", "step"),
    [(os.pipe, None, 0, 6), (os.pipe, signal.SIGINT, 130, 4), (os.openpty, signal.SIGHUP, 129, 4)],
    ids=["head", "tee and Ctrl-C", "ssh drops"],
)
def test_a_closed_stream_stops_the_printing_only(channel, number, status, step, fork):
    process = fork(command, words("iql", changes=TALKATIVE), 4, partial(hang_up, channel, number))
    assert (process.wait(), saved_step()) == (status, step)
    if status:
        lm.resume("run")
    assert_nothing_lost("run", fit("iql", "unbroken").path)


def under_nohup(*arguments):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    return command(*arguments)


@pytest.mark.parametrize(("start", "status", "step"), [(command, 129, 4), (under_nohup, 0, 6)])
def test_sighup_saves_and_stops_unless_it_was_ignored_at_the_start(start, status, step, fork):
    process = fork(start, words("ippo", changes=RARELY), 4, partial(signal.raise_signal, signal.SIGHUP))
    assert (process.wait(), saved_step()) == (status, step)


def test_sigterm_ends_an_evaluation_of_a_million_steps(fork):
    line = ["fit", "ippo", "ipd", "--env.horizon=1000000", "--model.rollout_steps=50", "--recording.plots=false"]
    process = fork(command, [*line, "--out=run"])
    process.wait_until(Path("run/summary.json").exists)
    os.kill(process.pid, signal.SIGTERM)
    wait_until(lambda: not process.alive, 60)
    assert (process.wait(), lm.load("run").summary["status"]) == (143, "stopped")


def unread(line):
    lose_the_reader(os.pipe)
    return command(line)


def test_a_sweep_outlives_its_reader_and_saves_on_sighup(fork):
    process = fork(unread, ["sweep", toy_sweep(ENDLESS)])
    process.wait_until((OUT / "logs/gda-pennies.log").exists)
    wait_for_progress("gda-pennies")
    os.kill(process.pid, signal.SIGHUP)
    assert process.wait() == 129
    assert step_saved("gda-pennies") > 0


def test_a_sweeps_job_passes_on_a_sigterm_that_reaches_it_alone():
    """As under Slurm's proctrack/cgroup."""
    submitit = pytest.importorskip("submitit")
    from lightning_marl.sweeps.job import CellJob

    (cell,) = check_cells(read_plan(toy_sweep(ENDLESS)), OUT, elsewhere=True)
    executor = submitit.LocalExecutor(Path("jobs"))
    executor.update_parameters(timeout_min=10)
    job = executor.submit(CellJob(cell.task))
    try:
        wait_for_progress(cell.name)
        os.kill(int(subprocess.check_output(["pgrep", "--parent", job.job_id])), signal.SIGTERM)
        wait_until(lambda: lm.load(cell.task.path).summary["status"] != "running", 30)
        wait_until(lambda: not running([int(job.job_id)]), 30)
    finally:
        job.cancel()
    assert step_saved(cell.name) == saved_step(cell.task.path) > 0
