"""What an `Algorithm` adds to any Trainer, so that a plain one needs nothing else."""

import os
from collections.abc import Iterator
from contextlib import ExitStack

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_warn

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.envs.game import Game
from lightning_marl.functional.processes import Processes
from lightning_marl.settings.catalogue import flatten
from lightning_marl.settings.description import hyperparameters
from lightning_marl.settings.origin import REQUIRES_COMPILING
from lightning_marl.signatures import without_paths
from lightning_marl.training.checks import EVALUATED, check_trainer, monitors

from .compiling import Compiling
from .evaluation import Evaluation
from .lessons import Lessons
from .monitoring import LearningRates, Monitoring
from .reporting import Measuring, Reporting
from .resuming import Resuming

BATCHES_PER_EPOCH = 100  # only when the Trainer has no max_steps


def missing_callbacks(trainer: Trainer, model: Algorithm) -> Iterator[Callback]:
    """For `configure_callbacks`, which is the only hook that comes before Lightning starts the loggers."""
    _prepare_loggers(trainer)
    given = trainer.callbacks  # type: ignore[attr-defined]
    needs_evaluation = trainer.state.fn != "fit" or monitors(trainer, EVALUATED)
    if needs_evaluation and not any(isinstance(each, Evaluation) for each in given):
        yield Evaluation(**model.run_info.evaluation)
    if (settings := model.run_info.settings) is not None and settings["trainer"].get("compile"):
        yield Compiling(required=REQUIRES_COMPILING in flatten(settings))
    if model.game.is_external:
        yield _KeepOpen(model.game)
    if monitors(trainer):
        yield Monitoring()
    yield from (LearningRates(each) for each in given if isinstance(each, LearningRateMonitor))


def prepare(trainer: Trainer, model: Algorithm, stage: str) -> None:
    """For `setup`: fit the Trainer and the model to each other."""
    check_trainer(trainer, model)
    if int(os.environ.get("PL_GLOBAL_SEED", 0)) and "seed" not in vars(model)["_arguments"]:
        rank_zero_warn(f"seed_everything does not reach {type(model).__name__}, whose seed is 0. Pass it seed=.")
    model.save_hyperparameters({**model.hparams, **without_paths(hyperparameters(model))})
    model.to(torch.float64 if trainer.precision == "64-true" else torch.float32)
    for module in model.modules():  # Optimisers and the members of a line-up sum over processes too.
        if isinstance(getattr(module, "processes", None), Processes):
            module.processes = Processes(trainer.global_rank, trainer.world_size)  # type: ignore[assignment]
    if stage == "fit":
        model.run_info.device = _device_name(trainer.strategy.root_device)
    model.collector.num_envs = model.num_envs // trainer.world_size
    model.collector.key = ("collect", trainer.global_rank)
    model.collector.batches = trainer.max_steps if trainer.max_steps > 0 else BATCHES_PER_EPOCH
    trainer.limit_val_batches = float(stage != "fit")  # during training, the Evaluation callback takes its place
    if trainer.min_steps and trainer.min_epochs == 1:  # Lightning adds this, which would put off any stop
        trainer.fit_loop.min_epochs = 0
    _surround_callbacks(trainer, model, stage)


def _device_name(device: torch.device) -> str:
    """Without its index, as GPUs of one model compute alike."""
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def _surround_callbacks(trainer: Trainer, model: Algorithm, stage: str) -> None:
    """These must come first and last, which `configure_callbacks` cannot arrange."""
    given = trainer.callbacks  # type: ignore[attr-defined]
    earlier = (each for each in given if isinstance(each, Reporting) and each.algorithm is model)
    reporting = next(earlier, Reporting(model))
    others = [each for each in given if not isinstance(each, Resuming | Measuring | Lessons | Reporting)]
    sampler = model.game.sampler
    if stage == "fit" and sampler and any(len(lessons) > 1 for lessons in sampler.lessons.values()):
        others.insert(0, Lessons(reporting, sampler))
    trainer.callbacks = [Resuming(reporting), Measuring(reporting), *others, reporting]  # type: ignore[attr-defined]


def _prepare_loggers(trainer: Trainer) -> None:
    """A `WandbLogger` stays offline unless its user has chosen a mode."""
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if hasattr(callback, "before_loggers"):
            callback.before_loggers(trainer)
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger) and not os.environ.get("WANDB_MODE"):
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
            logger._wandb_init.setdefault("mode", "offline")


class _KeepOpen(Callback):
    """Keeps an external environment open during training, and closes it however training ends."""

    def __init__(self, game: Game) -> None:
        self._game, self._open = game, ExitStack()

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._open.enter_context(self._game.kept_open())

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._open.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._open.close()
