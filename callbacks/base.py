"""Callbacks that are written against `Algorithm`."""

from pathlib import Path

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.errors import ConfigError
from lightning_marl.signatures import Configurable


class AlgorithmCallback(Configurable, Callback):
    algorithm: Algorithm

    def attach(self, algorithm: Algorithm) -> None:
        """Take the algorithm, or refuse it. `fit` calls this before it creates a run folder."""
        self.algorithm = algorithm

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if not isinstance(pl_module, Algorithm):
            raise ConfigError(f"{type(self).__name__} needs a lightning_marl.Algorithm.")
        self.attach(pl_module)

    def refuse_to_overwrite(self, path: Path) -> None:
        """Call it when training starts: a file that is there as a new run begins belongs to another run."""
        if self.algorithm.iteration == 0 and self.algorithm.trainer.ckpt_path is None and path.exists():
            raise ConfigError(f"{path} belongs to an earlier run. Resume that, or choose another default_root_dir.")
