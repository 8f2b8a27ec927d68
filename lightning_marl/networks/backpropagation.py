"""Dense layers as one node of the graph. At the usual sizes, autograd's many nodes cost a tenth of an update."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_marl.networks.layers import Dense

# From the gradient of an activation's output, and that output, to the gradient of its input, in place.
_BACKWARD = {
    "relu": lambda gradient, y: torch.ops.aten.threshold_backward.grad_input(gradient, y, 0, grad_input=gradient),
    "tanh": lambda gradient, y: torch.ops.aten.tanh_backward.grad_input(gradient, y, grad_input=gradient),
}


def is_dense_chain(layers: Sequence[object]) -> bool:
    """Whether `DenseChain` can run these layers."""
    dense = [layer for layer in layers if type(layer) is Dense and layer.bias]
    return len(dense) == len(layers) and dense[-1].activation is None


class DenseChain(torch.autograd.Function):
    """Maps `x` as `Network` does. `matrices` are views of `weights`. It has no second derivative."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, layers: Sequence[Dense], matrices: list[list[Tensor]]) -> Tensor:
        seeds, agents, samples = x.shape[:3]
        inputs = [x.reshape(seeds * agents, samples, -1).mT]
        for layer, own in zip(layers, matrices, strict=True):
            inputs.append(layer(inputs[-1], *own))
        y = inputs.pop()
        ctx.save_for_backward(x, weights)
        ctx.steps = layers, matrices, inputs
        return y.view(seeds, agents, -1, samples).mT

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None, None]:
        (x, weights), (layers, matrices, inputs) = ctx.saved_tensors, ctx.steps
        for_x, for_weights = ctx.needs_input_grad[:2]
        gradient, parts = gradient.mT.flatten(0, 1), []
        for k in reversed(range(len(layers))):
            if for_weights:
                parts += [gradient.sum(2), torch.bmm(inputs[k], gradient.mT).flatten(1)]
            if k or for_x:
                matrix = matrices[k][0]
                gradient = matrix * gradient if layers[k].outputs == 1 else torch.bmm(matrix, gradient)
            if k and layers[k - 1].activation:
                _BACKWARD[layers[k - 1].activation](gradient, inputs[k])
        return (
            gradient.mT.reshape(x.shape) if for_x else None,
            torch.cat(parts[::-1], 1).view(*x.shape[:2], -1).sum_to_size(weights.shape) if for_weights else None,
            None,
            None,
        )
