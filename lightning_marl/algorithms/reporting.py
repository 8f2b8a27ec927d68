"""Metrics on their way from training to loggers. Lightning's `self.log` is too slow for this."""

import copy
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import WandbLogger
from numpy.typing import NDArray
from torch import Tensor

from lightning_marl.data.statistics import by_agent, episode_metrics, prefixed
from lightning_marl.envs.game import Game
from lightning_marl.functional.processes import Processes


@dataclass
class Report:
    """Everything measured at one step. Arrays are `[seed]`."""

    step: int
    seconds: float
    seeds: tuple[int, ...]
    frames: NDArray[np.int64]
    diverged: NDArray[np.bool_]
    metrics: dict[str, NDArray[np.float64]] = field(default_factory=dict)

    def add(self, metrics: Mapping[str, Tensor]) -> None:
        if metrics:
            values = torch.stack([value.double().cpu() for value in metrics.values()]).numpy()
            self.metrics.update(zip(metrics, values, strict=True))

    def over_seeds(self) -> tuple[dict[str, float], dict[str, float]]:
        """Means and sample standard deviations over the seeds that have not diverged."""
        values = np.array(list(self.metrics.values())).reshape(len(self.metrics), len(self.seeds))
        valid = np.isfinite(values) & ~self.diverged
        counts = valid.sum(1)
        means = values.sum(1, where=valid) / counts.clip(1)
        spreads = np.sqrt(np.square(values - means[:, None]).sum(1, where=valid) / (counts - 1).clip(1))
        rows = list(zip(self.metrics, counts.tolist(), means.tolist(), spreads.tolist(), strict=True))
        return (
            {name: mean for name, count, mean, _ in rows if count} | {"train/diverged": float(self.diverged.mean())},
            {name: spread for name, count, _, spread in rows if count > 1},
        )


@runtime_checkable
class ReportListener(Protocol):
    """A callback or logger that wants every seed's metrics. It is called on rank 0 only."""

    def on_report(self, report: Report) -> None: ...


def selects(wanted: str, metric: str) -> bool:
    """Whether `wanted` is the metric's name, or some leading parts of it."""
    return f"{metric}/".startswith(f"{wanted.rstrip('/')}/")


def prepare_loggers(trainer: Trainer) -> None:
    """Call it before Lightning starts the loggers. A `WandbLogger` stays offline unless its user has chosen a mode."""
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if hasattr(callback, "before_loggers"):
            callback.before_loggers(trainer)
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger) and not os.environ.get("WANDB_MODE"):
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
            logger._wandb_init.setdefault("mode", "offline")


class Window:
    """What has been measured since the last logged step, kept on the training device."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._totals: dict[str, Tensor] = {}
        self._sums: dict[str, Tensor] = {}
        self._counts: dict[str, int] = {}
        self._scalars: dict[str, tuple[float, int]] = {}

    def add_totals(self, totals: Mapping[str, Tensor]) -> None:
        _accumulate(self._totals, totals)

    def add(self, metrics: Mapping[str, Tensor]) -> None:
        """Values `[seed]` or `[seed, agent]`, to be averaged."""
        _accumulate(self._sums, metrics)
        for name in metrics:
            self._counts[name] = self._counts.get(name, 0) + 1

    def add_scalar(self, name: str, value: float) -> None:
        """A value that all seeds share, to be averaged."""
        total, count = self._scalars.get(name, (0.0, 0))
        self._scalars[name] = total + value, count + 1

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.add_scalar(f"time/{name}", time.perf_counter() - start)

    def summarise(self, game: Game, learners: tuple[str, ...], processes: Processes) -> dict[str, Tensor]:
        totals = processes.sum_each(self._totals)
        metrics = prefixed("train", episode_metrics(game, totals))
        for name, total in processes.sum_each(self._sums).items():
            mean = total / (self._counts[name] * processes.size)
            metrics |= by_agent(name, learners, mean.expand(-1, len(learners))) if mean.ndim == 2 else {name: mean}
        for name, (value, count) in self._scalars.items():
            metrics[name] = torch.full_like(totals["steps"], value / count)
        return metrics

    def state_dict(self) -> dict[str, Any]:
        """It stays as it is when more is added, since values are replaced and never changed in place."""
        parts = {"totals": self._totals, "sums": self._sums, "counts": self._counts, "scalars": self._scalars}
        return {name: copy.copy(part) for name, part in parts.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._totals, self._sums = state["totals"], state["sums"]
        self._counts, self._scalars = state["counts"], state["scalars"]


def _accumulate(sums: dict[str, Tensor], values: Mapping[str, Tensor]) -> None:
    for name, value in values.items():
        value = value.detach()
        sums[name] = sums[name] + value if name in sums else value.to(torch.float64, copy=True)
