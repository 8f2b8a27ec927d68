"""Runs on several processes: from the built-in launcher, from torchrun, and placed as srun places its tasks."""

import os
import resource
import signal
import time
from functools import partial
from pathlib import Path

import lightning
import pytest
import torch.distributed.run

import lightning_marl as lm
from lightning_marl.algorithms.base import Algorithm
from lightning_marl.callbacks.base import find
from lightning_marl.callbacks.reporting import Reporting
from lightning_marl.cli import main
from lightning_marl.runs.folder import RunFolder
from tests.toys import StopAt
from tests.training.faults.forks import children, command, running, wait_until
from tests.training.faults.runs import RARELY, Ambush, assert_nothing_lost, fit, saved_step, words

pytestmark = pytest.mark.system
DEVICES, NODES = {"trainer.devices": 2}, {"trainer.num_nodes": 2}


@pytest.fixture
def srun(fork, network):
    """Starts a task for each call `(function, *arguments)`."""

    def start(*calls, nodes=2):
        step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": len(calls)}
        step |= {"SLURM_STEP_NUM_NODES": nodes, "SLURM_STEP_NODELIST": "127.0.0.[1-2]" if nodes > 1 else "node"}
        places = [{"SLURM_PROCID": rank, "SLURM_LOCALID": rank % (len(calls) // nodes)} for rank in range(len(calls))]
        return [fork(*call, environment=step | at, network=network) for call, at in zip(calls, places, strict=True)]

    return start


def statuses(ranks):
    return [rank.wait() for rank in ranks]


def start_torchrun(arguments):
    torch.distributed.run.main(arguments)


def finish(srun, line):
    ranks = srun((command, line), (command, line))
    assert statuses(ranks) == [0, 0], [rank.output for rank in ranks]
    return ranks


def test_the_built_in_launcher_torchrun_and_srun_end_with_the_same_bits(fork, network, srun):
    launcher = fork(command, words("iql", "built_in", DEVICES))
    assert launcher.wait() == 0, launcher.output

    line = [word for word in words("iql", None, NODES) if word != "--auto_resume"]
    flags = ["--nnodes=2", "--nproc-per-node=1", "--master-addr=127.0.0.1", "--master-port=29500"]
    torchrun = [[*flags, f"--node-rank={node}", "-m", "lightning_marl", *line] for node in range(2)]
    nodes = [fork(start_torchrun, arguments, network=network) for arguments in torchrun]
    assert statuses(nodes) == [0, 0], [node.output for node in nodes]
    (agreed,) = Path("runs/iql-ipd").iterdir()
    assert_nothing_lost(agreed, "built_in")
    assert [node.output.count(f"Run folder: {agreed}") for node in nodes] == [1, 0]

    finish(srun, words("iql", "srun", NODES))
    assert_nothing_lost("srun", "built_in")


def test_the_built_in_launcher_stops_on_any_signal_and_leaves_no_rank_behind(fork, srun):
    def logged():
        return max([0, *RunFolder("run").metrics.table()["step"]])

    def disturb(choose, number):
        before = logged()
        launcher = fork(command, words("ippo", "run", DEVICES | sparse | {"trainer.max_steps": 10**6}))
        launcher.wait_until(lambda: logged() > before + 2)
        ranks = children(launcher.pid)
        assert len(ranks) == 2
        os.kill(choose(launcher.pid, ranks), number)
        status = launcher.wait()
        wait_until(lambda: not running(ranks))
        return status, lm.load("run").summary["status"], "--resume run" in launcher.output

    sparse = {"evaluation.every": 0}
    assert disturb(lambda launcher, ranks: launcher, signal.SIGHUP) == (129, "stopped", True)
    assert disturb(lambda launcher, ranks: ranks[1], signal.SIGTERM) == (143, "stopped", True)
    # Rank 0 may notice that rank 1 has gone before it notices that the launcher has.
    assert disturb(lambda launcher, ranks: launcher, signal.SIGKILL) in ((-9, "running", False), (-9, "failed", False))
    ending = NODES | sparse | {"trainer.max_steps": logged() + 3}  # two nodes take over from two devices
    for out in ("run", "unbroken"):
        finish(srun, words("ippo", out, ending))
    assert_nothing_lost("run", "unbroken")


KILLED_ONCE = """
import os, signal, sys
from tests.training.faults.forks import command

step = 4 if (os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]) == ("1", "0") else None
sys.exit(command(sys.argv[1:], step, lambda: signal.raise_signal(signal.SIGKILL)))
"""


def test_torchrun_restarts_a_run_that_lost_a_rank(fork, network, srun):
    Path("script.py").write_text(KILLED_ONCE)
    flags = ["--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29500", "--max-restarts=1"]
    line = [*flags, "--start-method=fork", "--run-path", "script.py", *words("ippo", "run", DEVICES)]
    torchrun = fork(start_torchrun, line, network=network)
    assert torchrun.wait() == 0, torchrun.output
    assert "exitcode: -9" in torchrun.output or "lost contact" in torchrun.output
    finish(srun, words("ippo", "unbroken", NODES))
    assert_nothing_lost("run", "unbroken")


def test_one_command_carries_a_job_through_the_loss_of_either_rank(srun):
    line = words("iql", "run", NODES)

    def disturb(rank, step, number):
        calls = [(command, line)] * 2
        calls[rank] += (step, partial(signal.raise_signal, number))
        ranks = srun(*calls)
        found = statuses(ranks)
        assert not any("Traceback" in each.output for each in ranks)
        summary = lm.load("run").summary
        return found, summary["status"], ranks[1 - rank].output

    assert disturb(1, 2, signal.SIGKILL)[:2] == ([1, -9], "failed")  # before the first checkpoint
    assert disturb(1, 3, signal.SIGTERM)[:2] == ([143, 143], "stopped")
    assert lm.load("run").summary["steps"] == 3
    found, status, output = disturb(0, 6, signal.SIGKILL)
    assert (found, status) == ([-9, 1], "running")
    assert output.startswith("error: lost contact with another process")
    finish(srun, line)
    finish(srun, words("iql", "unbroken", NODES))
    assert_nothing_lost("run", "unbroken")
    assert "The run finished at step 6" in finish(srun, line)[0].output


def ambushed(line, after, action):
    Algorithm.configure_callbacks = lambda model: [Ambush(after, action)]
    return main(line)


def stall(number=None):
    if number:
        signal.raise_signal(number)
    time.sleep(100)


def test_ranks_save_their_last_whole_iteration_though_they_can_no_longer_talk(srun):
    line = words("iql", "run", NODES | RARELY)
    # Only one rank gets the signal, while both evaluate. Then the other gets it, and its peer waits for it.
    ranks = srun((ambushed, line, 0, stall), (ambushed, line, 0, partial(stall, signal.SIGTERM)))
    assert (statuses(ranks), saved_step()) == ([143, 143], 0), [rank.output for rank in ranks]
    ranks = srun((ambushed, line, 3, partial(stall, signal.SIGTERM)), (command, line))
    assert (statuses(ranks), saved_step()) == ([143, 143], 2), [rank.output for rank in ranks]
    assert {"status": "stopped", "steps": 2, "frames": 64}.items() <= lm.load("run").summary.items()
    for rank, after in enumerate((4, 5)):
        calls = [(command, line)] * 2
        calls[rank] = (ambushed, line, after, partial(divmod, 1, 0))
        assert (statuses(srun(*calls)), saved_step()) == ([1, 1], after)
    finish(srun, line)
    finish(srun, words("iql", "unbroken", NODES))
    assert_nothing_lost("run", "unbroken")


@pytest.mark.parametrize(
    ("first", "second", "nodes", "message"),
    [
        ({}, {}, 2, "Give --trainer.num_nodes 2 --trainer.devices 1"),
        (NODES, NODES, 1, "Give --trainer.num_nodes 1 --trainer.devices 2"),
        (NODES, NODES | {"config": "absent.yaml"}, 2, "cannot read absent.yaml"),
        (NODES, NODES | {"seed": 1}, 2, "seed is 0 on rank 0, but 1 on rank 1"),
    ],
)
def test_a_refusal_on_any_rank_ends_all_and_leaves_nothing(first, second, nodes, message, srun, tmp_path):
    ranks = srun((command, words("ippo", "run", first)), (command, words("ippo", "run", second)), nodes=nodes)
    assert statuses(ranks) == [2, 2]
    assert all(message in rank.output and len(rank.output.splitlines()) <= 2 for rank in ranks)
    assert not list(tmp_path.iterdir())


def test_a_second_job_on_the_folder_is_refused_on_every_rank(srun):
    Path("run").mkdir()
    with RunFolder("run").locked():
        ranks = srun(*[(command, words("ippo", "run", NODES))] * 2)
        assert statuses(ranks) == [2, 2]
    assert all("another process is training in run" in rank.output for rank in ranks)


def test_divergence_and_a_failed_write_exit_with_1_on_every_rank(srun):
    quick = ["--recording.plots=false", "--trainer.accelerator=cpu"]
    ranks = srun(
        *[(command, ["fit", "gda", "chicken", "--model.lr=3e38", "--trainer.num_nodes=2", "--out=wild", *quick])] * 2
    )
    assert statuses(ranks) == [1, 1]
    assert all("turned non-finite" in rank.output for rank in ranks)
    assert lm.load("wild").summary["status"] == "diverged"

    line, no_room = words("ippo", "run", NODES), partial(resource.setrlimit, resource.RLIMIT_FSIZE, (10_000, 10_000))
    ranks = srun((command, line, 2, no_room), (command, line))
    assert statuses(ranks) == [1, 1]
    assert "error: cannot write run/" in ranks[0].output
    assert "error: lost contact" in ranks[1].output


def print_listeners():
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6")]
    rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:]]
    print(*(row[1].partition(":")[0] for row in rows if row[3] == "0A"), flush=True)


def script():
    """Two runs in one process, with a callback. Every rank gets them back whole."""
    for out in ("first", "second"):
        run = fit("ippo", out, DEVICES, callbacks=[StopAt(2, print_listeners)])
        assert run.summary["status"] == "finished"


def test_a_script_trains_twice_and_on_one_node_listens_on_loopback_only(srun):
    ranks = srun((script,), (script,), nodes=1)
    assert statuses(ranks) == [0, 0], [rank.output for rank in ranks]
    assert set(ranks[0].output.split()) == {"0100007F"}
    assert_nothing_lost("second", "first")


class Disagreeing(lightning.Callback):
    """Only rank 0 scores high, as it may in an external environment, and only rank 0 hears reports."""

    def __init__(self, last_step):
        self.last_step = last_step

    def on_train_batch_end(self, trainer, module, *_):
        if module.iteration == 3 and trainer.is_global_zero:
            find(trainer, Reporting).pending.metrics["eval/team_return"] += 1000

    def on_fit_start(self, trainer, module):
        self.trainer = trainer

    def on_report(self, report):
        self.trainer.should_stop = report.step >= self.last_step


def disagree():
    for step in (0, 4):
        fit("ippo", f"until_{step}", DEVICES | {"checkpoint.keep_above": 100}, callbacks=[Disagreeing(step)])


def test_ranks_save_and_stop_together_when_only_one_wants_to(srun):
    ranks = srun((disagree,), (disagree,), nodes=1)
    assert statuses(ranks) == [0, 0], [rank.output for rank in ranks]
    for step in (0, 4):
        assert {"status": "stopped", "steps": step}.items() <= lm.load(f"until_{step}").summary.items()
    assert [path.name for path in Path("until_4").glob("checkpoints/step_*")] == ["step_3.ckpt"]
