"""The Game contract and the built-in games."""

from lightning_marl.envs.beauty import BeautyContest
from lightning_marl.envs.cleanup import Cleanup
from lightning_marl.envs.coin import CoinGame
from lightning_marl.envs.differential import DifferentialGame
from lightning_marl.envs.escape_room import AsymmetricEscapeRoom, EscapeRoom
from lightning_marl.envs.game import Box, Discrete, Finite, Game, Outcome, State
from lightning_marl.envs.linear_quadratic import LinearQuadratic
from lightning_marl.envs.matrix import MatrixGame
from lightning_marl.envs.soccer import Soccer

__all__ = [
    "AsymmetricEscapeRoom",
    "BeautyContest",
    "Box",
    "Cleanup",
    "CoinGame",
    "DifferentialGame",
    "Discrete",
    "EscapeRoom",
    "Finite",
    "Game",
    "LinearQuadratic",
    "MatrixGame",
    "Outcome",
    "Soccer",
    "State",
]
