"""How the other members of a line-up appear to each one."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from torch import Tensor

from lightning_marl.policies.combined import excerpt
from lightning_marl.policies.policy import DiscretePolicy, Memory, Policy

if TYPE_CHECKING:
    from lightning_marl.algorithms.base import Algorithm


class Peer(Policy):
    """An opponent that learns. It plays its seats as that member now would.

    Args:
        find: gives the member, or None until that is built.
    """

    def __init__(self, seats: Sequence[int], find: Callable[[], "Algorithm | None"]) -> None:
        super().__init__(seats)
        self._find = find

    @property
    def member(self) -> "Algorithm":
        member = self._find()
        assert member is not None
        return member

    @property
    def policy(self) -> Policy:
        policy = self.member.exploring_policy()
        return policy if policy.seats == self.seats else excerpt(policy, self.seats, self.member)

    @property
    def noise_size(self) -> int:  # type: ignore[override]
        return 1 if self._find() is None else self.policy.noise_size

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        return {} if self._find() is None else self.policy.initial_memory(seeds, envs)

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        return self.policy.act(observation, legal, memory, noise)


class DiscretePeer(Peer, DiscretePolicy):
    def probabilities(self, observation: Tensor, legal: Tensor | None, memory: Memory) -> tuple[Tensor, Memory]:
        policy = self.policy
        assert isinstance(policy, DiscretePolicy)
        return policy.probabilities(observation, legal, memory)
