"""Networks of your own. Each is a plain module for one agent, and every seed and agent gets its own weights.

lightning-marl fit ippo coin --model.network examples/my_network.py:Net
lightning-marl fit ippo coin --model.network examples/my_network.py:Recurrent
"""

import math

from torch import nn


class Net(nn.Module):
    """Maps observations `[batch, *observation_shape]` to `[batch, outputs]`."""

    def __init__(self, observation_shape, outputs, width: int = 64):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Flatten(),
            nn.Linear(math.prod(observation_shape), width),
            nn.LayerNorm(width),
            nn.Tanh(),
            nn.Linear(width, outputs),
        )

    def forward(self, observation):
        return self.layers(observation)


class Recurrent(nn.Module):
    """A module with `initial_state` has memory. It takes one step at a time, and each episode starts it afresh."""

    def __init__(self, observation_shape, outputs, width: int = 32):
        super().__init__()
        self.cell = nn.GRUCell(math.prod(observation_shape), width)
        self.head = nn.Linear(width, outputs)

    def initial_state(self, batch):
        return self.head.weight.new_zeros(batch, self.cell.hidden_size)

    def forward(self, observation, state):
        state = self.cell(observation.flatten(1), state)
        return self.head(state), state
