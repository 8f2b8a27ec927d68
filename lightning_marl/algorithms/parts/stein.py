"""What the methods with a sampler share: particles, soft values and amortised SVGD."""

import math
from typing import Any, get_args

import torch
from torch import Tensor

from lightning_marl import checks
from lightning_marl.algorithms.parts.soft import SoftLearner
from lightning_marl.envs.game import Game
from lightning_marl.errors import OptionError
from lightning_marl.functional.capacity import require_memory
from lightning_marl.functional.soft import soft_value
from lightning_marl.functional.stein import Space, sampler_loss

MAX_PARTICLES = 1024


class SteinLearner(SoftLearner):
    """A row's particles follow each other along the sample axis, so networks and masks take them as they are.

    Args:
        particles: how many a sampler draws for a row.
        update_ratio: the share of them that moves; the rest gives the direction.
        value_particles: how many points estimate a soft value.
        particle_stride: samplers and actors learn from one row of the batch in this many, as each costs many passes.
        svgd_space: move particles before the tanh, or as `action`s, which pulls them towards the centre.
    """

    def __init__(
        self,
        game: Game,
        *,
        particles: int = 32,
        update_ratio: float = 0.5,
        value_particles: int = 16,
        particle_stride: int = 4,
        svgd_space: Space = "pre_tanh",
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        self.particles = checks.count("particles", particles, 3, MAX_PARTICLES)
        self._moving = math.floor(particles * checks.number("update_ratio", update_ratio, 0, 1))
        if not 1 <= self._moving <= particles - 2:
            problem = f"moves {self._moving} of {particles} particles, but one must move and two must stay."
            raise OptionError("update_ratio", problem)
        self.value_particles = checks.count("value_particles", value_particles, high=MAX_PARTICLES)
        self.particle_stride = checks.count("particle_stride", particle_stride)
        self.svgd_space = checks.choice("svgd_space", svgd_space, get_args(Space))

    def thinned(self, x: Tensor) -> Tensor:
        """One row in every `particle_stride`."""
        return self._in_groups(x)[:, :, :, 0]

    def thinned_size(self, numbers: int) -> int:
        """The noise that each sample must bring for a thinned row to have so many numbers."""
        return math.ceil(numbers / self.particle_stride)

    def thinned_noise(self, noise: Tensor, count: int, width: int) -> Tensor:
        """`count` vectors for each thinned row, from the noise of all the rows that it stands for."""
        return per_row(self._in_groups(noise).flatten(3), count, width)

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

    def check_resources(self, processes: int, device: torch.device) -> None:
        super().check_resources(processes, device)
        if self.particle_stride * processes > self.batch_size:
            most = self.batch_size // processes
            raise OptionError("particle_stride", f"must be at most {most}, the rows that a process has of each batch.")
        floats = self.particles * (2 * sum(self.hidden) + self.particles) / self.particle_stride
        floats += self.bootstraps * self.value_particles * sum(self.hidden)
        needed = len(self.seeds) * len(self.seats) * self.batch_size * floats * self.game.dtype.itemsize
        require_memory(int(needed), device, "a round", "Lower seeds or particles, or raise particle_stride.")

    def _in_groups(self, x: Tensor) -> Tensor:
        rows = x.shape[2] // self.particle_stride
        return torch.unflatten(x[:, :, : rows * self.particle_stride], 2, (rows, self.particle_stride))


def repeated(x: Tensor, count: int) -> Tensor:
    """Each row `count` times over, once for each of its particles."""
    return x[:, :, :, None].expand(-1, -1, -1, count, -1).flatten(2, 3)


def per_row(noise: Tensor, count: int, width: int) -> Tensor:
    """Cut each row's noise into `count` vectors, which follow each other as `repeated` rows do."""
    return noise[..., : count * width].reshape(*noise.shape[:2], noise.shape[2] * count, width)
