"""The bound on what anticipating or shaping the others adds to an agent's own gradient."""

from typing import Literal

import torch
from torch import Tensor

from lightning_marl import checks
from lightning_marl.algorithms.base import Metrics
from lightning_marl.errors import IdleOptionError

MaxCorrection = float | Literal["auto"] | None
FOR_NETWORKS = 0.5


def correction_limit(option: MaxCorrection, network: bool, has_term: bool) -> float | None:
    """The option `max_correction` as a number, or None for no bound."""
    if option == "auto":
        return FOR_NETWORKS if network and has_term else None
    if option is not None and not has_term:
        raise IdleOptionError("max_correction", "has no effect, as nobody anticipates or shapes another learner.")
    return None if option is None else checks.number("max_correction", option, 0)


def bound_correction(
    gradient: Tensor, direction: Tensor, limit: float | None, rate: Tensor | float = 1.0
) -> tuple[Tensor, Metrics]:
    """g + d min(1, limit ‖rate g‖ / ‖rate d‖) with d = direction − g, for vectors `[seed, agent, weight]`.

    A sampled d has a heavy tail, and one unbounded step can undo a whole run's learning.
    """
    correction = direction - gradient
    first, second = (rate * gradient).norm(dim=-1), (rate * correction).norm(dim=-1)
    if limit is not None:
        kept = torch.where(second > limit * first, limit * first / second, 1)
        direction, second = gradient + kept[..., None] * correction, kept * second
    return direction, {"optim/correction_share": torch.where(second > 0, second / (first + second), 0)}
