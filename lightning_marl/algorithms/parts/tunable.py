"""Hyperparameters as tensors, so that changing one changes no code that was compiled for it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

import torch
from torch import Tensor, nn

Value = float | Sequence[float]
_row_seeds = ContextVar[tuple[int, ...]]("row_seeds", default=())


@contextmanager
def seeds_of_rows(seeds: Sequence[int]) -> Iterator[None]:
    """Algorithms that are built inside with so many seeds get these, which may repeat: one for each row of a grid."""
    token = _row_seeds.set(tuple(seeds))
    try:
        yield
    finally:
        _row_seeds.reset(token)


def seed_axis(first: int, count: int) -> tuple[int, ...]:
    """The seed of each row."""
    chosen = _row_seeds.get()
    return chosen if len(chosen) == count and chosen[0] == first else tuple(range(first, first + count))


class _ByRow(list[Value]):
    """A value for each row of the seed axis."""


class Tunable(nn.Module):
    """Assigning a number to an attribute that `per_seat` made writes it into that tensor, as schedules do.

    Attributes:
        tunable_floats: options that are plain numbers, unless the rows of a grid differ in them. They are then tensors
            `[seed, 1, 1]`, which all code that reads them must accept.
    """

    seeds: tuple[int, ...]
    tunable_floats: tuple[str, ...] = ()

    @property
    def tuned(self) -> dict[str, Any]:
        """The value of each hyperparameter that can differ between rows."""
        return {name: self.option(name) for name in (*self._tuned, *self.tunable_floats)}

    def per_seat(self, value: Value) -> Tensor:
        """A hyperparameter `[seed, seat, 1]`. The seat axis has length 1, unless `value` is a list."""
        tensor = nn.Buffer(torch.empty(len(self.seeds), torch.tensor(value).numel(), 1), persistent=False)
        vars(tensor)["value"] = value
        return tensor

    def option(self, name: str) -> Any:
        """An attribute's value as the number or list that it was set to."""
        return self._tuned.get(name, getattr(self, name))

    def tune_rows(self, name: str, values: Sequence[Value]) -> None:
        """Give each row of the seed axis its own value of a hyperparameter."""
        if name not in self._tuned:
            if all(value == getattr(self, name) for value in values):
                return
            like = next(each for each in self.buffers() if each.is_floating_point())
            delattr(self, name)
            self.register_buffer(name, like.new_empty(len(values), 1, 1), persistent=False)
        self._write(name, _ByRow(values))

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor) and "value" in vars(value):
            super().__setattr__(name, value)
            self._write(name, vars(value).pop("value"))
        elif name in self._tuned and isinstance(value, int | float | list | tuple):
            self._write(name, value)
        else:
            super().__setattr__(name, value)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """A move to 64 bits must not keep the rounding of 32."""
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        for name, value in self._tuned.items():
            self._write(name, value)
        return self

    @property
    def _tuned(self) -> dict[str, Value | _ByRow]:
        return vars(self).setdefault("_tuned_values", {})  # type: ignore[no-any-return]

    def _write(self, name: str, value: Value | _ByRow) -> None:
        self._tuned[name], tensor = value, getattr(self, name)
        tensor.copy_(tensor.new_tensor(value).view(len(value) if isinstance(value, _ByRow) else 1, -1, 1))
