"""Do pricing algorithms collude? Q-learning as in Calvano et al. (2020), beside PPO and LOLA.

Without flags it takes some minutes. To see only that it runs:
python examples/collusion.py --seeds 2 --steps 2
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from scipy import stats

import lightning_marl as lm

EXACT = {"model.exact": True, "model.policy": "table", "model.num_envs": 1, "model.rms": True}
METHODS = {
    "q_learning": {},
    "ippo": {"trainer.max_steps": 100},
    "lola": EXACT | {"model.lr": 0.1, "model.lookahead_lr": 0.3, "trainer.max_steps": 150},
}
UNDERCUT, STEP = 3, 20  # Firm 0 is made to play the fourth lowest price, once.

parser = argparse.ArgumentParser()
parser.add_argument("--seeds", type=int, default=10)
parser.add_argument("--steps", type=int, help="iterations, in place of each method's own number")
parser.add_argument("--out", type=Path, default=Path("runs/collusion"))
flags = parser.parse_args()
common = {"recording.plots": False} | ({"trainer.max_steps": flags.steps} if flags.steps else {})

figure = Figure(figsize=(12, 3.5), layout="constrained")
for (name, options), axes in zip(METHODS.items(), figure.subplots(1, 3, sharey=True), strict=True):
    out = flags.out / name
    run = lm.fit(name, "pricing", seed=100, seeds=flags.seeds, out=out, auto_resume=True, overrides=options | common)
    scores = run.evaluate(episodes=64)
    gain = scores["eval/profit_gain"]
    margin = stats.t.ppf(0.975, len(gain) - 1) * gain.sem()
    print(f"{name}: profit gain {gain.mean():.2f} ± {margin:.2f}, NashConv {scores['exact/nash_conv'].mean():.2f}")

    played = run.trajectories(episodes=16, steps=STEP + 16, force={"agent_0": {STEP: UNDERCUT}})
    played["step"] -= STEP
    prices = played.query("step > -4").pivot_table("price", "step", "agent")
    prices.plot(ax=axes, title=name, marker="o", xlabel="steps since agent_0 undercut", ylabel="mean price")
figure.savefig(flags.out / "impulse_response.png", dpi=130)

crossed = lm.crossplay([flags.out / name for name in METHODS], flags.out / "crossplay", scripts=[])
print("\nProfit gain beside a partner from another training:")
print(crossed.query("play == 'cross'").pivot_table("eval/profit_gain", "policy", "partner").round(2))
print(f"\nIntervals are 95%. Uniform play gains {lm.Pricing().levels['profit_gain']['uniform play']:.2f}.")
print(f"The figures are in {flags.out}.")
