"""Layers as stateless recipes. Inputs are `[stack, feature, sample]` and weights `[stack, rows, columns]`.

Samples come last because products, softmaxes and maxima are several times slower along a short last axis.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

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
    """An affine map, initialised as `torch.nn.Linear` is, or within ±`bound`, or by Glorot's rule with no offset."""

    inputs: int
    outputs: int
    activation: Activation | None = None
    bias: bool = True
    bound: float | None = field(default=None, repr=False, compare=False)
    glorot: bool = field(default=False, repr=False, compare=False)

    @property
    def shapes(self) -> Sequence[tuple[int, int]]:
        return ((self.inputs, self.outputs), (self.outputs, 1))[: 1 + self.bias]

    @property
    def fan_out(self) -> int:
        return self.outputs

    def initial(self, noise: Tensor) -> Tensor:
        if not self.glorot:
            return (2 * noise - 1) * (self.bound or 1 / math.sqrt(self.inputs))
        weights = (2 * noise - 1) * math.sqrt(6 / (self.inputs + self.fan_out))
        weights[..., self.inputs * self.outputs :] = 0
        return weights

    def __call__(self, x: Tensor, *weights: Tensor) -> Tensor:
        y = torch.baddbmm(weights[1], weights[0].mT, x) if self.bias else torch.bmm(weights[0].mT, x)
        return y if self.activation is None else ACTIVATIONS[self.activation](y)


@dataclass(frozen=True, kw_only=True)
class Convolution(Dense):
    """3×3 filters over flattened `[channel, row, column]`; `inputs` is the size of one patch."""

    plane: tuple[int, int]
    padded: bool = False

    @property
    def fan_out(self) -> int:
        return self.outputs * KERNEL**2

    @property
    def size(self) -> int:
        """The size of the flattened output."""
        return self.outputs * math.prod(side if self.padded else side - KERNEL + 1 for side in self.plane)

    def __call__(self, x: Tensor, *weights: Tensor) -> Tensor:
        stack, _, samples = x.shape
        planes = x.unflatten(1, (-1, *self.plane))
        planes = pad(planes, (0, 0, 1, 1, 1, 1)) if self.padded else planes.contiguous()
        patches = planes.unfold(2, KERNEL, 1).unfold(3, KERNEL, 1).permute(0, 1, 5, 6, 2, 3, 4)
        return super().__call__(patches.reshape(stack, self.inputs, -1), *weights).view(stack, -1, samples)


@dataclass(frozen=True)
class Bypass:
    """The last `size` inputs skip the layer, and are appended to its output."""

    layer: Layer
    size: int

    @property
    def shapes(self) -> Sequence[tuple[int, int]]:
        return self.layer.shapes

    def initial(self, noise: Tensor) -> Tensor:
        return self.layer.initial(noise)

    def __call__(self, x: Tensor, *weights: Tensor) -> Tensor:
        through, around = x.split_with_sizes([x.shape[1] - self.size, self.size], 1)
        return torch.cat([self.layer(through, *weights), around], 1)


@dataclass(frozen=True)
class LookupTable:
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
        return torch.bmm(weights[0].mT, x)


@dataclass(frozen=True)
class WithDeviations:
    """Follows a layer's means with as many log deviations, which are learned but do not depend on the input."""

    means: Layer
    size: int
    start: float = field(repr=False)

    @property
    def shapes(self) -> Sequence[tuple[int, int]]:
        return *self.means.shapes, (self.size, 1)

    def initial(self, noise: Tensor) -> Tensor:
        return pad(self.means.initial(noise[..., : -self.size]), (0, self.size), value=self.start)

    def __call__(self, x: Tensor, *weights: Tensor) -> Tensor:
        means = self.means(x, *weights[:-1])
        return torch.cat([means, weights[-1].expand_as(means)], 1)


@dataclass(frozen=True)
class LSTMCell:
    """An LSTM unrolled by hand, because fused kernels have no second derivative."""

    inputs: int
    size: int

    @property
    def shapes(self) -> Sequence[tuple[int, int]]:
        return (self.inputs, 4 * self.size), (4 * self.size, 1), (self.size, 4 * self.size)

    def initial(self, noise: Tensor) -> Tensor:
        return (2 * noise - 1) / math.sqrt(self.size)

    def __call__(self, x: Tensor, *weights: Tensor) -> Tensor:
        """The input's part of the gates, for all steps in one product."""
        return torch.baddbmm(weights[1], weights[0].mT, x)

    def advance(self, gates: Tensor, hidden: Tensor, cell: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
        write, keep, candidate, read = torch.baddbmm(gates, weights[2].mT, hidden).chunk(4, 1)
        cell = keep.sigmoid() * cell + write.sigmoid() * candidate.tanh()
        return read.sigmoid() * cell.tanh(), cell


@dataclass(frozen=True)
class Dropout:
    """Drops each unit with `probability`, on each seed's own noise."""

    probability: float
    stream: Stream

    def __call__(self, x: Tensor) -> Tensor:
        noise = self.stream.uniform(x.numel() // self.stream.size).view_as(x)
        return x * (noise >= self.probability) / (1 - self.probability)
