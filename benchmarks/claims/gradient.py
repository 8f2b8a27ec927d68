"""Competitive gradients and opponent shaping."""

from functools import partial
from typing import Any

import lightning
import torch

import lightning_marl as lm
from benchmarks.claims import FIRST_SEED, Check, Claim, Verdict, final_metrics, mean_of, metric, train
from lightning_marl.analysis.evaluation import exact_metrics
from lightning_marl.api.training import quiet_lightning
from lightning_marl.functional.rules import Rule

NASH_CONV = "NashConv", metric("exact/nash_conv")
PER_STEP = "reward per step", mean_of("eval/reward_per_step/")
TEAM = {"model.objective": "team"}
LOOKAHEAD = {"model.rule": "lookahead"}
PER_AGENT = "return per agent", mean_of("eval/return/")
TO_NASH = "distance to the Nash gains", metric("exact/equilibrium_distance")
# A table has two logits per state. These values move their difference as rate 1 moves one logit from N(0, 1).
EXACT = {"model.exact": True, "model.lr": 0.5, "model.table_std": 0.5**0.5, "model.num_envs": 1, "env.horizon": 2}
EXACT |= {"evaluation.every": 0, "evaluation.episodes": 1, "recording.plots": False, "trainer.log_every_n_steps": 200}
EXACT_LOOKAHEAD = {"model.lookahead_lr": 0.5}
UNSEEN = {"seed": 103}  # runs of seeds 100 to 102 were in view while the soccer preset was chosen
EQUAL_FRAMES = {"seed": 101, "trainer.max_steps": 500, "evaluation.every": 0}
UNRECORDED: dict[str, Any] = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
UNRECORDED |= {"enable_model_summary": False}
SMALL_LQ = {"model.num_envs": 1000, "trainer.max_steps": 600}
SLOW_LQ = SMALL_LQ | {"model.lr": 0.01}
FAR_AHEAD = {"model.lookahead_lr": 3.0, "trainer.max_steps": 150}


def small_batches_on_coin(rule: Rule, steps: int, team: bool = False) -> Verdict:
    """Selfish agents race for any coin; a team leaves each coin to its owner."""
    small = {"model.num_envs": 128, "trainer.max_steps": steps, "evaluation.every": 0}
    final = final_metrics(train("mavpg", "coin", 3, {"model.rule": rule} | small | (TEAM if team else {})))
    length, share = (final[f"eval/{name}"].median(skipna=False) for name in ("episode_length", "own_coin_share"))
    earned = PER_AGENT[1](final).median(skipna=False)
    met = share > 0.7 and earned > 0.15 if team else length < 6 and 0.4 < share < 0.6
    return Verdict(
        bool(met), f"medians of 3 seeds: length {length:.1f}, own-coin share {share:.2f}, return {earned:.2f}"
    )


def gda_diverges_on_lq() -> Verdict:
    try:
        run = train("gda", "lq", 5, {"model.lr": 0.1})
    except lm.DivergedError as error:
        return Verdict(True, f"all 5 seeds: {error}")
    return Verdict(False, f"a seed stayed finite; {run.path}")


def exact_learning(game: str, low: float, high: float, *rules: str) -> Verdict:
    """Over 50 starts: the mean reward per step on `ipd`, or its deviation for agent 0 on `imp`."""
    found = {}
    for rule in rules:
        run = train("mavpg", game, 50, EXACT | {"model.rule": rule} | ({} if rule == "gda" else EXACT_LOOKAHEAD))
        per_step = (1 - run.config["env"]["discount"]) * final_metrics(run).filter(like="exact/value/").to_numpy()
        found[rule] = per_step.mean() if game == "ipd" else per_step[:, 0].std()
    text = ", ".join(f"{rule} {value:.3f}" for rule, value in found.items())
    return Verdict(all(low < value < high for value in found.values()), f"{text}; each in [{low:g}, {high:g}]")


def brief_soccer(algorithm: str) -> Verdict:
    """Equal frames for all. NashConv is recorded, and only the win rate is judged."""
    run = train(algorithm, "soccer", 1, EQUAL_FRAMES)
    final = final_metrics(run)
    wins, nash_conv = mean_of("exact/win_rate_against_uniform/")(final).item(), final["exact/nash_conv"].item()
    cost = f"{run.summary['frames']:,} frames, {run.summary['train_seconds']:.0f} s"
    return Verdict(wins > 0.75, f"NashConv {nash_conv:.3f}; beats uniform play in {wins:.3f}; {cost}")


def plain_soccer(rule: Rule, steps: int, lookahead_lr: float | None = None, required: bool = True) -> Verdict:
    """Few whole episodes, constant rates and no entropy bonus. It is built by hand, so that no preset applies."""
    game = lm.Soccer(horizon=200)
    options: dict[str, Any] = {"rms": True, "lr": 0.003, "num_envs": 32, "objective": "zero_sum", "activation": "tanh"}
    model = lm.MAVPG(game, seed=FIRST_SEED, seeds=3, rule=rule, lookahead_lr=lookahead_lr, hidden=[64, 32], **options)

    def wins() -> torch.Tensor:
        found = exact_metrics(game, [model.policy()], 3)
        return torch.stack([found[f"exact/win_rate_against_uniform/{agent}"] for agent in game.agents])

    before = wins()
    with quiet_lightning():
        lightning.Trainer(max_steps=steps, accelerator="cpu", **UNRECORDED).fit(model)
    after = wins()
    text = f"wins against uniform play {before.mean():.3f} -> mean {after.mean():.3f}"
    spread = f"{after.min():.3f} to {after.max():.3f} over both seats of 3 seeds"
    return Verdict(bool(after.mean() > 0.75), f"{text} ({spread}); above 0.75; {model.seconds:.0f} s", required)


