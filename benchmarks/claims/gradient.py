"""Competitive gradients and opponent shaping."""

from benchmarks.claims import Check, Claim, mean_of, metric

NASH_CONV = "NashConv", metric("exact/nash_conv")
PER_STEP = "reward per step", mean_of("eval/reward_per_step/")
TEAM = {"model.objective": "team"}
CLAIMS: dict[str, Check] = {
    "mavpg-coin": Claim("mavpg", "coin", 3, *NASH_CONV, 120, high=0.15, at_least=3),
    "gda-coin": Claim("gda", "coin", 3, *NASH_CONV, 120, high=0.15, at_least=3),
    "team-coin": Claim("gda", "coin", 3, "own-coin share", metric("eval/own_coin_share"), 120, low=0.7, overrides=TEAM),
    "lola-ipd": Claim("lola", "ipd", 8, *PER_STEP, 60, low=-1.2),
    "sos-ipd": Claim("sos", "ipd", 8, *PER_STEP, 60, low=-1.2),
    "gda-ipd": Claim("gda", "ipd", 8, *PER_STEP, 60, high=-1.9),
    "cgd-ipd": Claim("cgd", "ipd", 8, *PER_STEP, 60, high=-1.9),
    "team-ipd": Claim("gda", "ipd", 8, *PER_STEP, 60, low=-1.1, overrides=TEAM),
    "cgd-pennies": Claim("cgd", "pennies", 8, *NASH_CONV, 60, high=0.1),
    "gda-pennies": Claim("gda", "pennies", 8, *NASH_CONV, 60, low=1),
}
