"""The README's study, by its one command."""

import subprocess
import sys
import time
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import lightning_marl as lm
from benchmarks.claims import Check, Claim
from benchmarks.claims.gradient import COOPERATES, DEFECTS
from benchmarks.results_table import Row

STUDY = Path(__file__).parents[2] / "examples/sweeps/ipd.yaml"
EXPECTED = {"gda": DEFECTS, "cgd": DEFECTS, "lola": COOPERATES, "lio": COOPERATES}


def ipd_study() -> list[Row]:
    """Each row's time is the whole command's, from a fresh folder to the report."""
    out, began = Path(f"runs/sweeps/ipd-{datetime.now():%Y%m%d-%H%M%S}"), time.monotonic()
    command = [sys.executable, "-m", "lightning_marl", "sweep", str(STUDY), "--out", str(out)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds = time.monotonic() - began
    if done.returncode or not (out / "report/index.html").is_file():
        raise RuntimeError(f"the sweep made no report; its exit status was {done.returncode}:\n{done.stderr}")
    return [
        replace(row, seconds=seconds)
        for name, goals in EXPECTED.items()
        for row in Claim(name, "ipd", 10, goals, variant="in the study").judge(lm.load(out / f"cells/{name}-ipd"))
    ]


CLAIMS: dict[str, Check] = {"study-ipd": ipd_study}
