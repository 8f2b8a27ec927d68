"""One LightningModule per method."""

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.algorithms.gradient.gda import GDA
from lightning_marl.algorithms.gradient.mavpg import MAVPG
from lightning_marl.algorithms.incentives.gift_baselines import ContinuousGifts, DiscreteGifts
from lightning_marl.algorithms.incentives.inequity_aversion import InequityAversion
from lightning_marl.algorithms.incentives.learner import Reinforce
from lightning_marl.algorithms.incentives.lio import LIO
from lightning_marl.algorithms.replay.iql import IQL
from lightning_marl.algorithms.replay.maddpg import MADDPG

__all__ = [
    "GDA",
    "IQL",
    "LIO",
    "MADDPG",
    "MAVPG",
    "Algorithm",
    "ContinuousGifts",
    "DiscreteGifts",
    "InequityAversion",
    "Reinforce",
]
