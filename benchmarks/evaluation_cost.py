"""What long episodes, many seeds and many agents cost. Memory is read as on Linux."""

import multiprocessing
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.memory import peak_mib
from lightning_marl.training.fit import fit

QUIET = {"trainer.accelerator": "cpu", "trainer.enable_progress_bar": False, "wandb.mode": "offline"}
SHORT, LONG, ALLOWED_RATIO = 400, 4000, 13
ALLOWED_MIB = 2e9 / 2**20


def long_episodes() -> tuple[str, bool]:
    """Ten times the steps should take ten times as long. The fastest of three turns counts."""
    seconds: dict[int, list[float]] = {SHORT: [], LONG: []}
    with tempfile.TemporaryDirectory() as folder:
        run = fit("lola", "ipd", out=folder, overrides=QUIET | {"trainer.max_steps": 1, "recording.plots": False})
        for horizon in (SHORT, LONG) * 3:
            start = time.perf_counter()
            run.evaluate(overrides={"env.horizon": horizon})
            seconds[horizon].append(time.perf_counter() - start)
    short, long = map(min, seconds.values())
    line = f"Evaluating ipd at horizons {SHORT:,} and {LONG:,}: {short:.2f} and {long:.2f} s"
    return f"{line}, {long / short:.1f}x (target: at most {ALLOWED_RATIO}x)", long / short <= ALLOWED_RATIO


def many_seeds() -> tuple[str, bool]:
    """Two steps hold all that a longer run does. That adds only holes in the heap."""
    seconds, peak = _in_new_process("lola", "ipd", {"seeds": 1000, "trainer.max_steps": 2})
    line = f"Two steps of 1,000 seeds of LOLA on ipd: {peak:,.0f} MiB, {seconds:.0f} s"
    return f"{line} (target: under {ALLOWED_MIB:,.0f} MiB)", peak < ALLOWED_MIB


def crowded_room() -> tuple[str, bool]:
    """Seven agents could have a state table, and nine could not."""
    brief = {"trainer.max_steps": 10, "recording.plots": False}
    (seconds, peak), (usual_seconds, usual_peak) = (
        _in_new_process("ippo", "escape_room", {"env.num_agents": agents, **brief}) for agents in (7, 9)
    )
    line = (
        f"Ten steps of IPPO on escape_room with 7 and 9 agents: {seconds:.1f} and {usual_seconds:.1f} s, "
        f"{peak:,.0f} and {usual_peak:,.0f} MiB (target: at most 1.25x of each)"
    )
    return line, seconds <= 1.25 * usual_seconds and peak <= 1.25 * usual_peak


def _in_new_process(algorithm: str, game: str, overrides: Mapping[str, Any]) -> tuple[float, float]:
    """A peak never falls, so each run needs its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_seconds_and_peak, algorithm, game, overrides).result()


def _seconds_and_peak(algorithm: str, game: str, overrides: Mapping[str, Any]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        fit(algorithm, game, out=folder, overrides={**QUIET, **overrides})
        return time.perf_counter() - start, peak_mib()
