"""Checking that a setup can run, before anything is written."""

from collections.abc import Callable, Sequence
from pathlib import Path

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger

from lightning_marl import imports
from lightning_marl.errors import ConfigError, require_choice
from lightning_marl.evaluation.scoring import Scoring
from lightning_marl.options import checked
from lightning_marl.settings.catalogue import flatten
from lightning_marl.settings.cli import Setup
from lightning_marl.settings.networks import references
from lightning_marl.training.checks import EVALUATED, check_trainer, monitors
from lightning_marl.training.cluster import RankGroup
from lightning_marl.training.memory import require_run_fits
from lightning_marl.training.trainer import build_trainer


def agreed_setup(
    job: RankGroup, build: Callable[[], Setup], callbacks: Sequence[Callback], loggers: Sequence[Logger]
) -> Setup:
    """The setup that every rank has built alike and can run."""
    with job.together():
        setup = build()
        _check_launch(job, setup, callbacks, loggers)
    first, *others = job.gather(flatten(setup.settings) | {"the device": setup.device_type})
    for rank, other in enumerate(others, 1):
        for key in first | other:
            if first.get(key) != other.get(key):
                raise ConfigError(f"{key} is {first.get(key)!r} on rank 0, but {other.get(key)!r} on rank {rank}.")
    return setup


def _check_launch(job: RankGroup, setup: Setup, callbacks: Sequence[Callback], loggers: Sequence[Logger]) -> None:
    trainer = setup.settings["trainer"]
    job.require_shape(trainer["num_nodes"], trainer["devices"])
    if trainer["devices"] > job.size and (callbacks or loggers):
        raise ConfigError(
            "callbacks and loggers cannot be sent to other processes. "
            'Name their classes in overrides={"callbacks": [...]}, or start this script with torchrun.'
        )
    networks = references(flatten(setup.settings)).values()
    classes = setup.settings["algorithm"], setup.settings["game"], *setup.request.callbacks, *networks
    if trainer["devices"] * trainer["num_nodes"] > 1 and (local := next(filter(imports.is_local, classes), None)):
        raise ConfigError(f"other processes could not import {imports.label(local)}. Define it at a file's top level.")
    for extra in (*checked("callbacks", callbacks, Sequence[Callback]), *checked("loggers", loggers, Sequence[Logger])):
        if hasattr(extra, "attach"):
            extra.attach(setup.model)
    rehearsal = build_trainer(setup, Path(), callbacks, loggers)
    check_trainer(rehearsal, setup.model)
    require_run_fits(setup)
    _check_monitored_names(setup, rehearsal)


def _check_monitored_names(setup: Setup, trainer: Trainer) -> None:
    """One episode shows which metrics an evaluation has. An external environment is not started for this."""
    model, watchers = setup.model, [each for each in monitors(trainer, EVALUATED) if getattr(each, "strict", True)]
    if watchers and not model.game.is_external:
        options = setup.settings["evaluation"]
        known = Scoring(model, options["greedy"], options["exact"]).metrics(1, 0, show_progress=False)
        for each in watchers:
            require_choice(f"{type(each).__name__}.monitor", each.monitor, [*known, *model.policy_metrics()])
