"""kill -9 at any moment, a full disk and a rival process: the same call afterwards ends as the unbroken run does."""

import json
import os
import random
import resource
import shutil
import signal
import sys
from functools import partial
from pathlib import Path

import pytest

import lightning_marl as lm
from lightning_marl.runs.folder import RunFolder
from tests.training.faults.forks import MOUNTS, children, command, libc, running, unshare, wait_until
from tests.training.faults.runs import METHODS, assert_nothing_lost, fit, words

pytestmark = pytest.mark.system

# A moment is a line of one of these files, just before it runs. Unlike a time, it comes again on any machine.
WRITERS = ("training", "files", "run_folder", "metrics_file", "checkpoints", "checkpointing", "recording", "summary")
WATCHED = (*(f"/{name}.py" for name in WRITERS), "/figures.py")
PHASES = {"on_train_end": "ending", "save_checkpoint": "checkpoint", "on_report": "metrics"}


def fit_until(method, out, changes, fatal=None):
    """Die at the `fatal` moment; without one, list the phase and place of every moment."""
    moments, phase = [], "start-up"

    def on_call(frame, event, argument):
        nonlocal phase
        code = frame.f_code
        if "lightning_marl" not in frame.f_globals.get("__name__", "") or not code.co_filename.endswith(WATCHED):
            return None
        if phase != "ending":
            phase = PHASES.get(code.co_name, "training" if code.co_name == "on_train_batch_end" else phase)
        return None if code.co_name.startswith("<") else on_line

    def on_line(frame, event, argument):
        if event == "line":
            if len(moments) == fatal:
                signal.raise_signal(signal.SIGKILL)
            moments.append((phase, Path(frame.f_code.co_filename).stem, frame.f_code.co_name, frame.f_lineno))
        return on_line

    def create_traced(*arguments):  # tracing is slow, and nothing is written before this
        sys.settrace(on_call)
        return create(*arguments)

    create, RunFolder.create = RunFolder.create, create_traced
    fit(method, out, changes, auto_resume=True)
    sys.settrace(None)
    Path("moments.json").write_text(json.dumps(moments))


def survives(fork, method, moments, changes=None):
    for moment in moments:
        out = f"killed_at_{moment}"
        assert fork(fit_until, method, out, changes, moment).wait() == -signal.SIGKILL
        fit(method, out, changes, auto_resume=True)
        assert_nothing_lost(out, "unbroken")
        assert figures(out) == figures("unbroken")


def figures(run):
    return {path.name: path.read_bytes() for path in Path(run).glob("plots/*")}


def unbroken_moments(fork, method, changes=None):
    process = fork(fit_until, method, "unbroken", changes)
    assert process.wait() == 0, process.output
    return json.loads(Path("moments.json").read_text())


@pytest.mark.filterwarnings("ignore:last.ckpt is missing", "ignore:The run finished")
@pytest.mark.parametrize(("seed", "method"), list(enumerate(METHODS)))
def test_kill_9_at_20_random_moments(seed, method, fork):
    """Ten for each method."""
    moments, chance, chosen = unbroken_moments(fork, method), random.Random(seed), []
    for phase, count in {"start-up": 2, "training": 1, "metrics": 2, "checkpoint": 3, "ending": 2}.items():
        by_line = {}
        for moment, (its_phase, *line) in enumerate(moments):
            if its_phase == phase:
                by_line.setdefault(tuple(line), []).append(moment)
        chosen += [chance.choice(repeats) for repeats in chance.sample(list(by_line.values()), count)]
    survives(fork, method, chosen)


