"""Uniform play in mpe2 and lbforaging, with observations and restarts. Runs in games.txt's environment.

These step one copy at a time, so more copies would cost the same per frame.
"""

import json
import random
import sys
from collections.abc import Callable

from benchmarks.turns import Pacer

STEPS = 100
Step = Callable[[], None]


def spread() -> Step:
    from mpe2 import simple_spread_v4

    env = simple_spread_v4.parallel_env()
    env.reset(seed=0)

    def step() -> None:
        env.step({agent: random.randrange(5) for agent in env.agents})
        if not env.agents:
            env.reset()

    return step


def foraging() -> Step:
    import gymnasium
    import lbforaging  # noqa: F401  (registers its tasks)

    env = gymnasium.make("Foraging-5x5-2p-1f-v3", disable_env_checker=True).unwrapped
    env.reset(seed=0)

    def step() -> None:
        if any(env.step((random.randrange(6), random.randrange(6)))[2:4]):
            env.reset()

    return step


if __name__ == "__main__":
    step = {"spread": spread, "foraging": foraging}[json.loads(sys.argv[1])["game"]]()
    Pacer(warm_up=2).repeat(lambda: [step() for _ in range(STEPS)], STEPS)
