"""The README's study, by its one command."""

import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import lightning_marl as lm
from benchmarks.claims import Check, Verdict, final_metrics, mean_of

STUDY = Path(__file__).parents[2] / "examples/sweeps/ipd.yaml"
SECONDS, SEEDS = 300, 10
DEFECT, COOPERATE = (-2.01, -1.9), (-1.2, -0.99)
EXPECTED = {"gda": DEFECT, "cgd": DEFECT, "lola": COOPERATE, "lio": COOPERATE}


def ipd_study() -> Verdict:
    """From a fresh folder to the report in time, with each method's median reward per step where it should be."""
    out, began = Path(f"runs/sweeps/ipd-{datetime.now():%Y%m%d-%H%M%S}"), time.monotonic()
    command = [sys.executable, "-m", "lightning_marl", "sweep", str(STUDY), "--out", str(out)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds, page = time.monotonic() - began, out / "report/index.html"
    if done.returncode:
        return Verdict(False, f"exit status {done.returncode}: {done.stderr}")
    met, parts = seconds < SECONDS and page.is_file(), []
    for algorithm, (low, high) in EXPECTED.items():
        rewards = mean_of("eval/reward_per_step/")(final_metrics(lm.load(out / f"cells/{algorithm}-ipd")))
        met &= len(rewards) == SEEDS and bool(low < rewards.median(skipna=False) < high)
        parts.append(f"{algorithm} {rewards.median():.3f} ({rewards.min():.3f} to {rewards.max():.3f})")
    return Verdict(met, f"reward per step: {', '.join(parts)}; {seconds:.0f} s of {SECONDS}; {page}")


CLAIMS: dict[str, Check] = {"study-ipd": ipd_study}
