"""The built-in convolutional and recurrent networks, as ordinary modules for one agent and one seed."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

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


class PlainGRUCell(nn.GRUCell):
    """PyTorch's cell in plain operations. Under `vmap` its own kernel warns, and runs once per seed and agent."""

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        state = input.new_zeros(*input.shape[:-1], self.hidden_size) if hx is None else hx
        sizes = [2 * self.hidden_size, self.hidden_size]
        gates, candidate = linear(input, self.weight_ih, self.bias_ih).split_with_sizes(sizes, -1)
        state_gates, recalled = linear(state, self.weight_hh, self.bias_hh).split_with_sizes(sizes, -1)
        reset, keep = (gates + state_gates).sigmoid().chunk(2, -1)
        candidate = (candidate + reset * recalled).tanh()
        return candidate + keep * (state - candidate)


class PlainRNNCell(nn.RNNCell):
    """Like `PlainGRUCell`."""

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        state = input.new_zeros(*input.shape[:-1], self.hidden_size) if hx is None else hx
        total = linear(input, self.weight_ih, self.bias_ih) + linear(state, self.weight_hh, self.bias_hh)
        return total.tanh() if self.nonlinearity == "tanh" else total.relu()


def unfuse(module: nn.Module) -> None:
    """Make each of PyTorch's cells in `module` one of ours, with the same weights."""
    for layer in module.modules():
        if type(layer) is nn.GRUCell:
            layer.__class__ = PlainGRUCell
        elif type(layer) is nn.RNNCell:
            layer.__class__ = PlainRNNCell


class GRUCell(PlainGRUCell):
    """That cell, with the methods of a recurrent network."""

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