def reciprocity() -> Verdict:
    """The agents share their weights and see the game alike, so one seat speaks for both."""
    run = train("advantage_alignment", "coin_lola", 5, {})
    together = PER_STEP[1](run.evaluate(256))
    alone = run.evaluate(256, overrides={"opponents.agent_1": "greedy"})["eval/reward_per_step/agent_0"]
    text = f"per step {together.round(3).tolist()} in self-play, and {alone.round(3).tolist()} against greedy"
    met = (together >= 0.25).all() and (alone >= -0.05).all()
    return Verdict(bool(met), f"{text}; {run.summary['train_seconds']:.0f} s")


CLAIMS: dict[str, Check] = {
    "mavpg-coin": Claim("mavpg", "coin", 3, *NASH_CONV, 120, high=0.15, at_least=3),
    "gda-coin": Claim("gda", "coin", 3, *NASH_CONV, 120, high=0.15, at_least=3),
    "team-coin": Claim("gda", "coin", 3, "own-coin share", metric("eval/own_coin_share"), 120, low=0.7, overrides=TEAM),
    "lola-ipd": Claim("lola", "ipd", 8, *PER_STEP, 60, low=-1.2),
    "far_lola-ipd": Claim("lola", "ipd", 5, *PER_STEP, 60, low=-1.2, overrides=FAR_AHEAD),
    "sos-ipd": Claim("sos", "ipd", 8, *PER_STEP, 60, low=-1.2),
    "gda-ipd": Claim("gda", "ipd", 8, *PER_STEP, 60, high=-1.9),
    "cgd-ipd": Claim("cgd", "ipd", 8, *PER_STEP, 60, high=-1.9),
    "lookahead-ipd": Claim("mavpg", "ipd", 8, *PER_STEP, 60, high=-1.9, overrides=LOOKAHEAD),
    "lookahead-coin": partial(small_batches_on_coin, "lookahead", 300),
    "lookahead_team-coin": partial(small_batches_on_coin, "lookahead", 300, team=True),
    "rcgd-coin": partial(small_batches_on_coin, "rcgd", 200),
    "team-ipd": Claim("gda", "ipd", 8, *PER_STEP, 60, low=-1.1, overrides=TEAM),
    "cgd-pennies": Claim("cgd", "pennies", 8, *NASH_CONV, 60, high=0.1),
    "gda-pennies": Claim("gda", "pennies", 8, *NASH_CONV, 60, low=1),
    "lola_dice-ipd": Claim("lola_dice", "ipd", 5, *PER_STEP, 60, low=-1.2),
    "advantage_alignment-ipd": Claim(
        "advantage_alignment", "ipd", 5, *PER_STEP, 60, low=-1.2, at_least=2, overrides={"seed": 105}
    ),
    "exact_defection": partial(exact_learning, "ipd", -2.01, -1.8, "gda", "lookahead", "cgd"),
    "exact_cooperation": partial(exact_learning, "ipd", -1.2, -0.99, "lola", "lola_full", "sos"),
    "exact_cycling": partial(exact_learning, "imp", 0.25, 1, "gda"),
    "exact_damping": partial(exact_learning, "imp", -1, 0.1, "lookahead", "cgd", "lola", "sos"),
    "copg-lq": Claim("copg", "lq", 5, *TO_NASH, 300, high=0.03, at_least=5),
    "small_copg-lq": Claim("copg", "lq", 5, *TO_NASH, 300, high=0.03, overrides=SMALL_LQ),
    "gda-lq": gda_diverges_on_lq,
    "slow_gda-lq": Claim("gda", "lq", 3, *TO_NASH, 300, high=0.04, overrides=SLOW_LQ),
    "slow_copg-lq": Claim("copg", "lq", 3, *TO_NASH, 300, high=0.04, overrides=SLOW_LQ),
    "ippo-spread": Claim("ippo", "spread", 2, *PER_AGENT, 300, low=-17.5),
    "ippo-soccer": Claim("ippo", "soccer", 1, *NASH_CONV, 300, high=0.2, overrides=UNSEEN),
    "mavpg-soccer": Claim("mavpg", "soccer", 1, *NASH_CONV, 300, high=0.5, overrides=UNSEEN, required=False),
    **{f"{name}-soccer_brief": partial(brief_soccer, name) for name in ("gda", "mavpg", "lola", "ippo")},
    "gda-soccer_plain": partial(plain_soccer, "gda", 100),
    "lookahead-soccer_plain": partial(plain_soccer, "lookahead", 100, required=False),  # some seeds collapse
    "near_lookahead-soccer_plain": partial(plain_soccer, "lookahead", 100, lookahead_lr=0.001),
    "cgd-soccer_plain": partial(plain_soccer, "cgd", 60),
    "reciprocity": reciprocity,
}
