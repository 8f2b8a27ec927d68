"""One LightningModule per method."""

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.algorithms.gradient.gda import GDA
from lightning_marl.algorithms.gradient.mavpg import MAVPG

__all__ = ["GDA", "MAVPG", "Algorithm"]
