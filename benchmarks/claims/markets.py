"""Algorithmic collusion (Calvano, Calzolari, Denicolò and Pastorello 2020)."""

from functools import partial
from typing import Any

import pandas as pd

import lightning_marl as lm
from benchmarks.claims import Check, Claim, Measure, metric
from benchmarks.results_table import Row, Target

PUBLISHED_GAIN = 0.849
UNDERCUT, STEP, LATER = 3, 60, 12  # A cycle of up to 4 steps is in the same phase again after 12.
GAIN = partial(Measure, "profit gain", metric("eval/profit_gain"), statistic="mean")
EXACT = {"model.exact": True, "model.policy": "table", "model.num_envs": 1, "model.rms": True}


class Collusion(Claim):
    """Beside its goals, what sets collusion apart from prices that merely stay high."""

    def judge(self, run: lm.Run) -> list[Row]:
        pairings = lm.crossplay(run.path, by_seed=True, scripts=[]).query("play == 'cross'")
        crossed = pairings.groupby("seed")["eval/profit_gain"].mean()
        free, forced = (run.trajectories(steps=2 * STEP, force=x) for x in ({}, {"agent_0": {STEP: UNDERCUT}}))
        response = free.assign(change=forced["price"] - free["price"]).set_index("seed")
        punishment = response.query(f"agent == 'agent_1' and step == {STEP + 1}")["change"]
        later = response.query(f"{STEP + LATER} <= step < {STEP + 2 * LATER}").groupby("seed")["change"].mean()
        cycle = free.query(f"step >= {STEP}").merge(run.values(), on=["seed", "state", "agent"])
        is_stable = cycle.groupby("seed")["one_step_gain"].max() < 1e-6

        def row(measure: str, values: "pd.Series[Any]", target: Target, best: str = "") -> Row:
            return self.row(run, measure, values.astype(float).tolist(), target, statistic="mean", best=best)

        return [
            *super().judge(run),
            row("profit gain beside another seed", crossed, Target(high=0.3)),
            row("change in the rival's price after an undercut", punishment, Target(high=-0.1)),
            row(f"change in both prices from {LATER} steps later", later, Target(-0.02, 0.02)),
            row("seeds in which no one-step deviation pays", is_stable, Target(0.3, 0.7), "0.505, published"),
        ]


CLAIMS: dict[str, Check] = {
    "q_learning-pricing": Collusion(
        "q_learning",
        "pricing",
        32,
        [(GAIN(f"{PUBLISHED_GAIN}, published"), Target(PUBLISHED_GAIN - 0.07, PUBLISHED_GAIN + 0.07))],
        limit=600,
    ),
    "ippo-pricing": Claim("ippo", "pricing", 3, [(GAIN("0, at Bertrand prices"), Target(high=0.25))]),
    "lola-pricing": Claim(
        "lola",
        "pricing",
        4,
        [(GAIN("1, at monopoly prices"), Target(low=0.7))],
        EXACT | {"model.lr": 0.1, "model.lookahead_lr": 0.3, "trainer.max_steps": 150},
        "exact, tuned",
    ),
}
