"""Standardising a network's inputs."""

import torch
from torch import Tensor, nn

from lightning_marl.functional.processes import Processes

MOMENTUM, EPSILON = 0.1, 1e-5


class Normaliser(nn.Module):
    """Batch normalisation's running statistics, for inputs `[seed, agent, sample, feature]`.

    They serve in training as well as in acting, so an output never depends on the rest of its batch.
    """

    def __init__(self, seeds: int, agents: int, features: int) -> None:
        super().__init__()
        self.mean: Tensor = nn.Buffer(torch.zeros(seeds, agents, 1, features))
        self.variance: Tensor = nn.Buffer(torch.ones(seeds, agents, 1, features))

    def forward(self, x: Tensor, agents: list[int] | slice = slice(None)) -> Tensor:
        return (x - self.mean[:, agents]) * (self.variance[:, agents] + EPSILON).rsqrt()

    def track(self, x: Tensor, processes: Processes) -> None:
        mean = processes.sum(x.mean(2, keepdim=True)) / processes.size
        variance = processes.sum((x - mean).square().mean(2, keepdim=True)) / processes.size
        self.mean.lerp_(mean, MOMENTUM)
        self.variance.lerp_(variance, MOMENTUM)
