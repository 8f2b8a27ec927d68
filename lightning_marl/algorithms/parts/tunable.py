"""Hyperparameters as tensors, so that changing one changes no code that was compiled for it."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

Value = float | Sequence[float]


class Tunable(nn.Module):
    """Assigning a number to an attribute that `per_seat` made writes it into that tensor, as schedules do."""

    seeds: tuple[int, ...]

    def per_seat(self, value: Value) -> Tensor:
        """A hyperparameter `[seed, seat, 1]`. The seat axis has length 1, unless `value` is a list."""
        tensor = nn.Buffer(torch.empty(len(self.seeds), torch.tensor(value).numel(), 1), persistent=False)
        vars(tensor)["value"] = value
        return tensor

    def option(self, name: str) -> Any:
        """An attribute's value as the number or list that it was set to."""
        return self._tuned.get(name, getattr(self, name))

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
    def _tuned(self) -> dict[str, Value]:
        return vars(self).setdefault("_tuned_values", {})  # type: ignore[no-any-return]

    def _write(self, name: str, value: Value) -> None:
        self._tuned[name], tensor = value, getattr(self, name)
        tensor.copy_(tensor.new_tensor(value).view(1, -1, 1))
