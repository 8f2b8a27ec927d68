"""The gradient methods on games that no preset covers, in any units of reward."""

from dataclasses import replace
from functools import partial

from torch import Tensor

import lightning_marl as lm
from benchmarks.claims import Check, Claim, Measure, final_metrics, metric, train
from benchmarks.claims.gradient import COOPERATES, DEFECTS
from benchmarks.results_table import Row, Target
from examples.my_game import PublicGoods
from lightning_marl.envs.game import State

WITHOUT_PARTICLE_PRESETS = ("gda", "mavpg", "cgd", "lola", "sos", "lola_dice", "advantage_alignment")
UNITS = {"": 1.0, "rewards × 1,000": 1000.0, "rewards / 1,000": 0.001}
SPREADS = Measure("team return", metric("eval/team_return")), Target(low=-45, every_seed=True)
ONLY_AT_THE_END = {"evaluation.every": 0}
# Named by its class, the iterated prisoner's dilemma is a user's game to the presets.
DILEMMA, ROUNDS = "lightning_marl:MatrixGame", ONLY_AT_THE_END | {"env.horizon": 50}
TABLE = ROUNDS | {"model.policy": "table"}


class ScaledGoods(PublicGoods):  # type: ignore[misc]
    def __init__(self, scale: float = 1.0) -> None:
        super().__init__()
        self.scale = scale

    def step(self, state: State, action: Tensor, noise: Tensor) -> lm.Outcome:
        outcome: lm.Outcome = super().step(state, action, noise)
        return replace(outcome, reward=outcome.reward * self.scale)


def public_goods(method: str) -> list[Row]:
    """Selfish learners reach the equilibrium, in which nobody adds to the pot and the team earns 15."""
    rows = []
    for units, scale in UNITS.items():
        run = train(method, ScaledGoods, 4, ONLY_AT_THE_END | {"env.scale": scale})
        claim, returns = Claim(method, "my_game", 4, [], variant=units), final_metrics(run)["eval/team_return"] / scale
        target = Target(high=15.3, every_seed=True)
        rows.append(claim.row(run, "team return, unscaled", returns.tolist(), target, floor=22.5))
    return rows


CLAIMS: dict[str, Check] = {
    **{f"{name}-my_game": partial(public_goods, name) for name in (*WITHOUT_PARTICLE_PRESETS, "ippo", "mappo")},
    **{
        f"{name}-spread_assigned": Claim(name, "spread_assigned", 2, [SPREADS], ONLY_AT_THE_END)
        for name in WITHOUT_PARTICLE_PRESETS
    },
    **{f"{name}_table-own_dilemma": Claim(name, DILEMMA, 4, DEFECTS, TABLE, "a table") for name in ("ippo", "cgd")},
    "lola-own_dilemma": Claim("lola", DILEMMA, 4, COOPERATES, ROUNDS, required=False),
}
