"""Learning through an adapter, on the real package."""

from benchmarks.claims import Check, Claim, Measure, a_third_above_random, metric

SETTINGS = {
    "env.task": "mpe2.simple_speaker_listener_v4",
    "model.gamma": 0.9,
    "model.gae_lambda": 0.5,
    "trainer.max_steps": 100,
    "evaluation.every": 0,
    "evaluation.episodes": 100,
}
GOAL = Measure("team return", metric("eval/team_return")), a_third_above_random

CLAIMS: dict[str, Check] = {
    "ippo-pettingzoo": Claim("ippo", "pettingzoo", 3, [GOAL], SETTINGS, "`mpe2`'s speaker and listener")
}
