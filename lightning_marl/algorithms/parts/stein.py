"""Amortised Stein variational gradient descent, for the methods that learn a sampler."""

import math
from collections.abc import Callable
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from lightning_marl.errors import OptionError
from lightning_marl.functional.stein import Space, sampler_loss
from lightning_marl.networks.steps import Step

Particles = Annotated[int, Field(ge=3, le=1024)]
ValueParticles = Annotated[int, Field(ge=1, le=1024)]


class SVGD:
    """Of a sample's `particles`, the fraction `update_ratio` moves along the Stein direction that the rest give."""

    def __init__(self, particles: int, update_ratio: float, stride: int, space: Space) -> None:
        self.particles, self.stride, self.space = particles, stride, space
        self.moving = math.floor(particles * update_ratio)
        if not 1 <= self.moving <= particles - 2:
            problem = f"moves {self.moving} of {particles} particles, but one must move and two must stay."
            raise OptionError("update_ratio", problem)

    def thinned(self, step: Step, update: int) -> Step:
        """One sample in every `stride`, and at least one. The choice moves on, to reach every step of a sequence."""
        samples = step.observations.shape[2]
        stride = min(self.stride, samples)
        return step.select(torch.arange(samples // stride, device=step.observations.device) * stride + update % stride)

    def loss(self, step: Step, u: Tensor, log_density: Callable[[Tensor], Tensor], exists: Tensor) -> Tensor:
        """A loss `[seed, network]` that moves tanh u towards a density. A sample's particles follow each other."""
        by_sample = u.unflatten(2, (-1, self.particles))
        losses = sampler_loss(
            by_sample, lambda action: log_density(action.flatten(2, 3)), self.moving, self.space, exists[:, None]
        )
        return step.mean(losses)
