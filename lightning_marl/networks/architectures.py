"""The named architectures of policies and critics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from lightning_marl.functional.streams import Stream
from lightning_marl.networks.layers import KERNEL, Activation, Convolution, Dense, Layer, LSTMCell, Table
from lightning_marl.networks.network import Network, RecurrentNetwork

Kind = Literal["mlp", "table", "conv", "lstm", "conv_lstm"]


def mlp(
    inputs: int,
    hidden: Sequence[int],
    outputs: int,
    agents: int,
    stream: Stream,
    activation: Activation = "relu",
    last_bound: float | None = None,
) -> Network:
    widths = (inputs, *hidden)
    layers = [Dense(before, after, activation) for before, after in pairwise(widths)]
    return Network([*layers, Dense(widths[-1], outputs, bound=last_bound)], agents, stream)


@dataclass(frozen=True)
class Architecture:
    kind: Kind
    observation_shape: tuple[int, ...]
    hidden: tuple[int, ...]
    activation: Activation
    filters: int
    table_std: float = 0.0

    @property
    def convolutional(self) -> bool:
        return self.kind in ("conv", "conv_lstm")

    @property
    def recurrent(self) -> bool:
        return self.kind in ("lstm", "conv_lstm")

    def policy(self, actions: int, agents: int, stream: Stream) -> Network:
        if self.kind == "table":
            return Network([Table(self.observation_shape[0], actions, self.table_std)], agents, stream)
        if not self.recurrent:
            return self._feed_forward(actions, agents, stream)
        encoder, width = self._encoder(() if self.convolutional else self.hidden[:-1])
        cell = LSTMCell(width, self.hidden[-1])
        return RecurrentNetwork(encoder, cell, Dense(cell.width, actions), agents, stream)

    def critic(self, agents: int, stream: Stream) -> Network:
        if self.kind == "table":
            return Network([Table(self.observation_shape[0], 1)], agents, stream)
        return self._feed_forward(1, agents, stream)

    def _feed_forward(self, outputs: int, agents: int, stream: Stream) -> Network:
        encoder, width = self._encoder(self.hidden)
        return Network([*encoder, Dense(width, outputs)], agents, stream)

    def _encoder(self, hidden: tuple[int, ...]) -> tuple[list[Layer], int]:
        """The layers up to the last hidden one, and the width that they end with."""
        layers: list[Layer] = []
        width = math.prod(self.observation_shape)
        if self.convolutional:
            channels, rows, columns = self.observation_shape
            convolution = Convolution(channels * KERNEL**2, self.filters, self.activation, plane=(rows, columns))
            layers, width = [convolution], convolution.width
        for size in hidden:
            layers.append(Dense(width, size, self.activation))
            width = size
        return layers, width
