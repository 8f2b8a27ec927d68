"""Small sweeps, and waiting on them."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import torch
import yaml

import lightning_marl as lm
from tests.toys import TOY, saved_state, toy_fit, without_times

EXAMPLES = Path(__file__).parents[2] / "examples/sweeps"
OUT = Path("runs/sweeps/study")
# It trains until it is stopped, and saves only then.
ENDLESS = {"trainer.max_steps": 10**6, "checkpoint.every": 0, "evaluation.every": 50, "trainer.compile": False}


def toy_sweep(settings=None, **keys):
    """Writes study.yaml, whose folder is OUT."""
    content = {"algorithms": ["gda"], "games": ["pennies"], "seeds": 2, "settings": TOY | (settings or {})} | keys
    Path("study.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    return "study.yaml"


def statuses(file="study.yaml"):
    return lm.sweep(file, dry_run=True).set_index("cell")["status"].to_dict()


def log_of(name):
    path = OUT / f"logs/{name}.log"
    return path.read_text() if path.exists() else ""


def rows_of(name):
    path = OUT / f"cells/{name}/metrics.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def wait_for_progress(name):
    """Until the cell has logged steps beyond those that it has now."""
    rows = rows_of(name)
    wait_until(lambda: rows_of(name) > rows + 4, explain=lambda: log_of(name))


def step_saved(name):
    """Where a cell stopped in good order."""
    summary = lm.load(OUT / "cells" / name).summary
    assert summary["status"] == "stopped"
    return summary["steps"]


def assert_equals_unbroken(name, algorithm="gda", settings=None):
    run = lm.load(OUT / "cells" / name)
    budget = {"trainer.max_steps": run.summary["steps"]}
    unbroken = toy_fit(algorithm, "pennies", (settings or {}) | budget, seeds=2)
    assert run.summary["status"] == "finished"
    torch.testing.assert_close(saved_state(run), saved_state(unbroken), rtol=0, atol=0)
    pd.testing.assert_frame_equal(without_times(run.metrics), without_times(unbroken.metrics), check_exact=True)


@contextmanager
def meanwhile(action):
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(action)
        yield
        running.result()


def wait_until(condition, seconds=300, explain=lambda: ""):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting. {explain()}"
        time.sleep(0.1)
    return found
