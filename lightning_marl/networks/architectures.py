"""The named architectures of policies and critics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from lightning_marl.functional.streams import Stream
from lightning_marl.networks.layers import (
    KERNEL,
    Activation,
    Bypass,
    Convolution,
    Dense,
    Layer,
    LookupTable,
    LSTMCell,
    WithDeviations,
)
from lightning_marl.networks.network import Network, RecurrentNetwork
from lightning_marl.networks.standardiser import Standardiser

Kind = Literal["mlp", "table", "conv", "lstm", "conv_lstm", "linear"]


def mlp(
    inputs: int,
    hidden: Sequence[int],
    outputs: int,
    agents: int,
    stream: Stream,
    activation: Activation = "relu",
    last_bound: float | None = None,
    glorot: bool = False,
) -> Network:
    sizes = (inputs, *hidden)
    layers = [Dense(before, after, activation, glorot=glorot) for before, after in pairwise(sizes)]
    last = Dense(sizes[-1], outputs, bound=last_bound, glorot=glorot and not last_bound)
    return Network([*layers, last], agents, stream)


@dataclass(frozen=True)
class Architecture:
    kind: Kind
    observation_shape: tuple[int, ...]
    hidden: tuple[int, ...]
    activation: Activation
    filters: int
    table_std: float = 0.0
    glorot: bool = False
    padded: bool = False  # a convolution keeps the size of its planes
    standardised: bool = False  # whether networks standardise their inputs, but for tables and linear policies

    @property
    def convolutional(self) -> bool:
        return self.kind in ("conv", "conv_lstm")

    @property
    def recurrent(self) -> bool:
        return self.kind in ("lstm", "conv_lstm")

    def policy(
        self, actions: int, agents: int, stream: Stream, log_std: float | None = None, extra: int = 0
    ) -> Network:
        """Logits, or given a `log_std` to start from, means and log deviations."""

        def head(layer: Layer) -> Layer:
            return layer if log_std is None else WithDeviations(layer, actions, log_std)

        if self.kind == "table":
            return Network([head(LookupTable(self.observation_shape[0], actions, self.table_std))], agents, stream)
        if self.kind == "linear":
            return Network([head(Dense(math.prod(self.observation_shape), actions, bias=False))], agents, stream)
        if not self.recurrent:
            encoder, size = self._encoder(self.hidden, extra)
            network = Network([*encoder, head(Dense(size, actions, glorot=self.glorot))], agents, stream)
            return self._standardising(network, extra)
        encoder, size = self._encoder(() if self.convolutional else self.hidden[:-1])
        cell = LSTMCell(size, self.hidden[-1])
        return self._standardising(RecurrentNetwork(encoder, cell, head(Dense(cell.size, actions)), agents, stream))

    def critic(self, agents: int, stream: Stream, views: int = 1, extra: int = 0) -> Network:
        """It reads the observations of `views` agents, then `extra` numbers."""
        if self.kind == "table":
            return Network([LookupTable(self.observation_shape[0], 1)], agents, stream)
        first, *rest = self.observation_shape
        return replace(self, observation_shape=(views * first, *rest)).feed_forward(1, agents, stream, extra)

    def feed_forward(
        self, outputs: int, agents: int, stream: Stream, extra: int = 0, last_bias: bool = True
    ) -> Network:
        """`extra` inputs follow the observation. With a convolution they join after the first hidden layer."""
        encoder, size = self._encoder(self.hidden, extra)
        network = Network([*encoder, Dense(size, outputs, bias=last_bias, glorot=self.glorot)], agents, stream)
        return self._standardising(network, extra)

    def _standardising(self, network: Network, extra: int = 0) -> Network:
        if self.standardised:
            shape = self.observation_shape
            planes = (shape[0], math.prod(shape[1:])) if self.convolutional else None
            seeds, agents, _ = network.weights.shape
            network.standardiser = Standardiser(seeds, agents, math.prod(shape) + extra, planes)
        return network

    def _encoder(self, hidden: tuple[int, ...], extra: int = 0) -> tuple[list[Layer], int]:
        """The layers up to the last hidden one, and the size that they end with."""
        layers: list[Layer] = []
        size = math.prod(self.observation_shape)
        if self.convolutional:
            channels, rows, columns = self.observation_shape
            convolution = Convolution(
                channels * KERNEL**2,
                self.filters,
                self.activation,
                glorot=self.glorot,
                plane=(rows, columns),
                padded=self.padded,
            )
            layers, size = [convolution], convolution.size
            if hidden:
                layers.append(Dense(size, hidden[0], self.activation, glorot=self.glorot))
                size, hidden = hidden[0], hidden[1:]
        layers = [Bypass(layer, extra) if extra else layer for layer in layers]
        sizes = (size + extra, *hidden)
        return [*layers, *(Dense(*pair, self.activation, glorot=self.glorot) for pair in pairwise(sizes))], sizes[-1]
