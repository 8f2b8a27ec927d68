"""What whole commands cost, from their launch to their exit. It needs Linux."""

import compileall
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import release
from benchmarks.turns import ROOT

ROUNDS = 3
ON_CPU = {"trainer.accelerator": "cpu"}
GRID = {"model.lr": [0.2, 0.3, 0.4, 0.5], "model.lookahead_lr": [0.25, 0.5, 1, 2]}


class Cost(NamedTuple):
    wall: float
    cpu: float


def start_up(rounds: int = ROUNDS) -> tuple[str, bool]:
    words, folders = ["fit", "gda", "pennies", "--trainer.max_steps=1"], (ROOT, release.folder())
    costs = [[_run(words, folder=folder).cpu for folder in folders] for _ in range(rounds)]
    ratio = statistics.median(theirs / ours for ours, theirs in costs)
    ours, theirs = map(statistics.median, zip(*costs, strict=True))
    line = f"{' '.join(words)}: {ratio:.2f}x (target: 1.3x); {ours:.1f} CPU-s, and {theirs:.1f} at {release.COMMIT}"
    return line, ratio >= 1.3


def one_cell() -> tuple[str, bool]:
    """The target is for idle cores, and a shared machine only ever adds time. So each side's fastest turn counts."""
    study = {"algorithms": ["ippo"], "games": ["spread"], "seeds": 8, "settings": ON_CPU | {"trainer.max_steps": 50}}
    turns = [[_sweep(study, cores).wall for cores in (2, 1)] for _ in range(ROUNDS)]
    two, one = map(min, zip(*turns, strict=True))
    each = ", ".join(f"{slow / fast:.2f}x" for fast, slow in turns)
    line = f"A sweep of one cell of 8 seeds on two cores: {one / two:.2f}x (target: 1.6x)"
    return f"{line}; {two:.0f} s, and {one:.0f} s on one; by turn {each}", one / two >= 1.6


def grid() -> tuple[str, bool]:
    study = {"algorithms": ["lola"], "games": ["ipd"], "settings": ON_CPU}
    many, one = (_sweep(study | more).cpu for more in ({"seeds": 3, "grid": GRID}, {"seeds": 48}))
    line = f"A 4x4 grid of 3 seeds costs {many / one:.2f} times one cell of 48 (target: at most 1.5)"
    return f"{line}; {many:.0f} and {one:.0f} CPU-s", many / one <= 1.5


def _sweep(study: dict[str, Any], cores: int = 1) -> Cost:
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        print(json.dumps(study), file=file, flush=True)
        return _run(["sweep", file.name], cores)


def _run(words: list[str], cores: int = 1, folder: Path = ROOT) -> Cost:
    for part in ("lightning_marl", "callbacks"):  # as pip does when it installs them
        compileall.compile_dir(ROOT / part, quiet=1)
    plain = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    pin = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:cores])
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "lightning_marl", *words, "--out", out]
        before = _now()
        done = subprocess.run(
            command, cwd=folder, env=plain, capture_output=True, text=True, check=False, preexec_fn=pin
        )
        after = _now()
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} failed: {done.stderr}")
    return Cost(after.wall - before.wall, after.cpu - before.cpu)


def _now() -> Cost:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Cost(time.perf_counter(), usage.ru_utime + usage.ru_stime)
