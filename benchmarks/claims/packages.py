"""Tasks of Level-Based Foraging and of VMAS, in their own packages."""

import json
import subprocess
from dataclasses import replace

from benchmarks import peers
from benchmarks.claims import FIRST_SEED, UNSEEN, Check, Claim, Measure, mean_of, metric
from benchmarks.results_table import Row, Target, number

FOOD = Measure("team return", metric("eval/team_return"), "1"), Target(low=0.9)
LBF = "Foraging-8x8-2p-2f-v3"
AS_BENCHMARL = {"n_agents": 3, "shared_rew": False}
EPISODES = 256


def navigation() -> list[Row]:
    """Both play greedily after equally many frames. Ours must be no more than a tenth below BenchMARL's MAPPO."""
    settings = {"env.task": "navigation", "env.arguments": AS_BENCHMARL, "evaluation.greedy": True}
    claim = Claim("mappo", "vmas", 1, [], settings | {"evaluation.episodes": EPISODES}, "`navigation`", limit=600)
    run = claim.train()
    work = {"seed": FIRST_SEED, "frames": run.summary["frames"], "episodes": EPISODES, "arguments": AS_BENCHMARL}
    command = [str(peers.python_of("benchmarl")), "-m", "benchmarks.peers.benchmarl_navigation", json.dumps(work)]
    printed = subprocess.run(command, cwd=peers.HERE.parents[1], check=True, stdout=subprocess.PIPE, text=True).stdout
    theirs = float(printed.split()[-1])
    measure = Measure(f"return per agent; BenchMARL's is {number(theirs)}", mean_of("eval/return/"))
    return replace(claim, goals=[(measure, Target(low=theirs - abs(theirs) / 10))]).judge(run)


CLAIMS: dict[str, Check] = {
    "iql-lbforaging": Claim("iql", "gymnasium", 1, [FOOD], {"env.task": LBF} | UNSEEN, f"`{LBF}`", limit=600),
    "mappo-navigation": navigation,
}
