"""The metrics of one step, as loggers and callbacks get them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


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


def selects(wanted: str, metric: str) -> bool:
    """Whether `wanted` is the metric's name, or some leading parts of it."""
    return f"{metric}/".startswith(f"{wanted.rstrip('/')}/")
