"""Sweeps on real worker processes."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import lightning_marl as lm
from lightning_marl import imports
from lightning_marl.cli import main
from tests.sweeps.parts import (
    ENDLESS,
    OUT,
    assert_equals_unbroken,
    log_of,
    meanwhile,
    statuses,
    step_saved,
    toy_sweep,
    wait_for_progress,
    wait_until,
)
from tests.toys import toy_fit

pytestmark = pytest.mark.system

SABOTAGE = """\
import os, pathlib, lightning
class Sabotage(lightning.Callback):
    def on_train_batch_start(self, trainer, module, *_):
        if module.iteration == 3 and pathlib.Path("armed").exists():
            raise OSError("the cable came out")
"""


def workers_of(name):
    return [int(pid) for pid in re.findall(r"in process (\d+)", log_of(name))]


def is_alive(session):
    return subprocess.run(["pgrep", "--session", str(session), "--runstates", "DRS"], check=False).returncode == 0


def test_a_sweep_outlives_failed_cells_and_run_again_does_only_what_is_left(capsys):
    Path("own.py").write_text(SABOTAGE)
    Path("armed").touch()
    algorithms = {"gda": None, "lola": None, "cgd": {"settings": {"callbacks": ["own.py:Sabotage"]}}}
    command = ["sweep", toy_sweep({"checkpoint.every": 2}, algorithms=algorithms), "--workers=1", "--allow", "own.py"]
    assert main(command) == 1
    error = capsys.readouterr().err.partition("error: ")[2]
    assert re.search(rf"1 cell of 3 did not finish:\s+cgd-pennies: .*the cable came out\s+log: {OUT}/logs/cgd-", error)
    assert 'own.py", line 5' in log_of("cgd-pennies")
    assert f"Report: {OUT}/report/index.html" in error
    assert workers_of("gda-pennies") == workers_of("lola-pennies")
    assert_equals_unbroken("lola-pennies", "lola")  # what its worker trained before left no trace

    Path("armed").unlink()
    untouched = log_of("gda-pennies")
    algorithms["lola"] = {"settings": {"trainer.max_steps": 12}}
    toy_sweep({"checkpoint.every": 2}, algorithms=algorithms | {"sos": {"label": "Stable <shaping>"}})
    assert main(command) == 0
    shown = capsys.readouterr()
    assert "4 cells (1 finished, 1 unfinished, 1 failed, 1 new)" in shown.err
    assert "Stable &lt;shaping&gt;" in Path(shown.out.removeprefix("Report: ").strip()).read_text()
    assert log_of("gda-pennies") == untouched
    assert lm.load(OUT / "cells/lola-pennies").summary["steps"] == 12
    assert_equals_unbroken("lola-pennies", "lola")
    assert_equals_unbroken("cgd-pennies", "cgd")


def test_a_killed_cell_is_named_and_a_diverged_one_is_not_trained_again():
    wild = {"model.lr": 1e20}
    with pytest.raises(lm.DivergedError):
        toy_fit("gda", "lq", wild, seeds=2, out=OUT / "cells/gda-lq")

    def kill_the_worker():
        command = ["pgrep", "--parent", str(os.getpid()), "--full", "sweeps.serving"]
        os.kill(int(wait_until(lambda: subprocess.run(command, capture_output=True).stdout)), signal.SIGKILL)

    with (
        meanwhile(kill_the_worker),
        pytest.raises(lm.RunError, match=r"gda-pennies: .*killed by signal 9.*\n.*\n  gda-lq: every seed diverged"),
    ):
        lm.sweep(toy_sweep(games={"pennies": {"settings": ENDLESS}, "lq": {"settings": wild}}))
    assert statuses() == {"gda-pennies": "failed", "gda-lq": "diverged"}
    assert log_of("gda-lq") == ""


def test_a_stopped_or_killed_sweep_saves_leaves_no_process_and_resumes_exactly(capsys):
    command = ["sweep", toy_sweep(ENDLESS, algorithms=["gda", "lola"]), "--workers", "1"]

    def press_ctrl_c():
        wait_for_progress("gda-pennies")
        os.kill(os.getpid(), signal.SIGINT)

    with meanwhile(press_ctrl_c):
        assert main(command) == 128 + signal.SIGINT
    assert "Run the same command to continue" in capsys.readouterr().err
    assert not is_alive(*workers_of("gda-pennies"))
    assert statuses() == {"gda-pennies": "unfinished", "lola-pennies": "new"}
    first = step_saved("gda-pennies")

    with subprocess.Popen([sys.executable, "-m", "lightning_marl", *command]) as other:
        try:
            wait_for_progress("gda-pennies")
            assert main(command) == 2
            assert f"another process is training in {OUT}" in capsys.readouterr().err
        finally:
            other.kill()
    wait_until(lambda: not is_alive(workers_of("gda-pennies")[-1]))
    assert 0 < first < step_saved("gda-pennies")
    lm.resume(OUT / "cells/gda-pennies", overrides={"trainer.max_steps": step_saved("gda-pennies") + 5})
    assert_equals_unbroken("gda-pennies", settings=ENDLESS)


STUCK = """\
import pathlib, signal, threading, lightning
class Stuck(lightning.Callback):
    def on_train_batch_start(self, trainer, module, *_):
        if module.iteration == 3 and pathlib.Path("armed").exists():
            signal.signal(signal.SIGTERM, lambda *_: pathlib.Path("asked").touch())
            pathlib.Path("armed").unlink()
            threading.Event().wait(600)
"""


def test_in_an_interactive_job_cells_train_alone_and_a_second_ctrl_c_ends_one_that_is_stuck(monkeypatch):
    Path("own.py").write_text(STUCK)
    Path("armed").touch()

    def press_ctrl_c_twice():
        wait_until(lambda: not Path("armed").exists() or "error: " in log_of("gda-pennies"))
        assert not Path("armed").exists(), log_of("gda-pennies")
        os.kill(os.getpid(), signal.SIGINT)
        wait_until(Path("asked").exists)
        os.kill(os.getpid(), signal.SIGINT)

    file = toy_sweep({"checkpoint.every": 2, "callbacks": ["own.py:Stuck"]})
    with monkeypatch.context() as patch, meanwhile(press_ctrl_c_twice):
        patch.setenv("SLURM_STEP_NUM_TASKS", "4")  # as in the shell of srun --pty --ntasks 4
        assert main(["sweep", file, "--allow", "own.py"]) == 128 + signal.SIGINT
    assert not is_alive(*workers_of("gda-pennies"))
    with imports.consent_scope():
        imports.allow("own.py")
        assert statuses() == {"gda-pennies": "unfinished"}
        assert lm.load(OUT / "cells/gda-pennies").summary["status"] == "running"
        lm.resume(OUT / "cells/gda-pennies")
    assert_equals_unbroken("gda-pennies")
