"""Only a process that has claimed itself forks, so each case is a program of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from lightning_marl.training.forking import usable_cores
from tests.reports.written import write_run

pytestmark = pytest.mark.skipif(sys.platform != "linux" or usable_cores() < 2, reason="needs Linux and two cores")
START = """
import json, os, signal, time, warnings
from lightning_marl.training.forking import in_background
from lightning_marl.training.startup import claim_process
parent = os.getpid()
def is_here():
    return os.getpid() == parent
"""


def run(jobs, claims=True, meanwhile="pass"):
    program = f"{START}{'claim_process()' * claims}\nwith in_background({jobs}) as results:\n    {meanwhile}\n"
    program += "    print(json.dumps(results()))"
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False, timeout=120)


@pytest.mark.parametrize("claims", [True, False])
def test_results_keep_their_order_and_a_users_program_is_not_forked(claims):
    done = run("[lambda k=k: [k, is_here()] for k in range(5)]", claims)
    assert json.loads(done.stdout) == [[k, not claims] for k in range(5)]


def test_a_warning_is_given_once_and_by_the_caller():
    done = run("[lambda: warnings.warn('no such glyph') or is_here()] * 2 + [is_here]")
    assert json.loads(done.stdout) == [True, True, False]
    assert done.stderr.count("no such glyph") == 1


def test_an_error_is_raised_in_the_caller():
    done = run("[is_here, lambda: 1 / 0]")
    assert done.returncode == 1
    assert done.stderr.count("ZeroDivisionError") == 1


def test_the_jobs_of_a_killed_process_are_done_by_the_caller():
    done = run("[lambda: is_here() or os.kill(os.getpid(), signal.SIGKILL), is_here]")
    assert json.loads(done.stdout) == [True, False]


def test_no_process_outlives_an_error_of_the_caller():
    jobs = "[lambda: open('pid', 'w').write(str(os.getpid())) and time.sleep(600)]"
    done = run(jobs, meanwhile="while not (os.path.exists('pid') and os.path.getsize('pid')): pass\n    1 / 0")
    assert "ZeroDivisionError" in done.stderr
    assert not Path("/proc", Path("pid").read_text()).exists()


@pytest.mark.system
def test_a_report_is_the_same_on_one_core_and_on_several():
    write_run("runs/a", [1, 2, 3])
    write_run("runs/b", [2, 3, 5], algorithm="lola", settings={"game": "coin"})
    forks = "os.register_at_fork(after_in_parent=lambda: print('forked'))"
    one_core = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    for out, first in {"one": one_core, "several": "pass"}.items():
        program = f"import os, runpy; {forks}; {first}; runpy.run_module('lightning_marl', run_name='__main__')"
        command = [sys.executable, "-c", program, "report", "runs", "--out", out]
        assert ("forked" in subprocess.run(command, capture_output=True, text=True, check=True).stdout) == (
            out != "one"
        )
    one, several = ({path.name: path.read_bytes() for path in Path(out).iterdir()} for out in ("one", "several"))
    assert one == several
