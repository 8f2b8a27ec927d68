"""Learning from pixels, in bounded memory."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from benchmarks.claims import Check, Claim, Measure, mean_of
from benchmarks.memory import peak_mib
from benchmarks.results_table import Row, Target

MOST_GIB = 4


def well_above(floor: float) -> Target:
    """Rolling the ball all the way pays 100, and a few uniform episodes can be lucky."""
    return Target(low=floor + 30)


GOAL = Measure("return", mean_of("eval/return/"), "100"), well_above
TASK = {"env.task": "butterfly/pistonball-v6"}
PISTONBALL = Claim("ippo", "pettingzoo", 1, [GOAL], TASK, "`pistonball` from pixels", limit=600)


def with_peak_memory() -> list[Row]:
    rows = PISTONBALL.judge(run := PISTONBALL.train())
    return [*rows, PISTONBALL.row(run, "peak memory, GiB", [peak_mib() / 1024], Target(high=MOST_GIB))]


def pistonball() -> list[Row]:
    """It runs in a new process, as a peak never falls."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(with_peak_memory).result()


CLAIMS: dict[str, Check] = {"ippo-pistonball": pistonball}
