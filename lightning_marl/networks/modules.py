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


class Recurrent(nn.Module):
    """An encoder, and then a cell."""

    def __init__(self, encoder: nn.Module, cell: LSTMCell | nn.GRUCell) -> None:
        super().__init__()
        self.encoder, self.cell = encoder, cell

    def initial_state(self, batch: int) -> Tensor:
        if isinstance(self.cell, LSTMCell):
            return self.cell.initial_state(batch)
        return self.cell.weight_hh.new_zeros(batch, self.cell.hidden_size)

    def forward(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        result = self.cell(self.encoder(observation), state)
        return (result, result) if isinstance(result, Tensor) else result


class Gain(nn.Module):
    """A learned factor on a user's critic, through which its outputs can be rescaled whatever its last layer is."""

    def __init__(self) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        return self.gain * x
