"""One LightningModule per method."""

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.algorithms.gradient.advantage_alignment import AdvantageAlignment
from lightning_marl.algorithms.gradient.copg import CoPG
from lightning_marl.algorithms.gradient.gda import GDA
from lightning_marl.algorithms.gradient.lola_dice import LOLADiCE
from lightning_marl.algorithms.gradient.mavpg import MAVPG
from lightning_marl.algorithms.gradient.ppo import PPO
from lightning_marl.algorithms.incentives.gift_baselines import ContinuousGifts, DiscreteGifts
from lightning_marl.algorithms.incentives.inequity_aversion import InequityAversion
from lightning_marl.algorithms.incentives.learner import Reinforce
from lightning_marl.algorithms.incentives.lio import LIO
from lightning_marl.algorithms.reasoning.ddpg_om import DDPGOM
from lightning_marl.algorithms.reasoning.gr2 import GR2
from lightning_marl.algorithms.reasoning.masac import MASAC
from lightning_marl.algorithms.reasoning.masql import MASQL
from lightning_marl.algorithms.reasoning.rommeo import ROMMEO
from lightning_marl.algorithms.reasoning.team import SteinTeam
from lightning_marl.algorithms.replay.iql import IQL
from lightning_marl.algorithms.replay.maddpg import MADDPG

__all__ = [
    "DDPGOM",
    "GDA",
    "GR2",
    "IQL",
    "LIO",
    "MADDPG",
    "MASAC",
    "MASQL",
    "MAVPG",
    "PPO",
    "ROMMEO",
    "AdvantageAlignment",
    "Algorithm",
    "CoPG",
    "ContinuousGifts",
    "DiscreteGifts",
    "InequityAversion",
    "LOLADiCE",
    "Reinforce",
    "SteinTeam",
]
