"""Layers as stateless recipes. Inputs are `[stack, sample, ...]` and weights `[stack, ...]`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import torch
from torch import Tensor

from lightning_marl.functional.streams import Stream, normal

Activation = Literal["relu", "tanh"]
# In place: each follows a matrix product whose result nothing else reads.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": torch.relu_, "tanh": torch.tanh_}
KERNEL = 3


class Layer(Protocol):
    @property
    def shapes(self) -> Sequence[tuple[int, int]]:
        """The shapes of the layer's weight matrices."""

    def initial(self, noise: Tensor) -> Tensor:
        """Initial weights from uniform noise of the same shape."""

    def __call__(self, x: Tensor, *weights: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Dense:
    """An affine map of the flattened input, initialised as `torch.nn.Linear` is, or within ±`bound`."""

    inputs: int
    outputs: int
    activation: Activation | None = None
    bound: float | None = field(default=None, repr=False, compare=False)

    @property
    def shapes(self) -> Sequence[tuple[int, int]]:
        return (self.inputs, self.outputs), (1, self.outputs)

    def initial(self, noise: Tensor) -> Tensor:
        return (2 * noise - 1) * (self.bound or 1 / math.sqrt(self.inputs))

    def __call__(self, x: Tensor, *weights: Tensor) -> Tensor:
        matrix, bias = weights
        y = torch.baddbmm(bias, x.flatten(2), matrix)
        return y if self.activation is None else ACTIVATIONS[self.activation](y)


class Convolution(Dense):
    """3×3 filters without padding over `[channel, row, column]`; `inputs` is the size of one patch."""

    def __call__(self, x: Tensor, *weights: Tensor) -> Tensor:
        patches = x.unfold(3, KERNEL, 1).unfold(4, KERNEL, 1).movedim(2, 4)
        return super().__call__(patches.reshape(len(x), -1, self.inputs), *weights).view(*x.shape[:2], -1)


@dataclass(frozen=True)
class Table:
    """One row of outputs for each one-hot input, starting at N(0, `std`²)."""

    rows: int
    outputs: int
    std: float = field(default=0.0, repr=False)

    @property
    def shapes(self) -> Sequence[tuple[int, int]]:
        return ((self.rows, self.outputs),)

    def initial(self, noise: Tensor) -> Tensor:
        return self.std * normal(noise)

    def __call__(self, x: Tensor, *weights: Tensor) -> Tensor:
        return torch.bmm(x, weights[0])


@dataclass(frozen=True)
class LSTMCell:
    """An LSTM unrolled by hand, because fused kernels have no second derivative."""

    inputs: int
    width: int

    @property
    def shapes(self) -> Sequence[tuple[int, int]]:
        return (self.inputs, 4 * self.width), (1, 4 * self.width), (self.width, 4 * self.width)

    def initial(self, noise: Tensor) -> Tensor:
        return (2 * noise - 1) / math.sqrt(self.width)

    def __call__(self, x: Tensor, *weights: Tensor) -> Tensor:
        """The input's share of the gates, for all steps in one product."""
        return torch.baddbmm(weights[1], x.flatten(2), weights[0])

    def advance(self, gates: Tensor, hidden: Tensor, cell: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
        write, keep, candidate, read = torch.baddbmm(gates, hidden, weights[2]).chunk(4, -1)
        cell = keep.sigmoid() * cell + write.sigmoid() * candidate.tanh()
        return read.sigmoid() * cell.tanh(), cell


@dataclass(frozen=True)
class Dropout:
    """Drops a share of the units, on each seed's own noise."""

    share: float
    stream: Stream

    def __call__(self, x: Tensor) -> Tensor:
        noise = self.stream.uniform(x.numel() // self.stream.size).view_as(x)
        return x * (noise >= self.share) / (1 - self.share)
