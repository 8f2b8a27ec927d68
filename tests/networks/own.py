"""Small networks such as a user writes."""

import math

import torch
from torch import nn


class Net(nn.Sequential):
    """The built-in `mlp` with hidden [6] and tanh."""

    def __init__(self, observation_shape, outputs, width: int = 6):
        inputs = math.prod(observation_shape)
        super().__init__(nn.Flatten(), nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, outputs))


class Recurrent(nn.Module):
    """Its initial state is learned."""

    def __init__(self, observation_shape, outputs, width: int = 4):
        super().__init__()
        self.start = nn.Parameter(torch.randn(width))
        self.cell, self.head = nn.GRUCell(math.prod(observation_shape), width), nn.Linear(width, outputs)

    def initial_state(self, batch):
        return self.start.expand(batch, -1)

    def forward(self, observation, state):
        state = self.cell(observation.flatten(1), state)
        return self.head(state), state
