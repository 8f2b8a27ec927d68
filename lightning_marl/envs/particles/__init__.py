"""Particle worlds: shared physics in `physics`, and one file per scenario."""

from lightning_marl.envs.particles.adversary import Adversary
from lightning_marl.envs.particles.physics import ParticleGame
from lightning_marl.envs.particles.push import Push
from lightning_marl.envs.particles.speaker_listener import SpeakerListener
from lightning_marl.envs.particles.spread import Spread
from lightning_marl.envs.particles.spread_assigned import SpreadAssigned
from lightning_marl.envs.particles.tag import Tag
from lightning_marl.envs.particles.world import Agent, Landmark, World, distances

__all__ = [
    "Adversary",
    "Agent",
    "Landmark",
    "ParticleGame",
    "Push",
    "SpeakerListener",
    "Spread",
    "SpreadAssigned",
    "Tag",
    "World",
    "distances",
]
