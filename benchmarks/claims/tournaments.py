"""The table of learners, by trials with exact gradients."""

import time
from tempfile import TemporaryDirectory

import pandas as pd

import lightning_marl as lm
from benchmarks.claims import FIRST_SEED, Check
from benchmarks.results_table import Row, Target

TRIALS, TOLERANCE = 1024, 0.04
# The row's reward on `ipd`, from a separate implementation on other starts.
RULES = ["gda", "lookahead", "lola", "lola_full", "sos"]
EXPECTED = pd.DataFrame(
    [
        [-1.98, -1.96, -1.53, -1.53, -1.55],
        [-1.96, -1.91, -1.45, -1.42, -1.44],
        [-1.37, -1.29, -1.09, -1.10, -1.10],
        [-1.31, -1.25, -1.08, -1.10, -1.10],
        [-1.33, -1.28, -1.09, -1.10, -1.10],
    ],
    RULES,
    RULES,
)


def played(game: str, rules: list[str]) -> tuple[pd.DataFrame, float]:
    """The trials' results, and the seconds that they and their report took."""
    began = time.monotonic()
    with TemporaryDirectory() as out:
        return lm.tournament(game, rules, seed=FIRST_SEED, trials=TRIALS, out=out), time.monotonic() - began


def row(game: str, seconds: float, algorithm: str, measure: str, values: list[float], target: Target) -> Row:
    return Row(
        algorithm=algorithm,
        game=game,
        variant="in trials",
        frames=0,
        seeds=range(FIRST_SEED, FIRST_SEED + TRIALS),
        seconds=seconds,
        measure=measure,
        values=values,
        target=target,
        statistic="mean",
    )


def dilemma() -> list[Row]:
    rows, seconds = played("ipd", RULES)
    gaps = (rows.pivot_table("row_reward", "row", "column") - EXPECTED).abs().to_numpy().ravel().tolist()
    measure = "each of 25 cells' distance from the expected table"
    return [row("ipd", seconds, "mavpg", measure, gaps, Target(high=TOLERANCE, every_seed=True))]


def chicken() -> list[Row]:
    rows, seconds = played("chicken", ["lola_full", "always_defect"])
    crashes = rows.query("row == column == 'lola_full'")["row_reward"].tolist()
    return [row("chicken", seconds, "mavpg", "reward of `lola_full` against itself", crashes, Target(-90, -82))]


CLAIMS: dict[str, Check] = {"trials-ipd": dilemma, "trials-chicken": chicken}
