"""Checking that a setup can run, before its large networks are drawn and before anything is written."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger

from lightning_marl.errors import ConfigError
from lightning_marl.networks.sketch import sketching
from lightning_marl.options import checked
from lightning_marl.settings.catalogue import flatten
from lightning_marl.settings.cli import Setup
from lightning_marl.training.cluster import Job
from lightning_marl.training.trainer import build_trainer


def agreed_setup(
    job: Job, build: Callable[[], Setup], callbacks: Sequence[Callback], loggers: Sequence[Logger]
) -> Setup:
    """The setup that every rank has built alike and can run."""

    def checked() -> Setup:
        setup = build()
        _check_launch(job, setup, callbacks, loggers)
        return setup

    with job.together():
        with sketching() as blanks:
            setup = checked()
        if blanks:
            del setup
            setup = checked()
    first, *others = job.gather(flatten(setup.settings) | {"the device": setup.device_type})
    for rank, other in enumerate(others, 1):
        for key in first | other:
            if first.get(key) != other.get(key):
                raise ConfigError(f"{key} is {first.get(key)!r} on rank 0, but {other.get(key)!r} on rank {rank}.")
    return setup


def check_callbacks(setup: Setup, extras: Sequence[Callback] = ()) -> None:
    """Refuse a callback's work, such as an evaluation, that cannot fit."""
    for callback in (*setup.callbacks, *extras):
        if hasattr(callback, "check_resources"):
            callback.check_resources(torch.device(setup.device_type))


def _check_launch(job: Job, setup: Setup, callbacks: Sequence[Callback], loggers: Sequence[Logger]) -> None:
    trainer = setup.settings["trainer"]
    job.require_shape(trainer["num_nodes"], trainer["devices"])
    if trainer["devices"] > job.size and (callbacks or loggers):
        raise ConfigError(
            "callbacks and loggers cannot be sent to other processes. "
            'Name their classes in overrides={"callbacks": [...]}, or start this script with torchrun.'
        )
    for extra in (*checked("callbacks", callbacks, Sequence[Callback]), *checked("loggers", loggers, Sequence[Logger])):
        if hasattr(extra, "attach"):
            extra.attach(setup.model)
    setup.model.check_trainer(build_trainer(setup, Path(), callbacks, loggers))
    check_callbacks(setup, callbacks)
