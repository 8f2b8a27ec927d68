"""A critic that learns alike in any units of reward, and target networks."""

import copy
from typing import Protocol, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from lightning_marl.algorithms.parts.optimisation import Optimizer
from lightning_marl.envs.episodes import align
from lightning_marl.networks.network import Network
from lightning_marl.networks.standardiser import RESOLUTION
from lightning_marl.networks.steps import Step

MOMENTUM = 0.05
MAX_HEAD_WEIGHT = 10.0
# After recentring, some gradients are 0 up to rounding. Under Adam's usual 1e-8 that noise would make whole steps.
ADAM_EPS = 1e-5


class Batch(Protocol):
    """What a critic needs of a rollout or of replayed transitions."""

    rescales: Tensor | bool

    def mean(self, x: Tensor) -> Tensor:
        """This process's mean over the samples, `[seed, seat]`, weighted so that processes average to the whole."""

    def overall_mean(self, x: Tensor) -> Tensor:
        """The mean over all processes' samples, `[seed, seat, 1]`."""


class Critic(nn.Module):
    """Values `[seed, seat, sample]` are `mean` + `std` × the network's output. Both are kept per row of weights.

    Args:
        std: the initial `std`. At 0 every value is 0 until rewards show their scale.
    """

    def __init__(self, network: Network, std: float = 0.0) -> None:
        super().__init__()
        self.network, self.sharing = network, network.sharing
        zeros = torch.zeros(len(network.weights), network.weights.shape[1] // network.copies, 1)
        self.mean: Tensor = nn.Buffer(zeros.clone())
        self.std: Tensor = nn.Buffer(zeros + std)
        self.curvature: Tensor = nn.Buffer(zeros.clone())
        self.targets: list[Critic] = []  # Its target networks keep the same `std`.

    def forward(self, step: Step, *actions: Tensor, weights: Tensor | None = None) -> Tensor:
        return torch.addcmul(*self.units, self.network.forward(step, *actions, weights=weights).squeeze(-1))

    def frozen(self, step: Step, *actions: Tensor) -> Tensor:
        """Like `forward`, but only the actions get a gradient."""
        return self.forward(step, *actions, weights=self.network.weights.detach())

    def per_action(self, step: Step) -> Tensor:
        """The values `[seed, seat, sample, action]` of a network with an output for each action."""
        mean, std = self.units
        return torch.addcmul(mean[..., None], std[..., None], self.network.forward(step))

    @property
    def units(self) -> tuple[Tensor, Tensor]:
        """Each seat's `mean` and `std`."""
        return self.sharing.per_seat(self.mean), self.sharing.per_seat(self.std)

    @property
    def resolution(self) -> Tensor:
        """The difference between two values below which they differ only by rounding."""
        return RESOLUTION * self.sharing.per_seat(self.mean.abs() + self.std)

    def loss(self, value: Tensor, target: Tensor, batch: Batch) -> Tensor:
        """The mean squared error `[seed, seat]`, summed over any copies along a first axis of `value`.

        `mean` takes up the mean error at once, and so the network learns only the rest.
        """
        with torch.no_grad():
            errors = (value - target).view(-1, *target.shape)
            shift = self.sharing.mean(batch.overall_mean(errors.mean(0)))
            self.mean.sub_(shift)
            shift = align(self.sharing.per_seat(shift[..., 0]), target)
        squares = mse_loss(value, (target + shift).expand_as(value), reduction="none").addcmul(shift, shift)
        return batch.mean(squares if squares.ndim == target.ndim else squares.sum(0))

    @torch.no_grad()
    def recentre(self, error: Tensor, slope: Tensor, batch: Batch) -> Tensor:
        """Move all values by the amount that makes the mean TD error 0, and return that amount.

        Bootstrapping alone would take about 1 / (1 − γ) updates to get there, and mislead the policy on the way.

        Args:
            error: each sample's target minus its value.
            slope: how far that error falls when all values rise by 1.
        """
        mean_error, mean_slope = (self.sharing.mean(batch.overall_mean(x)) for x in (error, slope))
        # A batch in which few episodes end says less about the level of the values than the usual one does.
        self.curvature.lerp_(mean_slope.square(), MOMENTUM)
        curvature = self.curvature.maximum(mean_slope.square())
        shift = torch.where(curvature > 0, mean_error * mean_slope / curvature, 0)
        self.mean.add_(shift)
        return self.sharing.per_seat(shift)

    @torch.no_grad()
    def rescale(self, target: Tensor, batch: Batch) -> None:
        """Let `std` follow the targets without moving any value (PopArt; van Hasselt et al. 2016)."""
        if batch.rescales is False:
            return
        centre = self.sharing.per_seat(self.sharing.mean(batch.overall_mean(target)))
        variance = self.sharing.mean(batch.overall_mean((target - align(centre[..., 0], target)).square()))
        std = torch.where(self.std > 0, self.std.square().lerp(variance, MOMENTUM), variance).sqrt()
        # Constant targets would otherwise shrink it for ever, and the last layer would overflow.
        std = std.maximum(self.std * self._head.abs().amax((1, 3))[..., None] / MAX_HEAD_WEIGHT)
        if isinstance(batch.rescales, Tensor):
            std = std.where(batch.rescales, self.std)
        changes = self.std > 0 if self.network.head_size == 1 else std > 0  # A lone gain is slow to grow back from 0.
        factor = torch.where(changes, self.std / std, 1)[:, None]
        for critic in (self, *self.targets):
            critic._head.mul_(factor)
            critic.std.copy_(std)

    @property
    def _head(self) -> Tensor:
        """The last layer's weights, as a view `[seed, copy, seat, weight]`."""
        head = self.network.weights.detach()[..., -self.network.head_size :]
        return torch.unflatten(head, 1, (self.network.copies, -1))


class JointCritic(Critic):
    """Q(o, a, b) for imagined actions b of the others. Those of agents that do not act count as 0, as in its data."""

    def forward(self, step: Step, *actions: Tensor, weights: Tensor | None = None) -> Tensor:
        return super().forward(step, *actions[:-1], step.without_absent(actions[-1]), weights=weights)


class QCritics(Critic):
    """Each seat's critics of its own and the others' actions. Values are `[copy, seed, seat, sample]`."""

    def forward(self, step: Step, *actions: Tensor, weights: Tensor | None = None) -> Tensor:
        if actions[0].shape[-1] == self.network.extra:  # It sees only its own action.
            actions = actions[:1]
        outputs = self.network.forward(step, *actions, weights=weights).squeeze(-1)
        return torch.addcmul(*self.units, outputs.unflatten(1, (self.network.copies, -1)).transpose(0, 1))


class CriticOptimizer(Optimizer):
    """Adam on a critic's squared error, measured in the critic's standard units."""

    def __init__(self, critic: Critic, clip: float | None = None) -> None:
        super().__init__(critic, clip=clip, eps=ADAM_EPS)
        self._critic = [critic]  # In a list it is no child, which a checkpoint would hold twice.

    def gradient(self, loss: Tensor, retain_graph: bool = False) -> Tensor:
        std = self._critic[0].units[1][..., 0]
        return super().gradient(loss / torch.where(std > 0, std, 1).square(), retain_graph)


Followed = TypeVar("Followed", bound=Network | Critic)


def frozen_copy(online: Followed) -> Followed:
    """A target network. It shares the statistics of its inputs with the online one."""
    standardiser = (online.network if isinstance(online, Critic) else online).standardiser
    target = copy.deepcopy(online, {id(standardiser): standardiser})
    target.requires_grad_(False)
    if isinstance(online, Critic) and isinstance(target, Critic):
        online.targets.append(target)
    return target


@torch.no_grad()
def soft_update(target: Followed | None, online: Followed, tau: Tensor | float) -> None:
    """θ̄ ← (1 − τ) θ̄ + τ θ, if there is a target network."""
    if isinstance(target, Critic) and isinstance(online, Critic):
        target.std.copy_(online.std)
        target.mean.lerp_(online.mean, tau)
        target.network.weights.lerp_(online.network.weights, tau)
    elif isinstance(target, Network) and isinstance(online, Network):
        target.weights.lerp_(online.weights, tau)
