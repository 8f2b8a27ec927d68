"""A weight on the cost of gifts that follows the collective return."""

import torch
from torch import Tensor, nn


class AdaptiveCost(nn.Module):
    """Each seed's weight rises by `step` when its return has improved, falls otherwise, and stays in [0, 1]."""

    def __init__(self, seeds: int, start: float) -> None:
        super().__init__()
        self.weight: Tensor = nn.Buffer(torch.full((seeds,), start))
        self.step: Tensor = nn.Buffer(torch.zeros(seeds))
        self.last_return: Tensor = nn.Buffer(torch.zeros(seeds))

    def adapt(self, collective_return: Tensor) -> None:
        self.weight.add_(torch.where(collective_return > self.last_return, self.step, -self.step)).clamp_(0, 1)
        self.last_return.copy_(collective_return)
