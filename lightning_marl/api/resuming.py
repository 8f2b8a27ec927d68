"""Which settings a run can be resumed with."""

from collections.abc import Mapping
from typing import Any

from lightning_marl.algorithms.base import CHECKPOINT_KEY
from lightning_marl.api.catalogue import Flat, flatten
from lightning_marl.api.request import setup_from
from lightning_marl.api.run import Run
from lightning_marl.api.samplers import gather_sampler
from lightning_marl.api.saved import OPPONENTS
from lightning_marl.api.settings import Setup
from lightning_marl.errors import ConfigError, RunError

# What a resumed run may change: none of it alters the weights that a step leads to.
FREE_SECTIONS = ("trainer", "evaluation", "frames", "recording", "checkpoint", "wandb")
FIXED = ("trainer.precision",)


def resumed_setup(run: Run, overrides: Mapping[str, Any]) -> Setup:
    """The run's own settings with `overrides`, which may not change what it learns."""
    saved = gather_sampler(flatten(run.config))
    setup = setup_from(None, None, (), overrides, saved=saved, held=run._held_opponents)
    check_resumable(run, setup, "Start a new run with --config and the run's config.yaml.")
    return setup


def step_reached(run: Run) -> int:
    return 0 if run._checkpoint is None else int(run._checkpoint[1][CHECKPOINT_KEY]["iteration"])


def process_count(settings: Flat) -> int:
    return int(settings.get("trainer.num_nodes", 1) * settings["trainer.devices"])


def check_resumable(run: Run, setup: Setup, remedy: str) -> None:
    if run._checkpoint is None and run.summary.get("status") in ("finished", "stopped"):
        raise RunError(f"{run.path} has lost its checkpoints. Train it afresh with --config {run.path / 'config.yaml'}")
    trained = gather_sampler(flatten(run.config if run._checkpoint is None else run._saved_settings))
    wanted = gather_sampler(flatten(setup.settings))
    newly_fixed = dict.fromkeys(key for key in wanted if key.startswith(f"{OPPONENTS}."))
    for key, value in (newly_fixed | trained).items():
        if wanted.get(key) != value and (key in FIXED or key.partition(".")[0] not in FREE_SECTIONS):
            raise ConfigError(f"{key} cannot change from {value!r} to {wanted.get(key)!r} on resuming. {remedy}")
    if (before := process_count(trained)) != (after := process_count(wanted)):
        raise ConfigError(
            f"trainer.num_nodes × trainer.devices cannot change from {before} to {after} on resuming. {remedy}"
        )
    step, budget = step_reached(run), wanted["trainer.max_steps"]
    if budget < step or budget == step != trained["trainer.max_steps"]:
        raise ConfigError(f"trainer.max_steps must be above {step}, which the run has reached; got {budget}.")
