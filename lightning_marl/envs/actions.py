"""The kinds of action that an agent can have."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Discrete:
    """An integer action below `size`."""

    size: int


@dataclass(frozen=True)
class Box:
    """An action of `size` numbers between `low` and `high`, or unbounded if both are infinite.

    Policies and `Game.step` see a bounded box as [−1, 1]; its own units appear only outside the trainer.
    """

    size: int
    low: float = -1.0
    high: float = 1.0

    @property
    def bounded(self) -> bool:
        return math.isfinite(self.high - self.low)

    def to_units(self, action: Tensor) -> Tensor:
        return self.low + (action + 1) * ((self.high - self.low) / 2) if self.bounded else action

    def from_units(self, action: Tensor) -> Tensor:
        return (action - self.low) * (2 / (self.high - self.low)) - 1 if self.bounded else action


@dataclass(frozen=True)
class Product:
    """A choice in each of several `branches` of those sizes, and then the numbers of a `box`.

    Policies and `Game.step` see one vector, in which each branch is one-hot.
    """

    branches: tuple[int, ...]
    box: Box = Box(0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "branches", tuple(self.branches))

    @classmethod
    def of(cls, space: "ActionSpace") -> "Product":
        if isinstance(space, Discrete):
            return cls((space.size,))
        return cls((), space) if isinstance(space, Box) else space

    @property
    def size(self) -> int:
        return sum(self.branches) + self.box.size

    def split(self, action: Tensor) -> tuple[Tensor, Tensor]:
        """A vector, which may be padded, as its choices `[..., branch]` and its box's numbers."""
        *one_hots, numbers = action[..., : self.size].split_with_sizes([*self.branches, self.box.size], -1)
        none = numbers[..., :0].long()
        return torch.cat([none, *(each.argmax(-1, keepdim=True) for each in one_hots)], -1), numbers

    def to_units(self, action: Tensor) -> Tensor:
        choices, numbers = action.tensor_split([sum(self.branches)], -1)
        return torch.cat([choices, self.box.to_units(numbers)], -1)

    def first_entries(self, length: int) -> list[int]:
        """Where each entry's branch begins in a vector of that length. Any other entry is a branch of its own."""
        first: list[int] = []
        for size in self.branches:
            first += [len(first)] * size
        return first + list(range(len(first), length))


ActionSpace = Discrete | Box | Product
