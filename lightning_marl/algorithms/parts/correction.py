"""The bound on what anticipating or shaping the others adds to an agent's own gradient."""

from typing import Literal

import torch
from torch import Tensor

from lightning_marl.algorithms.base import Metrics
from lightning_marl.options import NonNegative

MaxCorrection = NonNegative | Literal["auto"] | None
FOR_NETWORKS = 0.5


def correction_limit(option: MaxCorrection, network: bool) -> float | None:
    """The option `max_correction` as a number, or None for no bound."""
    if option == "auto":
        return FOR_NETWORKS if network else None
    return option


def bound_correction(
    gradient: Tensor, direction: Tensor, limit: float | None, lr: Tensor | float = 1.0
) -> tuple[Tensor, Metrics]:
    """Returns g + d min(1, limit ‖lr g‖ / ‖lr d‖), where d = direction − g. Vectors are `[seed, agent, weight]`.

    A sampled d has a heavy tail, and one unbounded step can undo a whole run's learning.
    """
    correction = direction - gradient
    first, second = (lr * gradient).norm(dim=-1), (lr * correction).norm(dim=-1)
    if limit is not None:
        kept = torch.where(second > limit * first, limit * first / second, 1)
        direction, second = gradient + kept[..., None] * correction, kept * second
    return direction, {"optim/correction_share": torch.where(second > 0, second / (first + second), 0)}
