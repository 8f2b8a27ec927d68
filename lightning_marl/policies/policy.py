"""What a policy implements, and several policies seated at one game."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_marl.envs.episodes import select
from lightning_marl.errors import ConfigError
from lightning_marl.functional.seats import take_seats
from lightning_marl.functional.streams import sample, thresholds

Memory = dict[str, Tensor]


class Policy(ABC):
    """Plays some of a game's seats. Every tensor starts `[seed, env, seat]`, over this policy's seats only.

    Attributes:
        seats: the agents that it plays.
        noise_size: how many uniform numbers a seat needs for one action.
        watches_rewards: whether `rewarded` must be called.
        needs_all_agents: whether it goes wrong unless it plays all its seats together.
        records_next_memory: whether batches also hold its memory after each step.
        greedy: whether it plays its best action, and samples none.
        lasting: the entries of its memory that outlive an episode.
    """

    noise_size = 1
    watches_rewards = needs_all_agents = records_next_memory = greedy = False
    lasting: tuple[str, ...] = ()

    def __init__(self, seats: Sequence[int]) -> None:
        self.seats = tuple(seats)

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        """The state at the start of every episode."""
        return {}

    @abstractmethod
    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        """Choose actions. All randomness must come from `noise`, whose last axis is at least `noise_size` long."""

    def remember(self, memory: Memory, observation: Tensor, joint_action: Tensor) -> Memory:
        """Update the memory after seeing what every agent did on `observation`."""
        return memory

    def rewarded(self, memory: Memory, reward: Tensor) -> Memory:
        """Update the memory after seeing every agent's reward, `[seed, env, agent]`."""
        return memory

    def to(self, device: torch.device, dtype: torch.dtype) -> None:  # noqa: B027
        """Move any tensors that the policy holds."""


class DiscretePolicy(Policy):
    """A policy that states its action probabilities. Without memory it can be tabulated and valued exactly."""

    @abstractmethod
    def probabilities(self, observation: Tensor, legal: Tensor | None, memory: Memory) -> tuple[Tensor, Memory]:
        """`[seed, env, seat, action]`, and the next memory."""

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        probabilities, memory = self.probabilities(observation, legal, memory)
        return sample(thresholds(probabilities), noise[..., :1]), memory


def inputs_of(seats: Sequence[int], observation: Tensor, legal: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """What those seats observe, and their legal actions."""
    return take_seats(observation, seats), None if legal is None else take_seats(legal, seats)


class Giver(Policy):
    """A policy whose seats pay each other once all have acted."""

    @abstractmethod
    def pay(self, observation: Tensor, memory: Memory, joint_action: Tensor) -> Tensor:
        """`[seed, env, giver, recipient]`, over its own seats. `memory` is as `act` returned it."""


class Seating:
    """Policies that together play every seat once."""

    def __init__(self, policies: Sequence[Policy], agents: int) -> None:
        taken = [seat for policy in policies for seat in policy.seats]
        if sorted(taken) != list(range(agents)):
            raise ConfigError(f"the policies must play each of {agents} seats once, but they play seats {taken}.")
        self.policies = tuple(policies)
        self.noise_size = max(policy.noise_size for policy in policies)
        self._order = [taken.index(seat) for seat in range(agents)]

    def initial_memories(self, seeds: int, envs: int) -> list[Memory]:
        return [policy.initial_memory(seeds, envs) for policy in self.policies]

    def restarted(self, memories: list[Memory], done: Tensor) -> list[Memory]:
        """`memories`, with those of a new episode where `done` `[seed, env]`. Lasting entries stay."""
        return [
            select(done, policy.initial_memory(*done.shape) | {name: memory[name] for name in policy.lasting}, memory)
            for policy, memory in zip(self.policies, memories, strict=True)
        ]

    def act(
        self, observation: Tensor, legal: Tensor | None, memories: list[Memory], noise: Tensor
    ) -> tuple[Tensor, list[Memory]]:
        """The joint action, and every policy's memory once it has seen that action."""
        choices = [
            policy.act(*inputs_of(policy.seats, observation, legal), memory, take_seats(noise, policy.seats))
            for policy, memory in zip(self.policies, memories, strict=True)
        ]
        joint = self._join([action for action, _ in choices])
        return joint, [
            policy.remember(memory, take_seats(observation, policy.seats), joint) if memory else memory
            for policy, (_, memory) in zip(self.policies, choices, strict=True)
        ]

    def rewarded(self, memories: list[Memory], reward: Tensor) -> list[Memory]:
        return [policy.rewarded(memory, reward) for policy, memory in zip(self.policies, memories, strict=True)]

    @property
    def memoryless(self) -> bool:
        """Whether `probabilities` applies."""
        return all(isinstance(policy, DiscretePolicy) and not policy.initial_memory(1, 1) for policy in self.policies)

    def probabilities(self, observation: Tensor, legal: Tensor | None) -> Tensor:
        """`[seed, sample, agent, action]`."""
        parts = []
        for policy in self.policies:
            assert isinstance(policy, DiscretePolicy)
            parts.append(policy.probabilities(*inputs_of(policy.seats, observation, legal), {})[0])
        return self._join(parts)

    def _join(self, parts: list[Tensor]) -> Tensor:
        return take_seats(parts[0] if len(parts) == 1 else torch.cat(parts, 2), self._order)
