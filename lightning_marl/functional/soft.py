"""The mathematics of maximum-entropy learning in the box [−1, 1]ᵐ. `exists` is 0 on padded components, else 1."""

import math

import torch
from torch import Tensor
from torch.distributions import TanhTransform

LOG_SCALE_RANGE = -20.0, 2.0
MIN_SCALE = 0.01
EDGE = 1 - 1e-6
PENALTY_COEF = 1e-3  # the usual weight of `SquashedGaussian.penalty` in a loss


def unsquash(action: Tensor) -> Tensor:
    """The inverse of tanh for stored actions, finite at ±1."""
    return action.clamp(-EDGE, EDGE).atanh()


class SquashedGaussian:
    """The distribution of tanh u for a normal u (Haarnoja et al. 2018).

    Args:
        raw: `[..., 2m]`, the means of u and then the logarithms of its deviations.
    """

    def __init__(self, raw: Tensor, exists: Tensor) -> None:
        self.mean, log_scale = raw.chunk(2, -1)
        self.log_scale, self.exists = log_scale.clamp(*LOG_SCALE_RANGE), exists
        self.scale = self.log_scale.exp() + MIN_SCALE

    def sample(self, normal: Tensor) -> Tensor:
        """A reparameterised u, from standard normal noise."""
        return (self.mean + self.scale * normal) * self.exists

    def log_density(self, u: Tensor) -> Tensor:
        """Of the action tanh u, `[...]`."""
        return self.log_densities(u).sum(-1)

    def log_densities(self, u: Tensor) -> Tensor:
        """Of each component of it, `[..., m]`."""
        log_normal = -((u - self.mean) / self.scale).square() / 2 - self.scale.log() - math.log(2 * math.pi) / 2
        log_slope: Tensor = TanhTransform().log_abs_det_jacobian(u, None)  # It stays accurate where tanh rounds to ±1.
        return (log_normal - log_slope) * self.exists

    def penalty(self) -> Tensor:
        """Half the mean square of the means plus that of the log deviations, `[...]`."""
        return ((self.mean.square() + self.log_scale.square()) * self.exists).sum(-1) / (2 * self.exists.sum(-1))


def soft_maximum(values: Tensor, alpha: Tensor) -> Tensor:
    """α log mean exp(values / α) over the last axis: the maximum as α → 0, and the mean as α → ∞."""
    return alpha * (torch.logsumexp(values / alpha[..., None], -1) - math.log(values.shape[-1]))


def soft_value(values: Tensor, alpha: Tensor, dimensions: Tensor | int) -> Tensor:
    """α log ∫ exp(f / α) over the box, from f at uniform points along the last axis (Haarnoja et al. 2017)."""
    return soft_maximum(values, alpha) + alpha * math.log(2) * dimensions


def poisson_weights(depth: int, mu: float) -> list[float]:
    """The Poisson probabilities of the levels 1 to `depth`, scaled to add up to 1."""
    logs = [level * math.log(mu) - math.lgamma(level + 1) for level in range(1, depth + 1)]
    weights = [math.exp(each - max(logs)) for each in logs]
    return [weight / sum(weights) for weight in weights]
