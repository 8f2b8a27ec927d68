"""One policy from several, or from some seats of a larger one."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from lightning_marl.errors import ConfigError
from lightning_marl.policies.gaussian import LinearPolicy
from lightning_marl.policies.policy import Combined, DiscretePolicy, Giver, Memory, Policy, by_first_seat


class Colleagues(Policy):
    """Holds the seats that other members of a line-up learn. It is never asked to act."""

    noise_size = 0

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        raise TypeError("a member of a line-up plays only through the line-up")


class CombinedDiscrete(Combined, DiscretePolicy):
    """Its parts state their probabilities, so tables and exact values apply."""

    def probabilities(self, observation: Tensor, legal: Tensor | None, memory: Memory) -> tuple[Tensor, Memory]:
        return self._ask("probabilities", observation, legal, memory)


class CombinedLinear(Combined, LinearPolicy):
    """Its parts are linear, so `lq` keeps its exact values."""

    policies: tuple[LinearPolicy, ...]

    def law(self, seeds: int) -> tuple[Tensor, Tensor]:
        gains, stds = zip(*(part.law(seeds) for part in self.policies), strict=True)
        return self._joined(gains, 1), self._joined(stds, 1)


def combine(parts: Sequence[Policy]) -> Policy:
    """One policy for all the seats of these."""
    return _combined(by_first_seat(parts), sorted(seat for part in parts for seat in part.seats))


def excerpt(whole: Policy, seats: Sequence[int], owner: nn.Module) -> Policy:
    """Those seats of the policy, whose tensors `owner` holds. Any gifts that it would make are left out."""
    if acts_together(whole) and tuple(seats) != whole.seats:
        raise ConfigError("that run's agents act together, so they cannot be split up.")
    return _combined({"": whole}, seats, owner)


def acts_together(policy: Policy) -> bool:
    """Whether its seats cannot be split up. A giver needs only the joint action, which an excerpt sees too."""
    if isinstance(policy, Combined):
        return any(map(acts_together, policy.policies))
    return policy.needs_all_agents and not isinstance(policy, Giver)


def _combined(parts: Mapping[str, Policy], seats: Sequence[int], owner: nn.Module | None = None) -> Combined:
    if all(isinstance(part, LinearPolicy) for part in parts.values()):
        return CombinedLinear(parts, seats, owner)
    if all(isinstance(part, DiscretePolicy) for part in parts.values()):
        return CombinedDiscrete(parts, seats, owner)
    return Combined(parts, seats, owner)
