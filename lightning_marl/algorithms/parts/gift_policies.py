"""The policies of agents that pay gifts, or that watch each other's rewards."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_marl.algorithms.parts.ledger import GiftChoices, GiftNetwork, Ledger
from lightning_marl.data.gifts import TOTALS
from lightning_marl.functional.streams import normal, sample, thresholds
from lightning_marl.networks.network import Network
from lightning_marl.policies.categorical import SoftmaxPolicy
from lightning_marl.policies.policy import Giver, Memory

TRACES = "traces"


def with_context(observation: Tensor, memory: Memory) -> Tensor:
    """A network's input: the flat observation, then any gift totals or reward traces."""
    context = [memory[name] for name in (TOTALS, TRACES) if name in memory]
    return torch.cat([observation.flatten(3), *context], -1) if context else observation


class InformedPolicy(SoftmaxPolicy):
    """A softmax policy that reads its memory beside the observation."""

    records_next_memory = True

    def probabilities(self, observation: Tensor, legal: Tensor | None, memory: Memory) -> tuple[Tensor, Memory]:
        return super().probabilities(with_context(observation, memory), legal, memory)


class TracingPolicy(InformedPolicy):
    """Every seat sees a trace of every agent's rewards, e ← `decay` e + r."""

    watches_rewards = True

    def __init__(
        self, network: Network, seats: Sequence[int], greedy: bool, epsilon: float, agents: int, decay: float
    ) -> None:
        super().__init__(network, seats, greedy, epsilon=epsilon)
        self.agents, self.decay = agents, decay

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        return {TRACES: self.network.weights.new_zeros(seeds, envs, len(self.seats), self.agents)}

    def rewarded(self, memory: Memory, reward: Tensor) -> Memory:
        return {TRACES: self.decay * memory[TRACES] + reward[:, :, None]}


class GivingPolicy(InformedPolicy, Giver):
    """Keeps what each seat has given to each other one in this episode, if the ledger shows that."""

    def __init__(self, network: Network, seats: Sequence[int], greedy: bool, epsilon: float, ledger: Ledger) -> None:
        super().__init__(network, seats, greedy, epsilon=epsilon)
        self.ledger, self.needs_all_agents = ledger, ledger.shown and isinstance(ledger, GiftNetwork)

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        shape = seeds, envs, len(self.seats), len(self.seats) - 1
        return {TOTALS: self.network.weights.new_zeros(shape)} if self.ledger.shown else {}

    def remember(self, memory: Memory, observation: Tensor, joint_action: Tensor) -> Memory:
        if not self.ledger.shown:
            return memory
        return memory | {TOTALS: memory[TOTALS] + self.ledger.to_others(self.pay(observation, memory, joint_action))}

    def to(self, device: torch.device, dtype: torch.dtype) -> None:
        super().to(device, dtype)
        self.ledger.to(device, dtype)


class LearnedGifts(GivingPolicy):
    """Pays the amounts that the gift network computes from the others' actions."""

    ledger: GiftNetwork

    def pay(self, observation: Tensor, memory: Memory, joint_action: Tensor) -> Tensor:
        logits = self.ledger.forward(with_context(observation, memory).transpose(1, 2), joint_action)
        if "gift_noise" in memory:
            logits = logits + memory["gift_noise"].permute(0, 2, 3, 1)
        return (self.ledger.max_gift * self.ledger.shares(logits)).permute(0, 3, 1, 2)


class SampledGifts(LearnedGifts):
    """Adds standard normal noise to the gift network's outputs, unless greedy."""

    def __init__(self, network: Network, seats: Sequence[int], greedy: bool, epsilon: float, ledger: Ledger) -> None:
        super().__init__(network, seats, greedy, epsilon, ledger)
        self.noise_size = 1 + len(seats)

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        noise = self.network.weights.new_zeros(seeds, envs, len(self.seats), len(self.seats))
        return super().initial_memory(seeds, envs) | {"gift_noise": noise}

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        action, memory = super().act(observation, legal, memory, noise)
        if self.greedy:
            return action, memory
        return action, memory | {"gift_noise": normal(noise[..., 1 : self.noise_size])}


class ChosenGifts(GivingPolicy):
    """Chooses a move and a set of recipients at once. The game gets the move; the choice stays in memory."""

    ledger: GiftChoices

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        choice = self.network.weights.new_zeros(seeds, envs, len(self.seats), dtype=torch.long)
        return super().initial_memory(seeds, envs) | {"choice": choice}

    def probabilities(self, observation: Tensor, legal: Tensor | None, memory: Memory) -> tuple[Tensor, Memory]:
        return self._choices(observation, legal, memory).unflatten(-1, (-1, self.ledger.moves)).sum(-2), memory

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        choice = sample(thresholds(self._choices(observation, legal, memory)), noise[..., :1])
        return choice % self.ledger.moves, memory | {"choice": choice}

    def pay(self, observation: Tensor, memory: Memory, joint_action: Tensor) -> Tensor:
        return self.ledger.gifts(memory["choice"])

    def _choices(self, observation: Tensor, legal: Tensor | None, memory: Memory) -> Tensor:
        return super().probabilities(observation, self.ledger.legal_choices(legal), memory)[0]
