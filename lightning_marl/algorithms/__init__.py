"""One LightningModule per method."""

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.algorithms.gradient.gda import GDA
from lightning_marl.algorithms.gradient.mavpg import MAVPG
from lightning_marl.algorithms.replay.iql import IQL
from lightning_marl.algorithms.replay.maddpg import MADDPG

__all__ = ["GDA", "IQL", "MADDPG", "MAVPG", "Algorithm"]
