"""The Game contract and the built-in games."""

from lightning_marl.envs.coin import CoinGame
from lightning_marl.envs.game import Box, Discrete, Finite, Game, Outcome, State
from lightning_marl.envs.matrix import MatrixGame

__all__ = ["Box", "CoinGame", "Discrete", "Finite", "Game", "MatrixGame", "Outcome", "State"]