@pytest.mark.filterwarnings("ignore:last.ckpt is missing")
def test_kill_9_at_every_line_of_writing_the_settings_and_of_replacing_a_checkpoint(fork):
    moments = unbroken_moments(fork, "ippo")
    writes = [(at, phase) for at, (phase, _, function, _) in enumerate(moments) if function == "write_atomically"]
    settings = [at for at, phase in writes if phase == "start-up"]
    checkpoints = [at for at, phase in writes if phase == "checkpoint"]
    # The settings are followed by the summary, and the last of three checkpoints replaces both of the others.
    survives(fork, "ippo", settings[4 : len(settings) // 2] + checkpoints[4 - len(checkpoints) // 3 :])


def test_kill_9_among_the_figures(fork):
    plots = {"recording.plots": True, "evaluation.exact": False}
    moments = unbroken_moments(fork, "ippo", plots)
    drawing = [at for at, (_, _, function, _) in enumerate(moments) if function == "draw_figures"]
    assert len(figures("unbroken")) > 2
    survives(fork, "ippo", [drawing[len(drawing) // 2]], plots)


def fit_on_a_small_disk(line, step, spare):
    """At the start of `step`, leave only `spare` bytes. The run is then copied to a disk with room."""

    def fill():
        disk = os.statvfs("disk")
        Path("disk/ballast").write_bytes(bytes(disk.f_bavail * disk.f_bsize - spare))

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (spare + 1000, resource.RLIM_INFINITY))

    Path("disk").mkdir()
    mounted = unshare(MOUNTS) and libc.mount(b"tmpfs", b"disk", b"tmpfs", 0, b"size=2m") == 0
    status = command(line, step, fill if mounted else limit_files)
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    shutil.copytree("disk/run", "run", symlinks=True)
    return status


@pytest.mark.parametrize(("method", "step", "spare"), [("ippo", 1, 0), ("iql", 3, 0), ("ippo", 4, 16384)])
def test_a_full_disk(method, step, spare, fork):
    process = fork(fit_on_a_small_disk, words(method, "disk/run"), step, spare)
    assert process.wait() == 1
    assert process.output.splitlines()[-1].startswith("error: cannot write disk/run/")
    assert "summary.json" not in process.output.splitlines()[-1]  # the cause is named, not what followed from it
    assert not list(Path("run").rglob("*.partial"))
    lm.resume("run")
    assert_nothing_lost("run", fit(method, "unbroken").path)


def test_a_full_disk_with_offline_wandb(fork):
    process = fork(fit_on_a_small_disk, words("ippo", "disk/run", {"wandb.mode": "offline"}), 3, 0)
    assert process.wait() == 1
    assert process.output.splitlines()[-1].startswith("error: cannot write disk/run/"), process.output
    lm.resume("run", overrides={"wandb.mode": "disabled"})
    assert_nothing_lost("run", fit("ippo", "unbroken").path)


def terminate_every_process():
    for pid in children(os.getpid()):
        os.kill(pid, signal.SIGTERM)
        wait_until(lambda pid=pid: not running([pid]))
    signal.raise_signal(signal.SIGTERM)


def test_a_signal_that_ends_wandbs_process_too_still_saves(fork):
    """Slurm signals every process of a job."""
    process = fork(command, words("ippo", "run", {"wandb.mode": "offline"}), 3, terminate_every_process)
    assert process.wait() == 128 + signal.SIGTERM, process.output
    assert "W&B's process has ended" in process.output
    assert (lm.load("run").summary["status"], lm.load("run").summary["steps"]) == ("stopped", 3)
    lm.resume("run", overrides={"wandb.mode": "disabled"})
    assert_nothing_lost("run", fit("ippo", "unbroken").path)


def pause_until(path):
    Path(f"paused_{os.getpid()}").touch()
    wait_until(Path(path).exists)


@pytest.mark.parametrize("method", METHODS)
def test_of_two_processes_given_one_folder_one_trains_and_the_other_is_refused(method, fork):
    both = [fork(command, words(method), 4, partial(pause_until, "go")) for _ in range(2)]
    wait_until(lambda: not all(process.alive for process in both) or len(list(Path().glob("paused_*"))) == 2)
    Path("go").touch()
    winner, loser = sorted(both, key=lambda process: process.wait())
    assert (winner.wait(), loser.wait()) == (0, 2)
    assert "another process is training in run" in loser.output or "already holds a run" in loser.output
    assert_nothing_lost("run", fit(method, "unbroken").path)
