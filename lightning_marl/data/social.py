"""The social metrics of Perolat et al. (2017). Each is taken per episode, and averaged over those that have it."""

from collections.abc import Mapping
from typing import TypeVar

import torch
from torch import Tensor

SOCIAL_METRICS = ("efficiency", "equality", "sustainability")
EVALUATED_SOCIAL = tuple(f"eval/{name}" for name in SOCIAL_METRICS)
PREFIX = "social/"  # begins the totals `[..., 2]` that hold a metric's sum, and its count of episodes
Values = TypeVar("Values")


def equality(returns: Tensor) -> Tensor:
    """1 − the Gini coefficient of `[..., agent]`; NaN if a return is negative, or if all are 0."""
    agents, ordered = returns.shape[-1], returns.sort(-1).values
    # ΣᵢΣⱼ|Rᵢ − Rⱼ| / 2 adds a return for each lower one, and subtracts it for each higher one.
    gaps = (ordered * torch.arange(1 - agents, agents, 2, device=returns.device)).sum(-1)
    return (1 - gaps / (agents * returns.sum(-1))).where(ordered[..., 0] >= 0, torch.nan)


class PaidSteps:
    """Follows each agent's positive rewards through an episode that comes in pieces."""

    def __init__(self) -> None:
        self._played = 0
        self._sums: Tensor | None = None

    def add(self, reward: Tensor) -> None:
        """The next steps' rewards `[..., time, agent]`."""
        first, self._played = self._played + 1, self._played + reward.shape[-2]
        numbers = torch.arange(first, self._played + 1, device=reward.device, dtype=torch.float64)
        paid = (reward > 0).double()
        sums = torch.stack([(paid * numbers[:, None]).sum(-2), paid.sum(-2)])
        self._sums = sums if self._sums is None else self._sums.add_(sums)

    def sustainability(self) -> Tensor:
        """An agent's mean step number, from 1, averaged over the agents that were paid; NaN if none was."""
        assert self._sums is not None
        return (self._sums[0] / self._sums[1]).nanmean(-1)


def social_totals(totals: Mapping[str, Tensor], paid: PaidSteps) -> dict[str, Tensor]:
    """From the `totals` of single episodes. Those that did not end count in no metric."""
    values = totals["reward"].sum(-1) / totals["steps"], equality(totals["reward"]), paid.sustainability()
    counted = [~value.isnan() & (totals["episodes"] > 0) for value in values]
    return {
        PREFIX + name: torch.stack([value.where(counts, 0), counts.to(value.dtype)], -1)
        for name, value, counts in zip(SOCIAL_METRICS, values, counted, strict=True)
    }


def social_metrics(totals: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each `[seed]`, and NaN where no episode has it; none without `social_totals`."""
    sums = {name: totals[PREFIX + name] for name in SOCIAL_METRICS if PREFIX + name in totals}
    return {name: total[:, 0] / total[:, 1] for name, total in sums.items()}


def without_undefined(metrics: Mapping[str, Values]) -> dict[str, Values]:
    """An evaluation's metrics, less the social ones that no episode of any seed has."""
    return {
        name: values
        for name, values in metrics.items()
        if name not in EVALUATED_SOCIAL or not torch.as_tensor(values).isnan().all()
    }
