"""What a policy implements, and several policies as one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lightning_marl.envs.episodes import select
from lightning_marl.errors import ConfigError
from lightning_marl.functional.seats import take_seats
from lightning_marl.functional.streams import sample, thresholds
from lightning_marl.networks.network import Network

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
        passing: those that `act` writes for the rest of its step, and that no later step reads.
        networks: those that it runs to act, if it says so. An export then keeps one seat's weights only.
        last_state: `[seed]`, the number of the state of a finite game in which it stopped learning, or −1.
            The evaluation of a continuing game starts there.
    """

    noise_size = 1
    watches_rewards = needs_all_agents = records_next_memory = greedy = False
    lasting: tuple[str, ...] = ()
    passing: tuple[str, ...] = ()
    networks: Sequence[Network] = ()
    last_state: Tensor | None = None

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

    def sat_out(self, memory: Memory, acts: Tensor) -> Memory:
        """Take back what `act` decided for the seats that are false in `acts`, `[seed, env, agent]`."""
        return memory

    def memory_where(self, flags: Tensor, chosen: Memory, otherwise: Memory) -> Memory:
        """Each seat's `chosen` memory where it is true in `flags`, `[seed, env, agent]`."""
        own = take_seats(flags, self.seats)
        by_seat = {name: value for name, value in otherwise.items() if value.shape[:3] == own.shape}
        return chosen | select(own, chosen, by_seat)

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


class Giver(Policy):
    """A policy whose seats pay each other once all have acted."""

    @abstractmethod
    def pay(self, observation: Tensor, memory: Memory, joint_action: Tensor) -> Tensor:
        """`[seed, env, giver, recipient]`, over its own seats. `memory` is as `act` returned it."""


