"""Several policies as one, for seats that different methods learn."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from lightning_marl.functional.seats import in_seat_order, take_seats
from lightning_marl.policies.policy import DiscretePolicy, Memory, Policy, inputs_of


class Colleagues(Policy):
    """Holds the seats that other members of a line-up learn. It is never asked to act."""

    noise_size = 0

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        raise TypeError("a member of a line-up plays only through the line-up")


class Combined(Policy):
    """Each part plays its own seats, and keeps its memory under the name of its first."""

    def __init__(self, parts: Sequence[Policy]) -> None:
        super().__init__(sorted(seat for part in parts for seat in part.seats))
        self.parts = {f"seat_{part.seats[0]}/": part for part in parts}
        self.noise_size = max(part.noise_size for part in parts)
        self.needs_all_agents = any(part.needs_all_agents for part in parts)
        self.watches_rewards = any(part.watches_rewards for part in parts)
        self.lasting = tuple(prefix + name for prefix, part in self.parts.items() for name in part.lasting)

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        return self._merged(part.initial_memory(seeds, envs) for part in self.parts.values())

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        return self._joined(
            part.act(*inputs_of(places, observation, legal), own, take_seats(noise, places))
            for part, places, own in self._split(memory)
        )

    def remember(self, memory: Memory, observation: Tensor, joint_action: Tensor) -> Memory:
        return self._merged(
            part.remember(own, take_seats(observation, places), joint_action) if own else own
            for part, places, own in self._split(memory)
        )

    def rewarded(self, memory: Memory, reward: Tensor) -> Memory:
        if not self.watches_rewards:
            return memory
        return self._merged(part.rewarded(own, reward) if own else own for part, _, own in self._split(memory))

    def to(self, device: torch.device, dtype: torch.dtype) -> None:
        for part in self.parts.values():
            part.to(device, dtype)

    def _split(self, memory: Memory) -> Iterator[tuple[Any, list[int], Memory]]:
        """Each part, the places of its seats among this policy's, and its own memory."""
        for prefix, part in self.parts.items():
            own = {name.removeprefix(prefix): value for name, value in memory.items() if name.startswith(prefix)}
            yield part, [self.seats.index(seat) for seat in part.seats], own

    def _merged(self, memories: Iterable[Memory]) -> Memory:
        return {prefix + name: own[name] for prefix, own in zip(self.parts, memories, strict=True) for name in own}

    def _joined(self, answers: Iterable[tuple[Tensor, Memory]]) -> tuple[Tensor, Memory]:
        tensors, memories = zip(*answers, strict=True)
        return in_seat_order(tensors, [part.seats for part in self.parts.values()], axis=2), self._merged(memories)


class CombinedDiscrete(Combined, DiscretePolicy):
    """The same for parts that state their probabilities, so that exact values apply."""

    def probabilities(self, observation: Tensor, legal: Tensor | None, memory: Memory) -> tuple[Tensor, Memory]:
        return self._joined(
            part.probabilities(*inputs_of(places, observation, legal), own) for part, places, own in self._split(memory)
        )


def combine(parts: Sequence[Policy]) -> Policy:
    return (CombinedDiscrete if all(isinstance(part, DiscretePolicy) for part in parts) else Combined)(parts)
