"""Callbacks that are written against `Algorithm`."""

from pathlib import Path
from typing import TypeVar

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.errors import ConfigError
from lightning_marl.signatures import Configurable

from .reporting import Reporting

C = TypeVar("C", bound=Callback)


def find(trainer: Trainer, kind: type[C]) -> C:
    """One of the callbacks that an algorithm adds to every Trainer as it sets up."""
    return next(each for each in trainer.callbacks if type(each) is kind)  # type: ignore[attr-defined]


class AlgorithmCallback(Configurable, Callback):
    algorithm: Algorithm

    @property
    def reporting(self) -> Reporting:
        return find(self.algorithm.trainer, Reporting)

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
