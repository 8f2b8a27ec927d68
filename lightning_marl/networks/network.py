"""Independent networks for every seed and agent, evaluated together."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_marl.functional.streams import Stream
from lightning_marl.networks.layers import Dropout, Layer, LSTMCell


class Network(nn.Module):
    """Maps `[seed, agent, sample, *features]` to `[seed, agent, sample, outputs]`.

    All weights sit in one tensor `[seed, agent, weight]`, so an update rule sees plain vectors, and weights
    that are not yet the network's own can be passed to `forward`. With `agents=1` all agents share them.
    """

    def __init__(self, layers: Sequence[Layer], agents: int, stream: Stream) -> None:
        super().__init__()
        self.layers = tuple(layers)
        self._sizes = [rows * columns for layer in layers for rows, columns in layer.shapes]
        widths = [sum(rows * columns for rows, columns in layer.shapes) for layer in layers]
        parts = [layer.initial(stream.uniform(agents, width)) for layer, width in zip(layers, widths, strict=True)]
        self.weights = nn.Parameter(torch.cat(parts, -1))

    def forward(self, x: Tensor, weights: Tensor | None = None, dropout: Dropout | None = None) -> Tensor:
        y = x.flatten(0, 1)
        for layer, matrices in zip(self.layers, self._unpack(x, weights), strict=True):
            y = layer(y if dropout is None or layer is self.layers[0] else dropout(y), *matrices)
        return y.view(*x.shape[:3], -1)

    def _unpack(self, x: Tensor, weights: Tensor | None) -> list[list[Tensor]]:
        flat = self.weights if weights is None else weights
        parts = iter(flat.expand(*x.shape[:2], -1).flatten(0, 1).split(self._sizes, -1))
        return [[next(parts).unflatten(-1, shape) for shape in layer.shapes] for layer in self.layers]

    def extra_repr(self) -> str:
        return ", ".join(map(repr, self.layers))


class RecurrentNetwork(Network):
    """An encoder, an LSTM and an output layer. Its memory is the hidden and cell states side by side."""

    def __init__(self, encoder: Sequence[Layer], cell: LSTMCell, head: Layer, agents: int, stream: Stream) -> None:
        super().__init__([*encoder, cell, head], agents, stream)
        self.cell = cell
        self.memory_width = 2 * cell.width

    def forward(self, x: Tensor, weights: Tensor | None = None, dropout: Dropout | None = None) -> Tensor:
        raise TypeError("a recurrent network needs its memory: call unroll")

    def unroll(
        self, x: Tensor, memory: Tensor, done: Tensor | None = None, weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Run over `x` `[seed, agent, env, time, *features]` from `memory` `[seed, agent, env, memory_width]`.

        Memory is cleared after each step where `done` `[seed, 1, env, time]` holds. Returns the outputs and
        the final memory.
        """
        *front, head_weights = self._unpack(x, weights)
        y = x.flatten(2, 3).flatten(0, 1)
        for layer, matrices in zip(self.layers, front, strict=False):
            y = layer(y, *matrices)
        hidden, cell = memory.flatten(0, 1).chunk(2, -1)
        keep = None if done is None else ~done.expand(x.shape[:4]).flatten(0, 1)
        outputs = []
        for t, gates in enumerate(y.unflatten(1, x.shape[2:4]).unbind(2)):
            hidden, cell = self.cell.advance(gates, hidden, cell, *front[-1])
            outputs.append(hidden)
            if keep is not None:
                hidden, cell = hidden * keep[..., t, None], cell * keep[..., t, None]
        y = self.layers[-1](torch.stack(outputs, 2).flatten(1, 2), *head_weights)
        return y.view(*x.shape[:4], -1), torch.cat([hidden, cell], -1).view(memory.shape)
