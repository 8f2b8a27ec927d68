"""Whether two runs with default threads get in each other's way on two cores. It needs Linux."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

TARGET = 2.5
SHORT = {"trainer.accelerator": "cpu", "trainer.max_steps": 60, "recording.plots": False}
FLAGS = [f"--{name}={value}" for name, value in SHORT.items()]
SCRIPT = f"import sys, lightning_marl as lm; lm.fit('mavpg', 'coin', out=sys.argv[1], overrides={SHORT})"
STARTS = {"the command": ["-m", "lightning_marl", "fit", "mavpg", "coin", *FLAGS, "--out"], "lm.fit": ["-c", SCRIPT]}


def side_by_side() -> tuple[str, bool]:
    """It compares the time spent training, since starting up would hide a slowdown."""
    parts, ratios = [], []
    for name, start in STARTS.items():
        alone, together = _slowest(start, 1), _slowest(start, 2)
        ratios.append(together / alone)
        parts.append(f"{name} {alone:.1f} s and {together:.1f} s, {ratios[-1]:.2f}x")
    line = f"mavpg on coin, alone and twice at once on two cores: {'; '.join(parts)} (target: at most {TARGET}x)"
    return line, max(ratios) <= TARGET


def _slowest(start: list[str], runs: int) -> float:
    plain = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    on_two_cores = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:2])
    begin = partial(subprocess.Popen, env=plain, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(run)) for run in range(runs)]
        processes = [begin([sys.executable, *start, str(folder)], preexec_fn=on_two_cores) for folder in folders]
        for process, (_, errors) in [(each, each.communicate()) for each in processes]:
            if process.returncode:
                raise RuntimeError(f"a run failed: {errors!r}")
        return max(float(json.loads((each / "summary.json").read_bytes())["train_seconds"]) for each in folders)
