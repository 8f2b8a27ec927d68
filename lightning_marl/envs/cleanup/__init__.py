"""Cleanup (Hughes et al. 2018), on the small maps of Yang et al. (2020)."""

from lightning_marl.envs.cleanup.game import Cleanup

__all__ = ["Cleanup"]
