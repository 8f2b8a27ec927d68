"""Different methods against each other."""

import statistics

from benchmarks.claims import Check, Claim, Measure, metric
from benchmarks.results_table import Row, Target

SEEDS, SECONDS = 8, 120
MARGIN = 0.5


def shaping(seat: int) -> list[Row]:
    """Against PPO, LOLA earns more than a naive learner does in its seat."""
    reward = Measure(f"`agent_{seat}`'s reward per step", metric(f"eval/reward_per_step/agent_{seat}"))

    def against_ppo(method: str, target: Target) -> list[Row]:
        methods = f"ippo,{method}" if seat else f"{method},ippo"
        return Claim(methods, "ipd", SEEDS, [(reward, target)], limit=SECONDS)()

    [naive] = against_ppo("gda", Target(high=-1.5))
    return [naive, *against_ppo("lola", Target(low=statistics.median(naive.values) + MARGIN))]


def gifts() -> list[Row]:
    """The same learner without gifts shows how much of the result they account for."""
    goal = Measure("collective return", metric("eval/team_return"), "9"), Target(low=6)
    claims = (
        Claim(each, "escape_room", SEEDS, [goal], limit=SECONDS, required=False) for each in ("lio,ippo", "pg,ippo")
    )
    return [row for claim in claims for row in claim()]


def paid_to_pull() -> list[Row]:
    """PPO can be paid to pull the lever, if it explores until the gifts have formed."""
    own, rows = Measure("`agent_0`'s return", metric("eval/return/agent_0"), "10"), []
    for giver, target in (("lio", Target(low=6)), ("pg", Target(high=6))):
        settings = {"model.methods": [giver, {"method": "ippo", "entropy_coef": 0.3}], "trainer.max_steps": 500}
        variant = f"`{giver}` with `ippo` at `entropy_coef` 0.3"
        rows += Claim("lineup", "escape_room", SEEDS, [(own, target)], settings, variant, SECONDS, required=False)()
    return rows


# The preset that lets a gradient method sit beside a reasoning one in a matrix game. Naive learners defect.
DEFECTS = Measure("`agent_0`'s return", metric("eval/return/agent_0")), Target(high=-1.9, every_seed=True)
MIXED = {"env.actions": "mixed", "env.horizon": 1}
CLAIMS: dict[str, Check] = {
    "lola-against-ippo": lambda: shaping(0),
    "ippo-against-lola": lambda: shaping(1),
    "lio-with-ippo": gifts,
    "lio-pays-ippo": paid_to_pull,
    "gda-mixed": Claim("gda", "ipd", 2, [DEFECTS], MIXED, "one round of mixed strategies"),
}
