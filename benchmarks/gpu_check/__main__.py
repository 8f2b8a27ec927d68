"""Tries everything on a GPU. Exits with 0 if every check passes, with 1 if not, and with 2 without a GPU."""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from benchmarks.gpu_check.staging import staged
from benchmarks.gpu_check.workers import NOT_RUN, PASSED, Pool, Result

# W&B stays offline, and cuBLAS is deterministic only if it reads this before its first use.
VARIABLES = {"WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
VARIABLES |= {"OMP_NUM_THREADS": "1"}
TIMINGS = "speed/"
TIMINGS_SHARE, ONE_CHECKS_SHARE = 0.25, 0.4  # of the whole time
MAX_WORKERS = 6


def main(words: Sequence[str]) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    parser = argparse.ArgumentParser("gpu-check", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="NAME", help="checks or groups, such as train/lola or graphs")
    parser.add_argument("--minutes", type=float, default=9.5, help="the most that it may take")
    parser.add_argument("--workers", type=int, default=min(cores, MAX_WORKERS), help="processes that share the GPU")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"), help="the file of results")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu stands in for the GPU")
    options = parser.parse_args(words)
    if not (options.minutes > 0 and options.workers > 0):
        parser.error("--minutes and --workers must be above 0.")
    if options.out.is_dir() or not os.access(options.out.absolute().parent, os.W_OK):
        parser.error(f"--out must be a file in a folder that you can write; got {options.out}.")
    command, seconds = [sys.executable, "-m", "benchmarks.gpu_check.checks", options.device], 60 * options.minutes
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        pool = Pool(command, staged(Path(folder)) | VARIABLES, Path(folder), ONE_CHECKS_SHARE * seconds)
        return check(pool, options.only, options.workers, seconds, options.out)


def check(pool: Pool, only: Sequence[str], workers: int, seconds: float, out: Path) -> int:
    deadline = time.monotonic() + seconds
    machine = dict(pool.run(["machine"], 1, deadline)).get("machine", {"status": NOT_RUN})
    if machine["status"] != PASSED:
        write(out, machine, {})
        print(*machine.get("log", ()), line("machine", machine), f"The details are in {out}.", sep="\n")
        return 1
    if not machine["devices"]:
        print(f"There is no GPU to check: PyTorch {machine['torch']} finds no CUDA device.", file=sys.stderr)
        return 2
    usual, known = machine.pop("usual"), machine.pop("known")
    if unknown := [word for word in only if not matching(known, [word])]:
        groups = ", ".join(dict.fromkeys(name.partition("/")[0] for name in known))
        print(f"error: there is no check {unknown[0]!r} here. The groups are {groups}.", file=sys.stderr)
        return 2
    names = matching(known, only) if only else usual
    results: dict[str, Result] = {name: {"status": NOT_RUN} for name in names}
    write(out, machine, results)
    print(f"{len(names)} checks on {', '.join(machine['devices'])}, in at most {seconds / 60:g} minutes.", flush=True)
    timings = [name for name in names if name.startswith(TIMINGS)]
    others = [name for name in names if name not in timings]
    reserved = TIMINGS_SHARE * seconds if timings else 0
    for part, size, end in ((others, workers, deadline - reserved), (timings, 1, deadline)):  # A timing runs alone.
        with closing(pool.run(part, size, end)) as coming:
            for name, result in coming:
                results[name] = result
                write(out, machine, results)
                print(line(name, result), flush=True)
    counts = Counter(result["status"] for result in results.values())
    print(f"{', '.join(f'{count} {status}' for status, count in counts.items())}. The results are in {out}.")
    if counts[NOT_RUN]:
        print('The time ran out. Give it more, as in ARGS="--minutes 30".')
    return int(counts[PASSED] < len(names))


def matching(names: Sequence[str], words: Sequence[str]) -> list[str]:
    return [name for name in names if any(f"{name}/".startswith(f"{word.rstrip('/')}/") for word in words)]


def line(name: str, result: Result) -> str:
    facts = {key: value for key, value in result.items() if key not in ("status", "log")}
    details = ", ".join(f"{key} {value}".partition("\n")[0] for key, value in facts.items())
    return f"{result['status']:10}{name:36} {details}"


def write(out: Path, machine: Result, results: dict[str, Result]) -> None:
    """After every check, so that the file is whole and up to date however the command ends."""
    counts = Counter(result["status"] for result in results.values())
    partial = out.with_name(f"{out.name}.partial")
    partial.write_text(json.dumps({"machine": machine, "counts": counts, "checks": results}, indent=2) + "\n")
    partial.replace(out)


if __name__ == "__main__":
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # Exiting also ends the workers.
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, lambda number, frame: sys.exit(128 + number))
    sys.exit(main(sys.argv[1:]))
