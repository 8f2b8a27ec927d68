"""Callbacks that are written against `Algorithm`."""

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.errors import ConfigError


class AlgorithmCallback(Callback):
    algorithm: Algorithm

    def attach(self, algorithm: Algorithm) -> None:
        """Take the algorithm, or refuse it. `fit` calls this before it creates a run folder."""
        self.algorithm = algorithm

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if not isinstance(pl_module, Algorithm):
            raise ConfigError(f"{type(self).__name__} needs a lightning_marl.Algorithm.")
        self.attach(pl_module)
