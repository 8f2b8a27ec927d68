"""The policies of agents that pay gifts."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from lightning_marl.algorithms.parts.ledger import GiftChoices, GiftNetwork, Ledger
from lightning_marl.functional.seats import take_seats
from lightning_marl.functional.streams import normal, sample, thresholds
from lightning_marl.policies.categorical import GIFT_TOTALS, SoftmaxPolicy, with_context
from lightning_marl.policies.policy import Giver, Memory


class GivingPolicy(SoftmaxPolicy, Giver):
    """Keeps what each seat has given to each other one in this episode, if the ledger shows that."""

    records_next_memory = True

    def __init__(self, ledger: Ledger, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.ledger, self.needs_all_agents = ledger, ledger.shown and isinstance(ledger, GiftNetwork)

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        memory = super().initial_memory(seeds, envs)
        if self.ledger.shown:
            memory[GIFT_TOTALS] = self.network.weights.new_zeros(seeds, envs, len(self.seats), len(self.seats) - 1)
        return memory

    @abstractmethod
    def gifts(self, observation: Tensor, memory: Memory, joint_action: Tensor) -> Tensor:
        """`[seed, env, giver, recipient]`, in the learners' unit of reward."""

    def pay(self, observation: Tensor, memory: Memory, joint_action: Tensor) -> Tensor:
        return self.ledger.in_game_units(self.gifts(observation, memory, joint_action))

    def remember(self, memory: Memory, observation: Tensor, joint_action: Tensor) -> Memory:
        if not self.ledger.shown:
            return memory
        paid = self.ledger.to_others(self.gifts(observation, memory, joint_action))
        return memory | {GIFT_TOTALS: memory[GIFT_TOTALS] + paid}

    def to(self, device: torch.device, dtype: torch.dtype) -> None:
        super().to(device, dtype)
        self.ledger.to(device, dtype)


class LearnedGifts(GivingPolicy):
    """Pays the amounts that the gift network computes from the others' actions."""

    ledger: GiftNetwork

    def gifts(self, observation: Tensor, memory: Memory, joint_action: Tensor) -> Tensor:
        logits = self.ledger.forward(with_context(observation, memory), joint_action)
        if "gift_noise" in memory:
            logits = logits + memory["gift_noise"].permute(0, 2, 3, 1)
        return self.ledger.amounts(logits).permute(0, 3, 1, 2)


class SampledGifts(LearnedGifts):
    """Adds standard normal noise to the gift network's outputs, unless greedy."""

    passing = ("gift_noise",)

    def __init__(self, ledger: Ledger, *arguments: Any) -> None:
        super().__init__(ledger, *arguments)
        self.noise_size = 1 + len(self.seats)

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
    passing = ("choice",)

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        choice = self.network.weights.new_zeros(seeds, envs, len(self.seats), dtype=torch.long)
        return super().initial_memory(seeds, envs) | {"choice": choice}

    def probabilities(self, observation: Tensor, legal: Tensor | None, memory: Memory) -> tuple[Tensor, Memory]:
        choices, memory = super().probabilities(observation, self.ledger.legal_choices(legal), memory)
        return choices.unflatten(-1, (-1, self.ledger.moves)).sum(-2), memory

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        choices, memory = super().probabilities(observation, self.ledger.legal_choices(legal), memory)
        choice = sample(thresholds(choices), noise[..., :1])
        return choice % self.ledger.moves, memory | {"choice": choice}

    def sat_out(self, memory: Memory, acts: Tensor) -> Memory:
        return memory | {"choice": memory["choice"] * take_seats(acts, self.seats)}  # Choice 0 pays nobody.

    def gifts(self, observation: Tensor, memory: Memory, joint_action: Tensor) -> Tensor:
        return self.ledger.gifts(memory["choice"])
