"""Environments whose agents see pictures."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Beacons(ParallelEnv):
    """Each agent sees a small patch in the upper or the lower half of a noisy picture, and earns 1 for saying which.

    With `switch` a part beside the picture swaps the two answers. Uniform play earns each agent 2 of 4.
    """

    metadata, max_cycles = {"name": "beacons"}, 4
    possible_agents = ("scout_0", "scout_1")

    def __init__(self, shape=(12, 10, 3), rows_axis=0, dtype="uint8", switch=False, continuous=False, blind=False):
        self.shape, self.rows_axis, self.dtype = tuple(shape), rows_axis, np.dtype(dtype)
        self.switch, self.continuous, self.blind = switch, continuous, blind

    def observation_space(self, agent):
        if self.blind and agent == "scout_1":
            return spaces.Box(0, 1, (1,))
        picture = spaces.Box(0, 255, self.shape, self.dtype)
        extras = spaces.Tuple([spaces.Box(0, 2000, (1,)), spaces.Discrete(3)])
        return spaces.Dict([("camera", picture), ("extras", extras)]) if self.switch else picture

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if self.continuous else spaces.Discrete(2)

    def look(self, agent):
        half, swap = self.rng.integers(2), self.switch and self.rng.integers(2)
        self.answers[agent] = half ^ swap
        if self.blind and agent == "scout_1":
            return np.float32([half ^ swap])
        picture = self.rng.integers(100, 140, self.shape, np.uint8).astype(self.dtype)
        view = np.moveaxis(picture, (self.rows_axis, self.rows_axis + 1), (0, 1))
        height, width = (max(1, side // 5) for side in view.shape[:2])
        top = half * (len(view) - len(view) // 2) + self.rng.integers(len(view) // 2 - height + 1)
        left = self.rng.integers(view.shape[1] - width + 1)
        view[top : top + height, left : left + width] = 250
        extras = np.float32([1000.25 + 30 * swap]), self.rng.integers(3)
        return {"camera": picture, "extras": extras} if self.switch else picture

    def reset(self, seed=None, options=None):
        self.rng, self.t, self.agents, self.answers = np.random.default_rng(seed), 0, list(self.possible_agents), {}
        return {agent: self.look(agent) for agent in self.agents}, {}

    def step(self, actions):
        said = {agent: np.clip(x[0] + 0.5, 0, 1) if self.continuous else x for agent, x in actions.items()}
        rewards = {agent: 1 - float(abs(said[agent] - self.answers[agent])) for agent in self.agents}
        self.t += 1
        seen, over = {agent: self.look(agent) for agent in self.agents}, self.t == self.max_cycles
        self.agents = [] if over else self.agents
        return seen, rewards, dict.fromkeys(rewards, over), dict.fromkeys(rewards, False), {}
