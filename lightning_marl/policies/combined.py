"""One policy from several, or from some seats of a larger one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_marl.errors import ConfigError
from lightning_marl.policies.gaussian import LinearPolicy
from lightning_marl.policies.policy import Combined, DiscretePolicy, Giver, Memory, Policy, by_first_seat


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


class CombinedGiver(Combined, Giver):
    """Some of its parts pay gifts."""

    def pay(self, observation: Tensor, memory: Memory, joint_action: Tensor) -> Tensor:
        gifts = observation.new_zeros(*observation.shape[:3], len(self.seats))
        shares = zip(self.policies, self._places, self._shares(observation, 0), self.split(memory), strict=True)
        for part, places, seen, own in shares:
            if isinstance(part, Giver):
                index = torch.tensor(places, device=gifts.device)
                gifts[:, :, index[:, None], index] += part.pay(seen, own, joint_action)
        return gifts


class CombinedDiscreteGiver(CombinedGiver, CombinedDiscrete):
    pass


def line_up(parts: Sequence[Policy], plays: Sequence[Sequence[int]]) -> Combined:
    """One policy in which each part plays its seats of `plays`, and pays its gifts."""
    kind = _kind(parts)
    if any(isinstance(part, Giver) for part in parts):
        kind = CombinedDiscreteGiver if kind is CombinedDiscrete else CombinedGiver
    named = {f"seat_{own[0]}/": part for part, own in zip(parts, plays, strict=True)}
    policy = kind(named, sorted(seat for own in plays for seat in own), plays=plays)
    policy.records_next_memory = any(part.records_next_memory for part in parts)
    return policy


def combine(parts: Sequence[Policy]) -> Policy:
    """One policy for all the seats of these."""
    return _kind(parts)(by_first_seat(parts), sorted(seat for part in parts for seat in part.seats))


def excerpt(whole: Policy, seats: Sequence[int], owner: nn.Module) -> Policy:
    """Those seats of the policy, whose tensors `owner` holds. Any gifts that it would make are left out."""
    if acts_together(whole) and tuple(seats) != whole.seats:
        raise ConfigError("that run's agents act together, so they cannot be split up.")
    return _kind([whole])({"": whole}, seats, owner)


def acts_together(policy: Policy) -> bool:
    """Whether its seats cannot be split up. A giver needs only the joint action, which an excerpt sees too."""
    if isinstance(policy, Combined):
        return any(map(acts_together, policy.policies))
    return policy.needs_all_agents and not isinstance(policy, Giver)


def _kind(parts: Sequence[Policy]) -> type[Combined]:
    if all(isinstance(part, LinearPolicy) for part in parts):
        return CombinedLinear
    return CombinedDiscrete if all(isinstance(part, DiscretePolicy) for part in parts) else Combined
