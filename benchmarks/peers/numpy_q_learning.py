"""Two Q-learners on the pricing game in plain NumPy, vectorised over seeds, as a replication would write it."""

import json
import sys

import numpy as np

from benchmarks.turns import Pacer

PRICES, LR, GAMMA, DECAY, BLOCK = 15, 0.15, 0.95, 4e-6, 10_000


def train(seeds: int) -> None:
    grid = np.linspace(1.42772, 1.97019, PRICES)
    prices = np.stack(np.meshgrid(grid, grid, indexing="ij"), -1).reshape(-1, 2)
    appeal = np.exp((2 - prices) / 0.25)
    profits = (prices - 1) * appeal / (appeal.sum(1, keepdims=True) + 1)
    q = np.tile(profits[:, 0].reshape(PRICES, PRICES).mean(1) / (1 - GAMMA), (seeds, 2, PRICES**2, 1))
    seed, firm, random = np.arange(seeds)[:, None], np.arange(2), np.random.default_rng(0)
    state, stable, pacer = random.integers(PRICES**2, size=(seeds, 1)), np.zeros(seeds, int), Pacer(1)
    for first in range(0, sys.maxsize, BLOCK):
        epsilon = np.exp(-DECAY * np.arange(first, first + BLOCK))[:, None, None]
        explores, uniform = random.random((BLOCK, seeds, 2)) < epsilon, random.integers(PRICES, size=(BLOCK, seeds, 2))
        for t in range(BLOCK):
            greedy = q[seed, firm, state].argmax(-1)
            action = np.where(explores[t], uniform[t], greedy)
            following = action[:, :1] * PRICES + action[:, 1:]
            target = profits[following[:, 0]] + GAMMA * q[seed, firm, following].max(-1)
            q[seed, firm, state, action] += LR * (target - q[seed, firm, state, action])
            stable = (stable + 1) * (q[seed, firm, state].argmax(-1) == greedy).all(1)
            state = following
        pacer.tick(seeds * BLOCK)


if __name__ == "__main__":
    train(**json.loads(sys.argv[1]))
