"""LIO and its baselines. A seed succeeds at 90% of the best collective return."""

from typing import Any

import pandas as pd

from benchmarks.claims import Check, Claim, Verdict, final_metrics, metric, train

SEEDS, SECONDS = 16, 180
TEAM_RETURN = "collective return", metric("eval/team_return")
CLEANUP_SEEDS = 4


def per_step(final: pd.DataFrame) -> "pd.Series[float]":
    return final["eval/team_return"] / final["eval/episode_length"]


def room(algorithm: str, agents: int, pullers: int, at_least: int | None, **how: Any) -> Claim:
    """So many seeds succeed, or with None that none does."""
    bar = 0.9 * (10 * (agents - pullers) - pullers)
    bounds: dict[str, Any] = (
        {"high": bar, "at_least": SEEDS} if at_least is None else {"low": bar, "at_least": at_least}
    )
    size = {"env.num_agents": agents, "env.min_at_lever": pullers}
    options: dict[str, Any] = {"seconds": SECONDS} | bounds | how
    return Claim(algorithm, "escape_room", SEEDS, *TEAM_RETURN, overrides=size, **options)


def lio_doubles_actor_critic_in_cleanup() -> Verdict:
    runs = {algorithm: train(algorithm, "cleanup", CLEANUP_SEEDS, {}) for algorithm in ("lio", "actor_critic")}
    lio, plain = (final_metrics(run) for run in runs.values())
    text = "; ".join(
        f"{name} {sorted(final['eval/team_return'].round(1))} in {run.summary['train_seconds']:.0f} s, {run.path}"
        for (name, run), final in zip(runs.items(), (lio, plain), strict=True)
    )
    doubled = lio["eval/team_return"].median() >= 2 * plain["eval/team_return"].median()
    return Verdict(bool(doubled), f"collective return by seed: {text}", required=False)


ATTEMPT: dict[str, Any] = {"at_least": SEEDS // 2, "required": False, "seconds": float("inf")}
CLAIMS: dict[str, Check] = {
    "lio-room-2-1": room("lio", 2, 1, at_least=13),
    "lio-room-3-2": room("lio", 3, 2, at_least=12),
    "lio-ipd_lio": Claim("lio", "ipd_lio", SEEDS, "collective reward per step", per_step, SECONDS, -2.2, at_least=14),
    "pg-room-2-1": room("pg", 2, 1, at_least=None),
    "pg-room-3-2": room("pg", 3, 2, at_least=None),
    "pg-ipd_lio": Claim(
        "pg", "ipd_lio", SEEDS, "collective reward per step", per_step, SECONDS, high=-2.2, at_least=SEEDS
    ),
    "lio_ac-room-2-1": room("lio_ac", 2, 1, **ATTEMPT),
    "lio_decentralized-room-2-1": room("lio_decentralized", 2, 1, **ATTEMPT),
    "lio-room-5-3": room("lio", 5, 3, **ATTEMPT),
    "lio-cleanup": lio_doubles_actor_critic_in_cleanup,
}
