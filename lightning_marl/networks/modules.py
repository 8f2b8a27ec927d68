"""The built-in convolutional and recurrent networks, as ordinary modules for one agent and one seed."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from lightning_marl.networks.dense import Activation

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh}


def hidden_layers(sizes: Sequence[int], activation: Activation) -> list[nn.Module]:
    return [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), ACTIVATIONS[activation]())]


class LSTMCell(nn.Module):
    """An LSTM's step that can run for all seeds at once, which `torch.nn.LSTMCell` cannot.

    Its state is one tensor `[batch, 2 × hidden_size]`: the hidden state, which is also the output, and then the cell's.
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.from_input = nn.Linear(input_size, 4 * hidden_size)
        self.from_hidden = nn.Linear(hidden_size, 4 * hidden_size, bias=False)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -(hidden_size**-0.5), hidden_size**-0.5)

    def initial_state(self, batch: int) -> Tensor:
        return self.from_input.weight.new_zeros(batch, 2 * self.hidden_size)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The output `[batch, hidden_size]`, and the next state."""
        hidden, cell = state.chunk(2, -1)
        write, keep, candidate, read = (self.from_input(x) + self.from_hidden(hidden)).chunk(4, -1)
        cell = keep.sigmoid() * cell + write.sigmoid() * candidate.tanh()
        hidden = read.sigmoid() * cell.tanh()
        return hidden, torch.cat([hidden, cell], -1)


class GRUCell(nn.GRUCell):
    """PyTorch's cell, with the methods of a recurrent network."""

    def initial_state(self, batch: int) -> Tensor:
        return self.weight_hh.new_zeros(batch, self.hidden_size)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        state = super().forward(x, state)
        return state, state


class Gain(nn.Module):
    """A learned factor on a user's critic, through which its outputs can be rescaled whatever its last layer is."""

    def __init__(self) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        return self.gain * x
