"""What every algorithm shares: the collector, the clock, divergence, reports and checkpoint state."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.core.mixins.hparams_mixin import _given_hyperparameters
from lightning.pytorch.utilities import move_data_to_device, rank_zero_warn
from pydantic import Field
from tensordict import TensorDictBase
from torch import Tensor, nn
from torch.optim import Optimizer

from lightning_marl.adapters.external import ExternalGame
from lightning_marl.algorithms.description import described, hyperparameters, plain_options, without_paths
from lightning_marl.algorithms.monitoring import EVALUATED, LearningRates, Monitoring, check_monitors, monitors
from lightning_marl.algorithms.parts.copying import copied, copy_rows
from lightning_marl.algorithms.reporting import Report, ReportListener, Window, prepare_loggers
from lightning_marl.data.collector import Collector
from lightning_marl.data.statistics import batch_totals
from lightning_marl.envs.contract import require_shapes
from lightning_marl.envs.game import Box, Discrete, Game
from lightning_marl.errors import ConfigError, DivergedError, OptionError, RunError, require_choice
from lightning_marl.functional.processes import Processes
from lightning_marl.functional.streams import Stream
from lightning_marl.options import Count, validated
from lightning_marl.policies.policy import Policy
from lightning_marl.signatures import Configurable, refuse_unused
from lightning_marl.upgrade import CHECKPOINT_KEY as CHECKPOINT_KEY
from lightning_marl.upgrade import FORMAT, upgrade_checkpoint

Metrics = dict[str, Tensor]
MAX_SEEDS = 4096
Seed = Annotated[int, Field(ge=0, le=2**53)]
SeedCount = Annotated[int, Field(ge=1, le=MAX_SEEDS)]
BATCHES_PER_EPOCH = 100  # only when the Trainer has no max_steps
RESTARTED = "Resumed at step {} with new episodes, as the state of an external environment cannot be saved."
RESCORED = "The metrics before step {} were evaluated with {}."


class Algorithm(Configurable, LightningModule, ABC):
    """One `training_step` is one iteration: a collected batch and the updates that it earns.

    A subclass builds its networks and optimisers as attributes and implements `update` and `policy`. Every
    parameter and persistent buffer must have the seed as its first axis.

    Args:
        seed: the first seed.
        seeds: how many independent runs to train together.
        opponents: fixed policies for some seats; the algorithm learns all the others.
        num_envs: parallel environments per seed, over all processes.
        rollout_steps: steps per environment and batch, or None for whole episodes.
    """

    action_kinds: ClassVar[tuple[type[Discrete | Box], ...]] = (Discrete,)
    # Attributes that `update` and the policies read afresh each iteration, so that a schedule can set them.
    schedulable: tuple[str, ...] = ()
    upper_limits: ClassVar[Mapping[str, float]] = {"epsilon": 1.0}
    lower_limits: ClassVar[Mapping[str, float]] = {"alpha": 1e-6}
    acting_network: ClassVar[str] = "actor"
    # Whether its losses leave out the steps at which ("agents", "mask") is false. If not, it refuses a batch with any.
    masks_absent_agents = False

    @validated
    def __init__(
        self,
        game: Game,
        seed: Seed,
        seeds: SeedCount,
        opponents: Sequence[Policy],
        num_envs: Count,
        rollout_steps: Count | None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.hparams.update(without_paths(plain_options(self)))
        if not seed and _given_hyperparameters.get() is not None:  # A user's LightningCLI is building it.
            seed = self.hparams["seed"] = vars(self)["_arguments"]["seed"] = int(os.environ.get("PL_GLOBAL_SEED", 0))
        require_shapes(game)
        if not isinstance(game.action_spaces[0], self.action_kinds):
            kind = "discrete" if game.discrete else "continuous"
            raise ConfigError(f"{type(self).__name__} cannot learn this game's {kind} actions.")
        self.game, self.opponents = game, tuple(opponents)
        self.seeds = tuple(range(seed, seed + seeds))
        taken = {seat for opponent in opponents for seat in opponent.seats}
        self.seats = tuple(seat for seat in range(game.num_agents) if seat not in taken)
        if not self.seats:
            raise OptionError("opponents", "play every seat, which leaves nothing to learn.")
        self.num_envs = num_envs
        self.collector = Collector(game, self._players, self.seeds, num_envs, rollout_steps)
        self.processes = Processes()
        self.iteration = 0
        self.diverged: Tensor = nn.Buffer(torch.zeros(seeds, dtype=torch.bool))
        self.window = Window()
        # The resolved settings, when the run came from `fit`.
        self.settings: dict[str, Any] | None = None
        # The saved runs that play fixed seats, by the name that the settings give them. Checkpoints keep them.
        self.held_opponents: dict[str, dict[str, Any]] = {}
        # Facts about this run that its user should know, kept in the summary.
        self.notes: list[str] = []
        # What the evaluation's numbers mean, for the summary. The Evaluation callback sets these two.
        self.scoring: dict[str, Any] = {}
        self.evaluation_options: dict[str, Any] = {"episodes": 1024, "greedy": None, "exact": None}
        self.stop_signal = 0
        # Whether the work in hand may be cut short, since a copy of the last whole iteration can take its place.
        self.interruptible = False
        # Time spent collecting and updating, over all resumptions.
        self.seconds = 0.0
        self._played: Tensor = nn.Buffer(torch.zeros(2, seeds, dtype=torch.long), persistent=False)
        self.pending_report: Report | None = None
        self.last_report: Report | None = None
        self._announced: set[int] = set()
        self._restored: dict[str, Any] | None = None
        self._batch_requested, self._rollout_seconds = time.perf_counter(), 0.0

    @abstractmethod
    def update(self, batch: TensorDictBase) -> Mapping[str, Tensor]:
        """Learn from a batch. Returns metrics `[seed]` or `[seed, seat]`, to be averaged over processes."""

    @abstractmethod
    def policy(self, greedy: bool | None = None) -> Policy:
        """The learned seats' policy without exploration noise; None leaves `greedy` to the method."""

    def exploring_policy(self) -> Policy:
        """The policy with its exploration noise."""
        return self.policy()

    def collecting_policy(self) -> Policy:
        """The policy that collects this iteration's batch."""
        return self.exploring_policy()

    def policy_metrics(self) -> Metrics:
        """Metrics `[seed]` that describe the policy, reported with each evaluation."""
        return {}

    def check_trainer(self, trainer: Trainer) -> None:
        """Refuse a Trainer that would give wrong results, or ignore a callback."""
        if trainer.world_size > 1 and not getattr(trainer.strategy, "leaves_module_unwrapped", False):
            raise ConfigError("several processes need strategy=lightning_marl.ExplicitDDP(); plain DDP would diverge.")
        require_choice("precision", trainer.precision, ("32-true", "64-true"))
        require_choice("accelerator", trainer.strategy.root_device.type, ("cpu", "cuda"))
        check_monitors(trainer)
        for part in (self, self.game, *trainer.callbacks):  # type: ignore[attr-defined]
            if isinstance(part, Configurable):
                refuse_unused(part)
        for name, tensor in self._own_state().items():
            if tensor.shape[:1] != (len(self.seeds),):
                raise ConfigError(f"{name} has shape {list(tensor.shape)}, but its first axis must be the seed.")
        self.check_resources(trainer.world_size, trainer.strategy.root_device)

    def check_resources(self, processes: int, device: torch.device) -> None:
        """Refuse a set-up that cannot run, before anything is written."""
        if self.num_envs % processes:
            nearest = max(1, round(self.num_envs / processes)) * processes
            raise OptionError("num_envs", f"must divide among {processes} processes; try {nearest}.")
        if isinstance(self.game, ExternalGame):
            self.game.check_num_envs(len(self.seeds), self.num_envs, processes)

    def process_state(self) -> dict[str, Any]:
        """What a checkpoint must hold for this process, beyond parameters, buffers and optimisers."""
        return {}

    def load_process_state(self, state: dict[str, Any]) -> None:
        """Take back what `process_state` gave, with its tensors on the CPU."""

    def mark_process_state(self) -> Callable[[], None]:
        """Returns a function that undoes the next iteration's changes to `process_state`. This one copies it all."""
        state = copied(self.process_state())
        return lambda: self.load_process_state(move_data_to_device(state, torch.device("cpu")))

    def mark(self) -> Callable[[], None]:
        """Returns a function that undoes the next iteration, however far it came, but for the optimisers' part."""
        self._take_restored()
        state, played = copied(self._own_state()), self._played.clone()
        collector, window = copied(self.collector.state_dict()), self.window.state_dict()
        progress, restore_process_state = (self.iteration, self.seconds), self.mark_process_state()

        def restore() -> None:
            self.load_state_dict(state, strict=False)
            self._played.copy_(played)
            self.collector.load_state_dict(collector)
            self.window.load_state_dict(window)
            (self.iteration, self.seconds), self.pending_report = progress, None
            restore_process_state()

        return restore

    def load_weights(self, source: "Algorithm", rows: list[int]) -> list[str]:
        """Copy those networks of `source` that match ours; our seed k gets its row `rows[k]`. Returns their names."""
        theirs, loaded = dict(source.named_children()), []
        for name, child in self.named_children():
            if name in theirs and copy_rows(theirs[name], child, rows):
                loaded.append(name)
        for name in (self.acting_network, "normaliser"):
            if name not in loaded and (name in theirs or getattr(self, name, None) is not None):
                ours = getattr(self, name, None)
                found, needed = theirs.get(name, "missing"), ours or "none"
                raise ConfigError(f"the weights do not fit: their {name} is {found}, and this run needs {needed}.")
        return loaded

    def initial_stream(self, network: str) -> Stream:
        """Noise for a network's initial weights: the same on every process and device."""
        return Stream(self.seeds, "initialise", network)

    def stream(self, purpose: str) -> Stream:
        """Noise for this iteration and process."""
        key = purpose, self.processes.rank, self.iteration
        return Stream(self.seeds, *key, device=self.game.device, dtype=self.game.dtype)

    def collect(self, policy: Policy) -> TensorDictBase:
        """A further batch within an iteration, counted like the first."""
        batch = self.collector.collect([policy, *self.opponents])
        self._count(batch)
        return batch

    def iterate(self, batch: TensorDictBase) -> None:
        """One iteration, without a Trainer. A seed that turns non-finite keeps its last finite state."""
        self._count(batch)
        state = self._learned_state()
        before = [tensor.clone() for tensor in state]
        with self.window.timing("update"):
            metrics = self.update(batch)
            if self.iteration == 0:
                self._check_metrics(metrics)
            self.window.add(metrics)
        self.diverged.logical_or_(
            ~torch.stack([tensor.reshape(len(tensor), -1).sum(1) for tensor in state]).sum(0).isfinite()
        )
        for tensor, old in zip(state, before, strict=True):
            torch.where(self.diverged.view(-1, *[1] * (tensor.ndim - 1)), old, tensor, out=tensor)
        self.iteration += 1

    @property
    def finished(self) -> bool:
        return self.trainer.global_step == self.trainer.max_steps

    def played(self) -> Tensor:
        """Frames and episodes so far, `[2, seed]`, on the CPU. Every process must call it."""
        return self.processes.sum(self._played).to("cpu", copy=True)

    def report(self, metrics: Mapping[str, Tensor]) -> None:
        """Add metrics `[seed]` to this step's report. Every process must call it."""
        if self.pending_report is None:
            frames, episodes = self.played()
            diverged = self.diverged.cpu().numpy().copy()
            self.pending_report = Report(self.iteration, self.seconds, self.seeds, frames.numpy(), diverged)
            self.pending_report.add({"train/episodes": episodes})
        self.pending_report.add(metrics)

    def send_report(self) -> None:
        """Hand this step's report, if there is one, to the loggers and listeners."""
        report, self.pending_report = self.pending_report, None
        if report is None:
            return
        self.last_report, (means, _) = report, report.over_seeds()
        self.trainer.callback_metrics.update(zip(means, torch.tensor(list(means.values())), strict=True))
        if self.processes.rank == 0:
            for logger in self.trainer.loggers:
                logger.log_metrics(means, step=report.step)
            for listener in (*self.trainer.loggers, *self.trainer.callbacks):  # type: ignore[attr-defined]
                if isinstance(listener, ReportListener):
                    listener.on_report(report)
        self._announce_divergence(report)

    # Lightning's hooks.

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: str | torch.device | None = None,
        *,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **kwargs: Any,
    ) -> Self:
        """The model as it was trained, with its game and its opponents. Keyword arguments replace the saved ones.

        It is on the CPU, unless `map_location` names a device. Whatever `weights_only` says, no code is unpickled.
        """
        from lightning_marl.runs.loading import load_model

        model = load_model(cls, checkpoint_path, strict is not False, kwargs).to(map_location or "cpu")
        model.on_fit_start()
        return model  # type: ignore[return-value]

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        self.check_trainer(trainer)
        if int(os.environ.get("PL_GLOBAL_SEED", 0)) and "seed" not in vars(self)["_arguments"]:
            rank_zero_warn(f"seed_everything does not reach {type(self).__name__}, whose seed is 0. Pass it seed=.")
        self.save_hyperparameters({**self.hparams, **without_paths(hyperparameters(self))})
        trainer.limit_val_batches = float(stage != "fit")  # during training, the Evaluation callback takes its place
        if trainer.min_steps and trainer.min_epochs == 1:  # Lightning adds this, which would put off any stop
            trainer.fit_loop.min_epochs = 0
        self.to(torch.float64 if trainer.precision == "64-true" else torch.float32)
        self.processes = Processes(trainer.global_rank, trainer.world_size)
        self.collector.num_envs = self.num_envs // trainer.world_size
        self.collector.key = ("collect", trainer.global_rank)
        self.collector.batches = trainer.max_steps if trainer.max_steps > 0 else BATCHES_PER_EPOCH

    def configure_callbacks(self) -> list[Callback]:
        from lightning_marl.callbacks.evaluation import Evaluation  # type: ignore[import-not-found]

        prepare_loggers(self.trainer)
        trainer, added = self.trainer, list[Callback]()
        given = trainer.callbacks  # type: ignore[attr-defined]
        needs_evaluation = trainer.state.fn != "fit" or monitors(trainer, EVALUATED)
        if needs_evaluation and not any(isinstance(each, Evaluation) for each in given):
            added.append(Evaluation(**self.evaluation_options))
        if isinstance(self.game, ExternalGame):
            added.append(_KeepOpen(self.game))
        if monitors(trainer):
            added.append(Monitoring())
        return added + [LearningRates(each) for each in given if isinstance(each, LearningRateMonitor)]

    def configure_optimizers(self) -> list[Optimizer]:
        return [_Clock(), *(value for value in vars(self).values() if isinstance(value, Optimizer))]

    def train_dataloader(self) -> Collector:
        return self.collector

    def val_dataloader(self) -> range:
        return range(1)

    def validation_step(self, batch: int) -> None:
        """There is nothing to do, as the Evaluation callback plays the episodes."""

    test_dataloader, test_step = val_dataloader, validation_step

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if not isinstance(batch, TensorDictBase):
            return batch
        self._rollout_seconds = time.perf_counter() - self._batch_requested
        # It was collected on the device, but Lightning's 64-bit mode rebuilds it without its shape.
        return batch if batch.batch_dims else batch.auto_batch_size_(3)

    def on_train_start(self) -> None:
        self._take_restored()
        self.send_report()
        self._batch_requested = time.perf_counter()

    def on_train_epoch_start(self) -> None:
        self._batch_requested = time.perf_counter()

    def on_fit_start(self) -> None:
        for opponent in self.opponents:
            opponent.to(self.game.device, self.game.dtype)

    on_validation_start = on_test_start = on_fit_start

    def training_step(self, batch: TensorDictBase, batch_idx: int) -> None:
        self.window.add_scalar("time/rollout", self._rollout_seconds)
        began = time.perf_counter()
        self.iterate(batch)
        self.seconds += self._rollout_seconds + time.perf_counter() - began
        self.trainer.strategy._lightning_optimizers[0].step()
        on_rhythm = self.iteration % self.trainer.log_every_n_steps == 0  # type: ignore[attr-defined]
        if on_rhythm or self.finished:
            learners = tuple(self.game.agents[seat] for seat in self.seats)
            self.report(self.window.summarise(self.game, learners, self.processes))
        if on_rhythm:  # otherwise an extended run would log a shorter window than an unbroken one
            self.window.clear()

    def on_train_batch_end(self, outputs: object, batch: object, batch_idx: int) -> None:
        self.send_report()
        self._batch_requested = time.perf_counter()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        own = {"collector": self.collector.state_dict(), "window": self.window.state_dict(), "played": self._played}
        own["algorithm"] = self.process_state()
        ranks: list[Any] = [None] * self.processes.size
        ranks[self.processes.rank] = own = move_data_to_device(own, torch.device("cpu"))
        if self.processes.size > 1 and not self.trainer.interrupted:  # after an error the others may not answer
            torch.distributed.all_gather_object(ranks, own)
        checkpoint[CHECKPOINT_KEY] = {
            "format": FORMAT,
            "settings": self.settings or described(self),
            "opponents": self.held_opponents,
            "seeds": list(self.seeds),
            "iteration": self.iteration,
            "seconds": self.seconds,
            "notes": self.notes,
            "layout": self.game.layout.to_plain() if isinstance(self.game, ExternalGame) else None,
            "ranks": ranks,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        upgrade_checkpoint(checkpoint)
        saved = checkpoint[CHECKPOINT_KEY]
        if tuple(saved["seeds"]) != self.seeds:
            raise RunError(f"the checkpoint holds seeds {saved['seeds']}, not {list(self.seeds)}.")
        if self._trainer is None or self.trainer.state.fn != "fit":  # only the weights are wanted
            return
        if len(saved["ranks"]) != self.processes.size:
            raise RunError(f"the checkpoint resumes on {len(saved['ranks'])} processes, not {self.processes.size}.")
        self.iteration, self.seconds = saved["iteration"], saved["seconds"]
        if self.iteration and self.collector.external is not None and self.collector.rollout_steps is not None:
            self.notes.append(RESTARTED.format(self.iteration))
            rank_zero_warn(self.notes[-1])
        old, new = ((each or {}).get("evaluation", {}) for each in (saved["settings"], self.settings))
        changed = [
            f"evaluation.{key} {old[key]}" for key in old if key != "every" and new.get(key, old[key]) != old[key]
        ]
        if self.iteration and changed:
            step = self.iteration + (self.iteration != self.trainer.max_steps)  # a finished run is evaluated again
            self.notes.append(RESCORED.format(step, ", ".join(changed)))
        self.notes = list(dict.fromkeys([*saved["notes"], *self.notes]))
        self._restored = saved["ranks"][self.processes.rank]
        self._played.copy_(self._restored["played"])

    def _take_restored(self) -> None:
        """This waits until training starts, as before then Lightning may give every process rank 0's collector."""
        if self._restored is not None:
            self.collector.load_state_dict(self._restored["collector"])
            self.window.load_state_dict(move_data_to_device(self._restored["window"], self.device))
            self.load_process_state(self._restored["algorithm"])
            self._restored = None

    def _players(self) -> list[Policy]:
        return [self.collecting_policy(), *self.opponents]

    def _count(self, batch: TensorDictBase) -> None:
        if self.game.agents_leave and not self.masks_absent_agents:
            self._refuse_absence(batch)
        totals = batch_totals(batch)
        self.window.add_totals(totals)
        self._played.add_(torch.stack([totals["steps"], totals["episodes"]]))

    def _check_metrics(self, metrics: object) -> None:
        method, seeds, seats = f"{type(self).__name__}.update", len(self.seeds), len(self.seats)
        if not isinstance(metrics, Mapping):
            raise ConfigError(f"{method} must return a dictionary of metrics, if only an empty one.")
        for name, value in metrics.items():
            if not (isinstance(value, Tensor) and value.shape in ((seeds,), (seeds, 1), (seeds, seats))):
                found = f"has shape {list(value.shape)}" if isinstance(value, Tensor) else f"is {value!r}"
                raise ConfigError(
                    f"{method}: the metric {name!r} {found}, "
                    f"but must be a tensor of shape [{seeds}] or [{seeds}, {seats}]: [seed] or [seed, seat]."
                )

    def _refuse_absence(self, batch: TensorDictBase) -> None:
        absent = (batch["collector", "mask"][..., None] & ~batch["agents", "mask"]).flatten(0, 2).any(0)
        if absent.any():
            raise ConfigError(
                f"{self.game.agents[int(absent.nonzero()[0])]} is absent for part of an episode, and "
                f"{type(self).__name__} needs every agent at every step. Use ippo, mavpg, iql or maddpg, for instance."
            )

    def _learned_state(self) -> list[Tensor]:
        return [tensor for tensor in self._own_state().values() if tensor.is_floating_point()]

    def _own_state(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.state_dict().items() if not name.startswith("game.")}

    def _announce_divergence(self, report: Report) -> None:
        diverged = {seed for seed, flag in zip(self.seeds, report.diverged, strict=True) if flag}
        if len(diverged) == len(self.seeds):
            raise DivergedError(report.step)
        if fresh := sorted(diverged - self._announced):
            rank_zero_warn(f"Seeds {fresh} diverged by step {report.step} and keep their last finite weights.")
            self._announced = diverged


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


class _Clock(Optimizer):
    """Lightning's `global_step` counts optimiser steps; stepping only this one makes it count iterations."""

    def __init__(self) -> None:
        super().__init__([torch.zeros(())], {})

    def step(self, closure: Callable[[], Any] | None = None) -> None:  # type: ignore[override]
        if closure is not None:
            closure()
