"""Convolutional encoders for the pictures in an observation, as ordinary modules for one agent and one seed."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from lightning_marl.functional.trees import Part, Tree
from lightning_marl.networks.dense import Activation
from lightning_marl.networks.modules import ACTIVATIONS

FEATURES = 64  # of each picture
MAX_SIDE = 21  # a longer side is first cut into at most so many patches
MAX_POSITIONS = 64  # convolutions halve the sides until no more remain


class PictureEncoder(nn.Module):
    """Maps a flat picture of any size to `FEATURES` numbers between −1 and 1. Every pixel is read."""

    def __init__(self, part: Part, filters: int, activation: Activation) -> None:
        super().__init__()
        self.axes = before, height, width, after = part.axes
        x, layers = torch.zeros(before * after, height, width), nn.Sequential()

        def add(outputs: int, kernel: tuple[int, int], stride: tuple[int, int], padding: tuple[int, int]) -> Tensor:
            layers.extend([nn.Conv2d(len(x), outputs, kernel, stride, padding), ACTIVATIONS[activation]()])
            return layers[-2](x)  # type: ignore[no-any-return]

        patch = math.ceil(height / MAX_SIDE), math.ceil(width / MAX_SIDE)
        if patch == (1, 1):
            x = add(filters, (3, 3), (1, 1), (1, 1))
        else:
            x = add(2 * filters, patch, patch, ((-height % patch[0] + 1) // 2, (-width % patch[1] + 1) // 2))
        while x[0].numel() > MAX_POSITIONS:
            x = add(2 * filters, (3, 3), (2, 2), (1, 1))
        self.convolutions, self.dense = layers, nn.Linear(x.numel(), FEATURES)

    def forward(self, x: Tensor) -> Tensor:
        planes = x.unflatten(1, self.axes).movedim(4, 2).flatten(1, 2)
        return layer_norm(self.dense(self.convolutions(planes).flatten(1)), (FEATURES,)).tanh()


class TreeEncoder(nn.Module):
    """Maps rows side by side to `FEATURES` numbers for each of their `pictures`, and as many for all other parts.

    Attributes:
        size: its outputs for one row.
    """

    def __init__(self, tree: Tree, pictures: Sequence[Part], filters: int, activation: Activation) -> None:
        super().__init__()
        self.sizes = tree.sizes
        self.is_picture = [part in pictures for part in tree.parts]
        self.encoders = nn.ModuleList(PictureEncoder(part, filters, activation) for part in pictures)
        # A few raw numbers would be drowned out by a picture's features, so the other parts get as many.
        if others := tree.size - sum(part.size for part in pictures):
            self.encoders.append(nn.Sequential(nn.Linear(others, FEATURES), nn.Tanh()))
        self.size = FEATURES * len(self.encoders)

    def forward(self, rows: Tensor) -> Tensor:
        parts = list(zip(rows.reshape(-1, sum(self.sizes)).split(self.sizes, -1), self.is_picture, strict=True))
        inputs = [x for x, is_picture in parts if is_picture]
        if len(self.encoders) > len(inputs):
            inputs.append(torch.cat([x for x, is_picture in parts if not is_picture], -1))
        return torch.cat([encode(x) for encode, x in zip(self.encoders, inputs, strict=True)], -1).reshape(
            len(rows), -1
        )
