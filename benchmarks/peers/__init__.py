"""Other libraries to compare speed with. Each has its own virtual environment, as their pins conflict with ours."""

import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
BENCHMARL_VENV = HERE.parents[1] / ".venv" / "peers" / "benchmarl"
BENCHMARL_PYTHON = BENCHMARL_VENV / "bin" / "python"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def install_benchmarl() -> None:
    """Builds BenchMARL's environment, unless it was already built from the present requirements."""
    requirements = HERE / "benchmarl.txt"
    wanted = requirements.read_text()
    stamp = BENCHMARL_VENV / "installed.txt"
    if BENCHMARL_PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing BenchMARL into {BENCHMARL_VENV}; this takes a few minutes.", file=sys.stderr, flush=True)
    _run(sys.executable, "-m", "venv", "--clear", BENCHMARL_VENV)
    _run(BENCHMARL_PYTHON, "-m", "pip", "install", "--quiet", "--no-deps", "--requirement", requirements)
    # Written last, so that an interrupted install is done again.
    stamp.write_text(wanted)


def benchmarl_frames_per_second(algorithm: str, iterations: int) -> float:
    """Times `iterations` of "maddpg" or "iql" after a warm-up, on the caller's cores. Needs `install_benchmarl`."""
    output = _run(BENCHMARL_PYTHON, HERE / "benchmarl_spread.py", algorithm, str(iterations))
    return float(json.loads(output.splitlines()[-1])["frames_per_second"])


def _run(*command: str | Path) -> str:
    # An inherited PYTHONPATH could put our versions of shared packages ahead of the peer's.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | ONE_THREAD
    child = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if child.returncode:
        raise RuntimeError(f"`{' '.join(map(str, command))}` exited with {child.returncode}:\n{child.stderr}")
    return child.stdout
