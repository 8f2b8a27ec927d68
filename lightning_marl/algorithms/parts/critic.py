"""A critic that learns alike in any units of reward."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from lightning_marl.networks.network import Network
from lightning_marl.networks.standardiser import RESOLUTION

# A function from values per sample to their mean over all processes' samples, `[seed, seat, 1]`.
Mean = Callable[[Tensor], Tensor]
MOMENTUM = 0.05
MAX_HEAD_WEIGHT = 10.0
# After recentring, some gradients are 0 up to rounding. Under Adam's usual 1e-8 that noise would make whole steps.
ADAM_EPS = 1e-5


class Critic(nn.Module):
    """Values are `mean` + `std` × the network's output, with both statistics kept per seed and seat.

    It maps `[seed, seat, sample, ...]` to `[seed, seat, sample]`.

    Args:
        std: the initial `std`. At 0 every value is 0 until rewards show their scale.
    """

    def __init__(self, network: Network, std: float = 0.0) -> None:
        super().__init__()
        self.network = network
        zeros = torch.zeros(*network.weights.shape[:2], 1)
        self.mean: Tensor = nn.Buffer(zeros.clone())
        self.std: Tensor = nn.Buffer(zeros + std)
        self.curvature: Tensor = nn.Buffer(zeros.clone())

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.mean, self.std, self.network.first_order(x)[..., 0])

    @property
    def resolution(self) -> Tensor:
        """The difference between two values below which they differ only by rounding."""
        return RESOLUTION * (self.mean.abs() + self.std)

    def loss(self, value: Tensor, target: Tensor) -> Tensor:
        """Each sample's squared error in standard units. `value` and `target` start `[seed, seat]`."""
        std = self.std.view(*self.std.shape[:2], *[1] * (value.ndim - 2))
        return ((value - target) / torch.where(std > 0, std, 1)).square()

    @torch.no_grad()
    def recentre(self, error: Tensor, slope: Tensor, mean: Mean) -> Tensor:
        """Move all values by the amount that makes the mean TD error 0, and return that amount.

        Bootstrapping alone would take about 1 / (1 − γ) updates to get there, and mislead the policy on the way.

        Args:
            error: each sample's target minus its value.
            slope: how far that error falls when all values rise by 1.
        """
        mean_error, mean_slope = self._pooled(mean(error)), self._pooled(mean(slope))
        # A batch in which few episodes end says less about the level of the values than the usual one does.
        self.curvature.lerp_(mean_slope.square(), MOMENTUM)
        curvature = self.curvature.maximum(mean_slope.square())
        shift = torch.where(curvature > 0, mean_error * mean_slope / curvature, 0)
        self.mean += shift
        return shift

    @torch.no_grad()
    def rescale(self, target: Tensor, mean: Mean) -> None:
        """Let `std` follow the targets without moving any value (PopArt; van Hasselt et al. 2016)."""
        centre = self._pooled(mean(target))
        variance = self._pooled(mean((target - centre.view(*centre.shape[:2], *[1] * (target.ndim - 2))).square()))
        std = torch.where(self.std > 0, self.std.square().lerp(variance, MOMENTUM), variance).sqrt()
        # Constant targets would otherwise shrink it for ever, and the last layer would overflow.
        head = self.network.head_weights()
        std = std.maximum(self.std * head.abs().amax(-1, keepdim=True) / MAX_HEAD_WEIGHT)
        head *= torch.where(std > 0, self.std / std, 1)
        self.std.copy_(std)

    def _pooled(self, x: Tensor) -> Tensor:
        """Seats that share weights share their statistics too."""
        return x if x.shape[1] == self.mean.shape[1] else x.mean(1, keepdim=True)
