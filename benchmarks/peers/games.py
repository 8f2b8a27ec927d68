"""Uniform play in mpe2, lbforaging and open_spiel, with observations and restarts. Runs in games.txt's environment.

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


def soccer() -> Step:
    import pyspiel

    game = pyspiel.load_game("markov_soccer")
    state = None

    def step() -> None:
        nonlocal state
        if state is None or state.is_terminal():
            state = game.new_initial_state()
            state.apply_action(random.choice(state.chance_outcomes())[0])
        state.apply_actions([random.randrange(5), random.randrange(5)])
        state.apply_action(random.randrange(2))  # who moves first
        state.observation_tensor(0)  # both players see the same
        state.rewards()

    return step


if __name__ == "__main__":
    step = {"spread": spread, "foraging": foraging, "soccer": soccer}[json.loads(sys.argv[1])["game"]]()
    Pacer(warm_up=2).repeat(lambda: [step() for _ in range(STEPS)], STEPS)
