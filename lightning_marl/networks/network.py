"""Independent networks for every seed and agent, evaluated together."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_marl.functional.capacity import require_memory
from lightning_marl.functional.streams import Stream
from lightning_marl.networks.backpropagation import DenseChain, is_dense_chain
from lightning_marl.networks.layers import Dropout, Layer, LSTMCell
from lightning_marl.networks.standardiser import Standardiser

Matrices = list[list[Tensor]]


class Network(nn.Module):
    """Maps `[seed, agent, sample, *features]` to `[seed, agent, sample, outputs]`.

    All weights sit in one tensor `[seed, agent, weight]`, so an update rule sees plain vectors, and weights
    that are not yet the network's own can be passed to `forward`. With `agents=1` all agents share them.

    Attributes:
        standardiser: if set, inputs pass through it first.
    """

    def __init__(self, layers: Sequence[Layer], agents: int, stream: Stream) -> None:
        super().__init__()
        self.layers = tuple(layers)
        self._sizes = [rows * columns for layer in layers for rows, columns in layer.shapes]
        counts = [sum(rows * columns for rows, columns in layer.shapes) for layer in layers]
        require_memory("cpu", 4, weights=stream.size * agents * sum(counts))
        parts = [layer.initial(stream.uniform(agents, count)) for layer, count in zip(layers, counts, strict=True)]
        self.weights = nn.Parameter(torch.cat(parts, -1))
        self.standardiser: Standardiser | None = None
        self._views: Matrices | None = None
        self._dense = is_dense_chain(layers)

    def forward(self, x: Tensor, weights: Tensor | None = None, dropout: Dropout | None = None) -> Tensor:
        seeds, agents, samples = x.shape[:3]
        y = self._inputs(x).reshape(seeds * agents, samples, -1).mT
        for layer, matrices in zip(self.layers, self._matrices(agents, weights), strict=True):
            y = layer(y if dropout is None or layer is self.layers[0] else dropout(y), *matrices)
        return y.view(seeds, agents, -1, samples).mT

    def first_order(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """A faster `forward`, for a result that is differentiated only once."""
        if not self._dense:
            return self.forward(x, weights)
        with torch.no_grad():
            matrices = self._matrices(x.shape[1], weights)
        flat = self.weights if weights is None else weights
        return DenseChain.apply(self._inputs(x), flat, self.layers, matrices)  # type: ignore[no-any-return, no-untyped-call]

    def head_weights(self) -> Tensor:
        """The last layer's part of `weights`, as a view without gradient."""
        return self.weights.data[..., -sum(rows * columns for rows, columns in self.layers[-1].shapes) :]

    def start_from(self, source: "Network", rows: list[int]) -> bool:
        """Act as those seeds of `source` do, if this network can. Returns whether it can."""
        ours, theirs = self.standardiser, source.standardiser
        if self.extra_repr() != source.extra_repr() or self.weights.shape[1:] != source.weights.shape[1:]:
            return False
        if ours is None:
            if theirs is not None and not theirs.is_identity:
                return False
        elif theirs is None:
            ours.freeze_as_identity()
        else:
            ours.load_state_dict({name: value[rows] for name, value in theirs.state_dict().items()})
        self.weights.data.copy_(source.weights.data[rows])
        return True

    def _inputs(self, x: Tensor) -> Tensor:
        return x if self.standardiser is None else self.standardiser.forward(x.flatten(3))

    def _matrices(self, agents: int, weights: Tensor | None) -> Matrices:
        if weights is not None:
            return self._unpack(weights, agents)
        own = self.weights
        if (own.requires_grad and torch.is_grad_enabled()) or own.shape[1] != agents:
            return self._unpack(own, agents)
        # Making the views costs as much as a small product. They follow every change made in place.
        if self._views is None or self._views[0][0].data_ptr() != own.data_ptr():
            with torch.inference_mode(False):
                self._views = self._unpack(own.detach(), agents)
        return self._views

    def _unpack(self, flat: Tensor, agents: int) -> Matrices:
        stacked = flat if flat.shape[1] == agents else flat.expand(-1, agents, -1)
        parts = iter(stacked.flatten(0, 1).split_with_sizes(self._sizes, -1))
        return [[next(parts).view(-1, *shape) for shape in layer.shapes] for layer in self.layers]

    def extra_repr(self) -> str:
        return ", ".join(map(repr, self.layers))


class RecurrentNetwork(Network):
    """An encoder, an LSTM and an output layer. Its memory is the hidden and cell states side by side."""

    def __init__(self, encoder: Sequence[Layer], cell: LSTMCell, head: Layer, agents: int, stream: Stream) -> None:
        super().__init__([*encoder, cell, head], agents, stream)
        self.cell = cell
        self.memory_size = 2 * cell.size

    def forward(self, x: Tensor, weights: Tensor | None = None, dropout: Dropout | None = None) -> Tensor:
        raise TypeError("a recurrent network needs its memory: call unroll")

    def unroll(
        self, x: Tensor, memory: Tensor, done: Tensor | None = None, weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Run over `x` `[seed, agent, env, time, *features]` from `memory` `[seed, agent, env, memory_size]`.

        Memory is cleared after each step where `done` `[seed, 1, env, time]` holds. Returns the outputs and
        the final memory.
        """
        seeds, agents, envs, steps = x.shape[:4]
        *front, head_weights = self._matrices(agents, weights)
        y = self._inputs(x.transpose(2, 3).flatten(2, 3)).reshape(seeds * agents, steps * envs, -1).mT
        for layer, matrices in zip(self.layers, front, strict=False):
            y = layer(y, *matrices)
        hidden, cell = memory.flatten(0, 1).mT.chunk(2, 1)
        keep = None if done is None else ~done.expand(x.shape[:4]).flatten(0, 1)[:, None]
        outputs = []
        for t, gates in enumerate(y.split(envs, 2)):
            hidden, cell = self.cell.advance(gates, hidden, cell, *front[-1])
            outputs.append(hidden)
            if keep is not None:
                hidden, cell = hidden * keep[..., t], cell * keep[..., t]
        y = self.layers[-1](torch.cat(outputs, 2), *head_weights).view(seeds, agents, -1, steps, envs)
        return y.transpose(2, 4), torch.cat([hidden, cell], 1).mT.reshape(memory.shape)