class Combined(Policy):
    """Plays `seats`, each by the part that has it. A part's other seats are shown blanks, and their actions dropped.

    Args:
        parts: the policies, each under the prefix of its entries in the memory. A lone part may have the prefix "".
        owner: holds tensors that the parts read, and moves with them.
        plays: the seats that each part plays, if parts overlap. In its other seats a part only watches.
    """

    def __init__(
        self,
        parts: Mapping[str, Policy],
        seats: Sequence[int],
        owner: nn.Module | None = None,
        plays: Sequence[Sequence[int]] | None = None,
    ) -> None:
        super().__init__(seats)
        self.policies, self._prefixes, self._owner = tuple(parts.values()), tuple(parts), owner
        self.noise_size = max(part.noise_size for part in self.policies)
        self.needs_all_agents = any(part.needs_all_agents for part in self.policies)
        self.watches_rewards = any(part.watches_rewards for part in self.policies)
        self.lasting = tuple(prefix + name for prefix, part in parts.items() for name in part.lasting)
        self.plays = plays or [part.seats for part in self.policies]
        roles = zip(self.policies, self.plays, strict=True)
        listed = [seat if seat in own else None for part, own in roles for seat in part.seats]
        self._order = [listed.index(seat) for seat in seats]
        self._has_blanks = any(seat not in seats for part in self.policies for seat in part.seats)
        place = {seat: k for k, seat in enumerate(seats)}  # The blank follows the last seat.
        self._places = [[place.get(seat, len(seats)) for seat in part.seats] for part in self.policies]
        # One part usually plays every seat. Calling it directly saves several percent of a rollout.
        self._whole = parts.get("") if listed == list(seats) else None

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        return self.merged(part.initial_memory(seeds, envs) for part in self.policies)

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        if self._whole is not None:
            return self._whole.act(observation, legal, dict(memory), noise)
        return self._ask("act", observation, legal, memory, self._shares(noise, 0.5))

    def remember(self, memory: Memory, observation: Tensor, joint_action: Tensor) -> Memory:
        if not memory:
            return memory
        if self._whole is not None:
            return self._whole.remember(memory, observation, joint_action)
        shares = zip(self.policies, self.split(memory), self._shares(observation, 0), strict=True)
        return self.merged(part.remember(own, seen, joint_action) if own else own for part, own, seen in shares)

    def rewarded(self, memory: Memory, reward: Tensor) -> Memory:
        if self._whole is not None:
            return self._whole.rewarded(memory, reward)
        shares = zip(self.policies, self.split(memory), strict=True)
        return self.merged(part.rewarded(own, reward) for part, own in shares)

    def sat_out(self, memory: Memory, acts: Tensor) -> Memory:
        return self.merged(part.sat_out(own, acts) for part, own in zip(self.policies, self.split(memory), strict=True))

    def memory_where(self, flags: Tensor, chosen: Memory, otherwise: Memory) -> Memory:
        shares = zip(self.policies, self.split(chosen), self.split(otherwise), strict=True)
        return self.merged(part.memory_where(flags, *own) for part, *own in shares)

    def to(self, device: torch.device, dtype: torch.dtype) -> None:
        if self._owner is not None:
            self._owner.to(device, dtype)
        for part in self.policies:
            part.to(device, dtype)

    def split(self, memory: Memory) -> list[Memory]:
        """Each part's own memory."""
        if self._whole is not None:
            return [memory]
        return [
            {name.removeprefix(prefix): value for name, value in memory.items() if name.startswith(prefix)}
            for prefix in self._prefixes
        ]

    def merged(self, memories: Iterable[Memory]) -> Memory:
        return {prefix + name: own[name] for prefix, own in zip(self._prefixes, memories, strict=True) for name in own}

    def _ask(
        self, method: str, observation: Tensor, legal: Tensor | None, memory: Memory, *more: list[Tensor]
    ) -> tuple[Tensor, Memory]:
        """Call a method of every part on its own share of the inputs, and join the answers."""
        inputs = self._shares(observation, 0), self._shares(legal, 1), self.split(memory), *more
        answers = [getattr(part, method)(*own) for part, *own in zip(self.policies, *inputs, strict=True)]
        tensors, memories = zip(*answers, strict=True)
        return self._joined(tensors, 2), self.merged(memories)

    def _shares(self, x: Tensor | None, blank: float) -> list[Any]:
        if x is None:
            return [None] * len(self.policies)
        if self._has_blanks:
            x = torch.cat([x, torch.full_like(x[:, :, :1], blank)], 2)
        return [take_seats(x, places) for places in self._places]

    def _joined(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return take_seats(tensors[0] if len(tensors) == 1 else torch.cat(list(tensors), axis), self._order, axis)


def by_first_seat(policies: Sequence[Policy]) -> dict[str, Policy]:
    return {f"seat_{policy.seats[0]}/": policy for policy in policies}


class Seating(Combined):
    """Policies that together play every seat once."""

    def __init__(self, policies: Sequence[Policy], agents: int) -> None:
        taken = [seat for policy in policies for seat in policy.seats]
        if sorted(taken) != list(range(agents)):
            raise ConfigError(f"the policies must play each of {agents} seats once, but they play seats {taken}.")
        super().__init__(by_first_seat(policies) if len(policies) > 1 else {"": policies[0]}, range(agents))

    def restarted(self, memory: Memory, done: Tensor) -> Memory:
        """`memory`, with that of a new episode where `done` `[seed, env]`. Lasting entries stay."""
        return select(done, self._cleared(memory, done), memory)

    def reseated(self, memory: Memory, is_new: Tensor) -> Memory:
        """Likewise for single seats, `[seed, env, agent]`."""
        return self.memory_where(~is_new, memory, self._cleared(memory, is_new))

    def _cleared(self, memory: Memory, like: Tensor) -> Memory:
        return self.initial_memory(*like.shape[:2]) | {name: memory[name] for name in self.lasting}

    @property
    def memoryless(self) -> bool:
        """Whether `probabilities` applies."""
        return all(isinstance(policy, DiscretePolicy) for policy in self.policies) and not self.initial_memory(1, 1)

    def probabilities(self, observation: Tensor, legal: Tensor | None) -> Tensor:
        """`[seed, sample, agent, action]`."""
        return self._ask("probabilities", observation, legal, {})[0]
