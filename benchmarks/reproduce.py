"""Every learning claim, on seeds that no preset was tuned on. Name claims to run only those."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

import lightning_marl as lm
from lightning_marl import checks

FIRST_SEED = 100
Measure = Callable[[pd.DataFrame], "pd.Series[float]"]


def metric(name: str) -> Measure:
    return lambda final: final[name]


def mean_of(prefix: str) -> Measure:
    return lambda final: final.filter(like=prefix).mean(axis=1, skipna=False)


@dataclass(frozen=True)
class Claim:
    """The median over seeds, or with `every_seed` each one, lies between `low` and `high`."""

    algorithm: str
    game: str
    seeds: int
    what: str
    measure: Measure
    seconds: float
    low: float = float("-inf")
    high: float = float("inf")
    every_seed: bool = False
    overrides: dict[str, Any] = field(default_factory=dict)


NASH_CONV = "NashConv", metric("exact/nash_conv")
PER_STEP = "reward per step", mean_of("eval/reward_per_step/")
TEAM = {"model.objective": "team"}
CLAIMS = {
    "mavpg-coin": Claim("mavpg", "coin", 3, *NASH_CONV, 120, high=0.15, every_seed=True),
    "gda-coin": Claim("gda", "coin", 3, *NASH_CONV, 120, high=0.15, every_seed=True),
    "team-coin": Claim("gda", "coin", 3, "own-coin share", metric("eval/own_coin_share"), 120, low=0.7, overrides=TEAM),
    "lola-ipd": Claim("lola", "ipd", 8, *PER_STEP, 60, low=-1.2),
    "sos-ipd": Claim("sos", "ipd", 8, *PER_STEP, 60, low=-1.2),
    "gda-ipd": Claim("gda", "ipd", 8, *PER_STEP, 60, high=-1.9),
    "cgd-ipd": Claim("cgd", "ipd", 8, *PER_STEP, 60, high=-1.9),
    "team-ipd": Claim("gda", "ipd", 8, *PER_STEP, 60, low=-1.1, overrides=TEAM),
    "cgd-pennies": Claim("cgd", "pennies", 8, *NASH_CONV, 60, high=0.1),
    "gda-pennies": Claim("gda", "pennies", 8, *NASH_CONV, 60, low=1),
}


def check(name: str, claim: Claim) -> bool:
    overrides = {"trainer.enable_progress_bar": False, **claim.overrides}
    run = lm.fit(claim.algorithm, claim.game, seed=FIRST_SEED, seeds=claim.seeds, overrides=overrides)
    summary = run.summary
    start = claim.measure(run.metrics.query("step == 0")).median()
    values = claim.measure(pd.DataFrame([seed["metrics"] for seed in summary["seeds"]], dtype=float))
    inside = values.between(claim.low, claim.high) & pd.Series(
        [seed["status"] == "finished" for seed in summary["seeds"]]
    )
    learned = inside.all() if claim.every_seed else claim.low < values.median(skipna=False) < claim.high
    met = bool(learned) and summary["train_seconds"] < claim.seconds
    print(
        f"{'ok    ' if met else 'MISSED'} {name}: {claim.what} {start:.3f} -> median {values.median():.3f} "
        f"({values.min():.3f} to {values.max():.3f}); {inside.sum()} of {claim.seeds} seeds in "
        f"[{claim.low:g}, {claim.high:g}]; {summary['train_seconds']:.0f} s of {claim.seconds:g}; {run.path}",
        flush=True,
    )
    return met


def main(names: list[str]) -> int:
    os.environ["WANDB_MODE"] = "offline"
    if unknown := [name for name in names if name not in CLAIMS]:
        print(f"error: there is no claim {unknown[0]!r}. {checks.suggestion(unknown[0], CLAIMS)}", file=sys.stderr)
        return 2
    results = [check(name, CLAIMS[name]) for name in names or CLAIMS]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
