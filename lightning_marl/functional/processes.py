"""The one reduction across training processes."""

from dataclasses import dataclass
from typing import Any, cast

import torch
import torch.distributed
from torch import Tensor


@dataclass(frozen=True)
class Processes:
    """This process's place among those that train one run."""

    rank: int = 0
    size: int = 1

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size == 1:
            return tensor
        total = tensor.detach().clone(memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(total)
        return total

    def gradient(self, output: Tensor, weights: Tensor, coefficients: Tensor | None = None) -> Tensor:
        """The gradient of `output`, or of Σ `coefficients` × `output`, summed over processes. The graph is kept."""
        return self.sum(torch.autograd.grad(output, weights, coefficients, retain_graph=True)[0])

    def linked_sum(self, tensor: Tensor) -> Tensor:
        """`sum` with a graph, for a loss that is itself a sum over processes. All must then run the backward pass."""
        return tensor if self.size == 1 else cast(Tensor, _LinkedSum.apply(tensor, self))  # type: ignore[no-untyped-call]

    def sum_each(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Sum tensors of one dtype in a single message; its cost hardly depends on its size."""
        if self.size == 1 or not tensors:
            return tensors
        flat = self.sum(torch.cat([tensor.flatten() for tensor in tensors.values()]))
        parts = flat.split([tensor.numel() for tensor in tensors.values()])
        return {name: part.view(tensors[name].shape) for name, part in zip(tensors, parts, strict=True)}

    def union(self, names: list[str]) -> list[str]:
        """The names that any process has, sorted."""
        gathered = [names] * self.size
        if self.size > 1:
            torch.distributed.all_gather_object(gathered, names)
        return sorted({name for own in gathered for name in own})

    def concatenate(self, tensor: Tensor, axis: int) -> Tensor:
        """Every process's tensor, in order of rank."""
        if self.size == 1:
            return tensor
        parts = [torch.empty_like(tensor, memory_format=torch.contiguous_format) for _ in range(self.size)]
        torch.distributed.all_gather(parts, tensor.contiguous())
        return torch.cat(parts, axis)


class _LinkedSum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, processes: Processes) -> Tensor:
        context.processes = processes
        return processes.sum(tensor)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.processes.linked_sum(gradients[0]), None
