"""What the methods with a sampler share: particles, soft values and amortised SVGD."""

import math
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from lightning_marl.algorithms.parts.soft import SoftLearner
from lightning_marl.envs.game import Game
from lightning_marl.errors import OptionError
from lightning_marl.functional.soft import soft_value
from lightning_marl.functional.stein import Space, sampler_loss
from lightning_marl.options import Count, Fraction, validated

MAX_PARTICLES = 1024


class SteinLearner(SoftLearner):
    """A row's particles follow each other along the sample axis, so networks and masks take them as they are.

    Args:
        particles: how many a sampler draws for a row.
        update_ratio: the fraction of them that moves; the rest gives the direction.
        value_particles: how many points estimate a soft value.
        particle_stride: samplers and actors learn from one row of the batch in this many, and from at least one.
        svgd_space: move particles before the tanh, or as `action`s, which biases them towards the centre.
    """

    @validated
    def __init__(
        self,
        game: Game,
        *,
        particles: Annotated[int, Field(ge=3, le=MAX_PARTICLES)] = 32,
        update_ratio: Fraction = 0.5,
        value_particles: Annotated[int, Field(ge=1, le=MAX_PARTICLES)] = 16,
        particle_stride: Count = 4,
        svgd_space: Space = "pre_tanh",
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        self.particles, self.value_particles = particles, value_particles
        self.particle_stride, self.svgd_space = particle_stride, svgd_space
        self._moving = math.floor(particles * update_ratio)
        if not 1 <= self._moving <= particles - 2:
            problem = f"moves {self._moving} of {particles} particles, but one must move and two must stay."
            raise OptionError("update_ratio", problem)

    def thinned(self, x: Tensor) -> Tensor:
        """One row in every `particle_stride`."""
        return self._in_groups(x)[:, :, :, 0]

    def thinned_size(self, numbers: int) -> int:
        """How many random numbers each sample needs, so that every thinned row gets `numbers` of them."""
        return math.ceil(numbers / self._stride)

    def thinned_noise(self, noise: Tensor, count: int, size: int) -> Tensor:
        """`count` vectors for each thinned row, from the noise of all the rows that it stands for."""
        return per_row(self._in_groups(noise).flatten(3), count, size)

    def soft_next_value(self, points: Tensor, exists: Tensor, *given: Tensor) -> Tensor:
        """The target critic's soft value over its last inputs, from uniform noise for `value_particles` a row."""
        count = self.value_particles
        values = self.value(*(repeated(x, count) for x in given), (2 * points - 1) * exists, by_target=True)
        return soft_value(values.unflatten(2, (-1, count)), self.alpha, exists.sum(-1))

    def sampler_loss(self, u: Tensor, exists: Tensor, *given: Tensor) -> Tensor:
        """Moves tanh u towards the density ∝ exp(Q / α) over the critic's last inputs. `[seed, network]`."""
        context = [repeated(x, self.particles - self._moving) for x in given]

        def log_density(action: Tensor) -> Tensor:
            return self.value(*context, action.flatten(2, 3)) / self.alpha

        by_row = u.unflatten(2, (-1, self.particles))
        return sampler_loss(by_row, log_density, self._moving, self.svgd_space, exists[:, None]).mean(-1)

    @property
    def _stride(self) -> int:
        """Each process keeps at least one row of its part of the batch."""
        return min(self.particle_stride, self.batch_size // self.processes.size)

    def _in_groups(self, x: Tensor) -> Tensor:
        stride = self._stride
        rows = x.shape[2] // stride
        return torch.unflatten(x[:, :, : rows * stride], 2, (rows, stride))


def repeated(x: Tensor, count: int) -> Tensor:
    """Each row `count` times over, once for each of its particles."""
    return x[:, :, :, None].expand(-1, -1, -1, count, -1).flatten(2, 3)


def per_row(noise: Tensor, count: int, size: int) -> Tensor:
    """Cut each row's noise into `count` vectors, which follow each other as `repeated` rows do."""
    return noise[..., : count * size].reshape(*noise.shape[:2], noise.shape[2] * count, size)
