"""The structure of observations, which travel as flat rows from an environment to the networks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate, pad

Channels = Literal["first", "last"]
LEAST_SIDE = 8  # smaller planes, such as most boards, are learned as well by dense layers
LEAST_PLAIN_SIDE = 32  # a smaller matrix of real numbers is more often a table than a picture


@dataclass(frozen=True)
class Part:
    """One array of an observation.

    Attributes:
        path: the keys that lead to it, which are none if it is the whole observation.
        channels: where they are, if it can be read as planes. Axes beyond three, as of stacked frames, add channels.
        is_bytes: whether batches keep it as bytes.
        source: the shape in which the environment gives it, if it is a picture that is shrunk.
    """

    path: tuple[str, ...]
    shape: tuple[int, ...]
    channels: Channels | None = None
    is_bytes: bool = False
    source: tuple[int, ...] | None = None

    @classmethod
    def of_array(cls, path: Sequence[str], shape: Sequence[int], is_bytes: bool = False) -> "Part":
        """Of the last three axes, two equal ones are the sides, and otherwise the shorter end holds the channels."""
        if len(shape) < 2 or not all(shape):
            return cls(tuple(path), (math.prod(shape),))
        first, middle, last = (1, *shape)[-3:]
        is_last = len(shape) > 2 and (first == middle or (middle != last and last <= first))
        return cls(tuple(path), tuple(map(int, shape)), "last" if is_last else "first", is_bytes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> tuple[int, int, int, int]:
        """Its shape as the channels before the sides, the height, the width and the channels after them."""
        *before, height, width, after = self.shape if self.channels == "last" else (*self.shape, 1)
        return math.prod(before), height, width, after

    @property
    def is_picture(self) -> bool:
        """Whether networks convolve it without being asked to."""
        least = LEAST_SIDE if len(self.shape) > 2 or self.is_bytes else LEAST_PLAIN_SIDE
        return self.source is not None or (self.channels is not None and min(self.axes[1:3]) >= least)

    @property
    def has_planes(self) -> bool:
        return self.is_picture or (self.channels is not None and len(self.shape) > 2)

    def within(self, side: int | None) -> "Part":
        """A larger picture shrunk to that side, in its own proportions."""
        if side is None or not self.is_picture or (longer := max(sides := self.axes[1:3])) <= side:
            return self
        shape, start = list(self.shape), len(self.shape) - 2 - (self.channels == "last")
        shape[start : start + 2] = (max(1, round(each * side / longer)) for each in sides)
        return replace(self, shape=tuple(shape), source=self.shape)

    def shrunk(self, array: NDArray[Any]) -> NDArray[Any]:
        """From `[..., *source]` to `[..., *shape]`. Each pixel is a weighted mean of those around it."""
        if self.source is None:
            return array
        is_exact = self.is_bytes and (array.dtype == np.uint8 or np.array_equal(array, array.astype(np.uint8)))
        return self.resized(torch.from_numpy(np.array(array, np.uint8 if is_exact else np.float64))).numpy()

    def resized(self, x: Tensor) -> Tensor:
        """Like `shrunk`, for a tensor."""
        assert self.source is not None
        planes = x.reshape(-1, *replace(self, shape=self.source).axes[1:]).movedim(3, 1)
        planes = interpolate(planes, self.axes[1:3], mode="bilinear", antialias=True)
        return planes.movedim(1, 3).reshape(*x.shape[: -len(self.source)], *self.shape)


class Tree:
    """The parts of the agents' observations, which lie end to end in a row of `size` numbers.

    Where agents differ, each kind of observation has its own stretch of the row, under its first agent's name, and the
    other agents hold zeros there. So one architecture serves them all.

    A packed row is the form in which batches keep it. If any part is bytes, that is a row of bytes: those of the other
    parts' numbers, and then those parts. Zeros stand for zeros in both forms.
    """

    def __init__(self, agents: Sequence[str], parts: Sequence[tuple[Part, ...]]) -> None:
        self.own, kinds = list(parts), list(dict.fromkeys(parts))
        self.parts = list(kinds[0])
        if len(kinds) > 1:
            self.parts = [replace(x, path=(agents[parts.index(kind)], *x.path)) for kind in kinds for x in kind]
        self.sizes = [part.size for part in self.parts]
        self.size, self.byte_count = sum(self.sizes), sum(part.size for part in self.parts if part.is_bytes)
        ends = list(accumulate((sum(part.size for part in kind) for kind in kinds), initial=0))
        self._stretches = [(ends[kinds.index(own)], ends[kinds.index(own) + 1]) for own in parts]

    def placed(self, flat: Tensor) -> Tensor:
        """Rows `[..., agent, size]`, from each agent's own numbers padded with zeros to the longest."""
        if flat.shape[-1] == self.size:
            return flat
        return torch.stack([self.row(seat, x) for seat, x in enumerate(flat.unbind(-2))], -2)

    def row(self, seat: int, flat: Tensor) -> Tensor:
        """Likewise for one agent."""
        start, end = self._stretches[seat]
        return pad(flat[..., : end - start], (start, self.size - end))

    def packed(self, rows: Tensor) -> Tensor:
        if not self.byte_count:
            return rows
        pairs = list(zip(self.parts, rows.split(self.sizes, -1), strict=True))
        numbers = [_viewed(x, torch.uint8) for part, x in pairs if not part.is_bytes]
        return torch.cat([*numbers, *(x.to(torch.uint8) for part, x in pairs if part.is_bytes)], -1)

    def unpacked(self, packed: Tensor, dtype: torch.dtype) -> Tensor:
        if self.byte_count in (0, self.size):
            return packed.to(dtype)
        numbers, pictures = packed.tensor_split([packed.shape[-1] - self.byte_count], -1)
        sources = {
            is_bytes: iter(x.split([part.size for part in self.parts if part.is_bytes == is_bytes], -1))
            for is_bytes, x in ((False, _viewed(numbers, dtype)), (True, pictures.to(dtype)))
        }
        return torch.cat([next(sources[part.is_bytes]) for part in self.parts], -1)

    def nested(self, rows: Tensor) -> Any:
        """The array or the dictionaries of `[batch, view × size]`. Views join along each part's first axis."""
        root: dict[str, Any] = {}
        for part, x in zip(self.parts, rows.unflatten(1, (-1, self.size)).split(self.sizes, -1), strict=True):
            branch, (*keys, last) = root, ("", *part.path)
            for key in keys:
                branch = branch.setdefault(key, {})
            branch[last] = x.reshape(len(x), x.shape[1] * part.shape[0], *part.shape[1:])
        return root[""]


def tree_of(agents: Sequence[str], parts: Sequence[tuple[Part, ...]]) -> Tree | None:
    """None for vectors, and for agents that differ and see no planes. Padding serves those."""
    every = [part for own in parts for part in own]
    has_structure = any(part.path or len(part.shape) > 1 for part in every) and len(set(parts)) == 1
    return Tree(agents, parts) if has_structure or any(part.has_planes for part in every) else None


def _viewed(x: Tensor, dtype: torch.dtype) -> Tensor:
    """The same bytes as another type. The copy aligns them."""
    size = x.shape[-1] * x.dtype.itemsize // dtype.itemsize
    return x.clone(memory_format=torch.contiguous_format).view(-1).view(dtype).view(*x.shape[:-1], size)
