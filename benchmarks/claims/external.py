"""Learning through an adapter, on the real package."""

import lightning_marl as lm
from benchmarks.claims import Check, Claim, Measure, a_third_above_random, metric
from benchmarks.results_table import Target

SETTINGS = {
    "env.task": "mpe2.simple_speaker_listener_v4",
    "model.gamma": 0.9,
    "model.gae_lambda": 0.5,
    "trainer.max_steps": 100,
    "evaluation.every": 0,
    "evaluation.episodes": 100,
}
GOAL = Measure("team return", metric("eval/team_return")), a_third_above_random
CONNECT_FOUR = {"env.task": "classic/connect_four-v3", "opponents.player_1": "uniform"}
NASH_CONV = Measure("NashConv", metric("exact/nash_conv"), "0", of_weights=True), Target(high=0.15, every_seed=True)


class Wins(Measure):
    """The share of 1,000 games in which `read` gives a positive return."""

    def learned(self, run: lm.Run) -> list[float]:
        return self._shares(run, {})

    def at_random(self, run: lm.Run) -> float:
        shares = self._shares(run, {"opponents.player_0": "uniform"})
        return sum(shares) / len(shares)

    def _shares(self, run: lm.Run, overrides: dict[str, str]) -> list[float]:
        games = run.episodes(1000, overrides=overrides)
        return (self.read(games) > 0).astype(float).groupby(games["seed"]).mean().tolist()


WINS = Wins("share of games won", metric("eval/return/player_0"), "1"), Target(low=0.9, every_seed=True)

CLAIMS: dict[str, Check] = {
    "ippo-pettingzoo": Claim("ippo", "pettingzoo", 3, [GOAL], SETTINGS, "`mpe2`'s speaker and listener"),
    "ippo-connect-four": Claim("ippo", "pettingzoo", 3, [WINS], CONNECT_FOUR, "Connect Four against `uniform`", 600),
    "ippo-kuhn": Claim("ippo", "openspiel", 3, [NASH_CONV], {"env.task": "kuhn_poker"}, "Kuhn poker in self-play", 600),
}
