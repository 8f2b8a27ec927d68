"""Starting and resuming runs."""

import logging
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger

from lightning_marl import checks
from lightning_marl.algorithms.base import CHECKPOINT_KEY
from lightning_marl.analysis.summary import write_summary
from lightning_marl.api.catalogue import Flat, flatten
from lightning_marl.api.environments import interface
from lightning_marl.api.request import Paths, setup_from
from lightning_marl.api.run import Run
from lightning_marl.api.samplers import gather_sampler
from lightning_marl.api.saved import OPPONENTS
from lightning_marl.api.settings import Setup
from lightning_marl.errors import ConfigError, DivergedError, Interrupted, RunError
from lightning_marl.runtime.checkpoints import LAST
from lightning_marl.runtime.files import write_atomically
from lightning_marl.runtime.launcher import STOP_SIGNALS, run_ranks
from lightning_marl.runtime.run_folder import RunFolder

# What a resumed run may change: none of it alters the weights that a step leads to.
FREE_SECTIONS = ("trainer", "evaluation", "frames", "recording", "checkpoint", "wandb")
FIXED = ("trainer.devices", "trainer.precision")


def fit(
    algorithm: str | None = None,
    game: str | None = None,
    *,
    seed: int | None = None,
    seeds: int | None = None,
    out: str | Path | None = None,
    weights: str | Path | None = None,
    config: Paths = (),
    overrides: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
) -> Run:
    """Train `seeds` seeds from `seed` on, as `lightning-marl fit` does.

    Args:
        algorithm, game: their names; a config file may give them instead.
        out: the run folder; by default a new one under runs/.
        weights: a run folder or checkpoint whose networks to start from.
        config: one YAML file or several.
        overrides: settings by flag name, such as {"model.lr": 0.01}.
        callbacks, loggers: Lightning objects to add, in a run on one device.
    """
    chosen = {
        key: value for key, value in (("seed", seed), ("seeds", seeds), ("weights", weights)) if value is not None
    }
    with quiet_lightning():
        setup = setup_from(algorithm, game, config, {**(overrides or {}), **chosen})
        _check_launch(setup, callbacks, loggers)
        start_from_weights(setup)
        folder = _new_folder(setup, out)
        with folder.locked() as lock:
            if folder.config.exists():
                raise ConfigError(f"another process has just trained in {folder.path}.")
            _claim(folder, setup)
            _train(setup, folder, None, lock, callbacks, loggers)
    return Run(folder.path)


def resume(
    path: str | Path,
    *,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
) -> Run:
    """Continue a run exactly where its checkpoint left off.

    A folder, or its last.ckpt, continues in place. Any other checkpoint, or any run given `out`, continues in a
    new folder and leaves the old one as it is.
    """
    run = Run(path)
    if run.path.name == LAST and run._folder is not None:
        run = Run(run._folder.path)
    with quiet_lightning():
        if out is not None or not run.path.is_dir():
            setup = resumed_setup(run, overrides or {})
            _check_launch(setup, callbacks, loggers)
            run, overrides = _branch(run, setup, out), {}
        folder = RunFolder(run.path)
        with folder.locked() as lock:
            setup = resumed_setup(run, overrides or {})
            _check_launch(setup, callbacks, loggers)
            if run._checkpoint is None:
                start_from_weights(setup)
                folder.metrics.path.unlink(missing_ok=True)  # the run starts over, and writes the same rows again
            _claim(folder, setup)
            if _step(run) < setup.settings["trainer"]["max_steps"]:
                _train(setup, folder, run._checkpoint and run._checkpoint[0], lock, callbacks, loggers)
            else:
                _finish_only(setup, folder, _step(run))
    return Run(folder.path)


def resumed_setup(run: Run, overrides: Mapping[str, Any]) -> Setup:
    """The run's own settings with `overrides`, which may not change what it learns."""
    current = flatten(run.config)
    if run._checkpoint is None and run.summary.get("status") in ("finished", "stopped"):
        raise RunError(f"{run.path} has lost its checkpoints. Train it afresh with --config {run.path / 'config.yaml'}")
    trained = current if run._checkpoint is None else flatten(run._saved_settings)
    setup = setup_from(None, None, (), overrides, saved=gather_sampler(current), held=run._held_opponents)
    _refuse_changes(trained, flatten(setup.settings))
    step, budget = _step(run), setup.settings["trainer"]["max_steps"]
    if budget < step or budget == step != trained["trainer.max_steps"]:
        raise ConfigError(f"trainer.max_steps must be above {step}, which the run has reached; got {budget}.")
    return setup


def start_from_weights(setup: Setup) -> None:
    """Load the `weights` run, if there is one. Its seeds repeat in a cycle, for the seeds that it lacks."""
    if (path := setup.settings["weights"]) is None:
        return
    model, source = setup.model, Run(path)._algorithm(every_seed=True)
    if (theirs := interface(source.game)) != (ours := interface(model.game)):
        raise ConfigError(f"the weights in {path} play {theirs}, but this game has {ours}.")
    rows = [(seed - source.seeds[0]) % len(source.seeds) for seed in model.seeds]
    if source.diverged[rows].any():
        raise ConfigError(f"the weights in {path} include a seed that diverged. Choose others with --seed and --seeds.")
    if source.game.dtype == torch.float64 and setup.settings["trainer"]["precision"] == 64:
        model.to(torch.float64)
    model.notes.append(f"Started from the weights of {path}: {', '.join(model.load_weights(source, rows))}.")


