"""Several policies as one, for seats that different methods learn."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from lightning_marl.policies.policy import DiscretePolicy, Memory, Policy, take_seats

# Asks one part, given its observations, legal actions, memory and the positions of its seats.
Question = Callable[[Policy, Tensor, Tensor | None, Memory, list[int]], tuple[Tensor, Memory]]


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
        memories = {prefix: part.initial_memory(seeds, envs) for prefix, part in self.parts.items()}
        return {prefix + name: value for prefix, memory in memories.items() for name, value in memory.items()}

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        def act(
            part: Policy, observed: Tensor, own: Tensor | None, kept: Memory, at: list[int]
        ) -> tuple[Tensor, Memory]:
            return part.act(observed, own, kept, take_seats(noise, at))

        return self._ask(act, observation, legal, memory)

    def remember(self, memory: Memory, observation: Tensor, joint_action: Tensor) -> Memory:
        def update(part: Policy, kept: Memory) -> Memory:
            return part.remember(kept, take_seats(observation, self._places(part)), joint_action)

        return self._update(update, memory)

    def rewarded(self, memory: Memory, reward: Tensor) -> Memory:
        return self._update(lambda part, kept: part.rewarded(kept, reward), memory) if self.watches_rewards else memory

    def to(self, device: torch.device, dtype: torch.dtype) -> None:
        for part in self.parts.values():
            part.to(device, dtype)

    def _places(self, part: Policy) -> list[int]:
        return [self.seats.index(seat) for seat in part.seats]

    def _update(self, update: Callable[[Policy, Memory], Memory], memory: Memory) -> Memory:
        following: Memory = {}
        for prefix, part in self.parts.items():
            if kept := _under(prefix, memory):
                following |= {prefix + name: value for name, value in update(part, kept).items()}
        return following

    def _ask(self, ask: Question, observation: Tensor, legal: Tensor | None, memory: Memory) -> tuple[Tensor, Memory]:
        answers = []
        following: Memory = {}
        for prefix, part in self.parts.items():
            at, kept = self._places(part), _under(prefix, memory)
            answer, kept = ask(
                part, take_seats(observation, at), None if legal is None else take_seats(legal, at), kept, at
            )
            answers.append(answer)
            following |= {prefix + name: value for name, value in kept.items()}
        return in_seat_order(answers, [part.seats for part in self.parts.values()], axis=2), following


class CombinedDiscrete(Combined, DiscretePolicy):
    """The same for parts that state their probabilities, so that exact values apply."""

    def probabilities(self, observation: Tensor, legal: Tensor | None, memory: Memory) -> tuple[Tensor, Memory]:
        def ask(
            part: Policy, observed: Tensor, own: Tensor | None, kept: Memory, at: list[int]
        ) -> tuple[Tensor, Memory]:
            assert isinstance(part, DiscretePolicy)
            return part.probabilities(observed, own, kept)

        return self._ask(ask, observation, legal, memory)


def _under(prefix: str, memory: Memory) -> Memory:
    return {name.removeprefix(prefix): value for name, value in memory.items() if name.startswith(prefix)}


def combine(parts: Sequence[Policy]) -> Policy:
    return (CombinedDiscrete if all(isinstance(part, DiscretePolicy) for part in parts) else Combined)(parts)


def in_seat_order(tensors: Sequence[Tensor], seats: Sequence[Sequence[int]], axis: int) -> Tensor:
    """Join tensors that each cover some seats along their agent axis."""
    listed = [seat for group in seats for seat in group]
    return take_seats(torch.cat(list(tensors), axis), [listed.index(seat) for seat in sorted(listed)], axis)