def train_here(
    setup: Setup,
    folder: RunFolder,
    checkpoint: Path | None,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
) -> None:
    """This process's part of the training."""
    trainer = setup.build_trainer(folder.path, callbacks, loggers)
    try:
        trainer.fit(setup.model, ckpt_path=checkpoint and checkpoint.absolute(), weights_only=True)
    except SystemExit:  # Lightning's answer to a KeyboardInterrupt
        if not setup.model.stop_signal:
            raise
    if setup.model.stop_signal and not setup.model.finished:
        raise Interrupted(setup.model.stop_signal, folder.path)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's start-up notes, and its warnings about choices that are deliberate here.

    Afterwards, undo its process-wide switch to deterministic kernels.
    """
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    determinism = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "LightningCLI's args parameter")
        warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended before the epoch ended")
        warnings.filterwarnings("ignore", r".*isinstance\(treespec, LeafSpec\)")
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="jsonargparse|lightning")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(determinism[0], warn_only=determinism[1])
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


def _train(
    setup: Setup,
    folder: RunFolder,
    checkpoint: Path | None,
    lock: int,
    callbacks: Sequence[Callback],
    loggers: Sequence[Logger],
) -> None:
    devices = setup.settings["trainer"]["devices"]
    if devices == 1:
        train_here(setup, folder, checkpoint, callbacks, loggers)
        return
    statuses = run_ranks(["-m", "lightning_marl.api.rank", str(folder.path), str(checkpoint or "")], devices, [lock])
    # A rank that a signal reached before training began was ended by it, and has a negative status.
    signals = [number for number in STOP_SIGNALS if 128 + number in statuses or -number in statuses]
    if signals:
        raise Interrupted(signals[0], folder.path)
    if any(statuses):
        if (summary := folder.read_summary()).get("status") == "diverged":
            raise DivergedError(summary["steps"])
        write_summary(folder, setup.model, "failed")
        raise RunError(
            f"the training processes ended with statuses {statuses}. The run in {folder.path} can be resumed."
        )


def _check_launch(setup: Setup, callbacks: Sequence[Callback], loggers: Sequence[Logger]) -> None:
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise ConfigError("fit starts its own processes. Run it once, without torchrun, and set trainer.devices.")
    if setup.settings["trainer"]["devices"] > 1 and (callbacks or loggers):
        raise ConfigError("callbacks and loggers cannot be sent to other processes. Use a Trainer with ExplicitDDP.")
    for name, extras, kind in (("callbacks", callbacks, Callback), ("loggers", loggers, Logger)):
        checks.instance(name, extras, Sequence)
        for extra in extras:
            checks.instance(name, extra, kind)
            if hasattr(extra, "attach"):
                extra.attach(setup.model)
    setup.model.check_trainer(setup.build_trainer(Path(), callbacks, loggers))


def _new_folder(setup: Setup, out: str | Path | None) -> RunFolder:
    return RunFolder.create(out, "{algorithm}-{game}".format(**setup.settings))


def _claim(folder: RunFolder, setup: Setup) -> None:
    try:
        folder.write_config(setup.settings)
    except RunError as error:
        raise ConfigError(f"{error} Choose another --out.") from error


def _branch(run: Run, setup: Setup, out: str | Path | None) -> Run:
    """A new folder that holds the run as it stood at its checkpoint."""
    folder = _new_folder(setup, out)
    if run._checkpoint is not None:
        write_atomically(folder.checkpoints / LAST, run._checkpoint[0].read_bytes())
        if run._folder is not None:
            write_atomically(folder.metrics.path, run._folder.metrics.content_until(_step(run)))
    _claim(folder, setup)
    return Run(folder.path)


def _finish_only(setup: Setup, folder: RunFolder, step: int) -> None:
    if folder.read_summary().get("status") == "finished" and folder.read_summary()["steps"] == step:
        warnings.warn(f"The run finished at step {step}. Raise trainer.max_steps to train on.", stacklevel=3)
    else:  # it was cut off between its last checkpoint and its summary
        folder.metrics.keep_until(step)
        write_summary(folder, setup.model, "finished", plots=setup.settings["recording"]["plots"])


def _step(run: Run) -> int:
    return 0 if run._checkpoint is None else int(run._checkpoint[1][CHECKPOINT_KEY]["iteration"])


def _refuse_changes(trained: Flat, wanted: Flat) -> None:
    wanted = gather_sampler(wanted)
    newly_fixed = dict.fromkeys(key for key in wanted if key.startswith(f"{OPPONENTS}."))
    for key, value in (newly_fixed | gather_sampler(trained)).items():
        if wanted.get(key) != value and (key in FIXED or key.partition(".")[0] not in FREE_SECTIONS):
            raise ConfigError(
                f"{key} cannot change from {value!r} to {wanted.get(key)!r} on resuming. "
                "Start a new run with --config and the run's config.yaml."
            )
