"""A fixed and cheap kind of memory: fading sums of the rewards."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_marl.functional.seats import own_first
from lightning_marl.networks.network import Network
from lightning_marl.policies.categorical import SoftmaxPolicy
from lightning_marl.policies.policy import Memory

REWARD_TRACES = "reward_traces"


class RewardTracePolicy(SoftmaxPolicy):
    """Beside its observation each seat sees e ← `decay` e + r for every agent, starting with itself."""

    watches_rewards = records_next_memory = True

    def __init__(
        self, network: Network, seats: Sequence[int], greedy: bool, weights: Tensor | None, agents: int, decay: float
    ) -> None:
        super().__init__(network, seats, greedy, weights)
        self.agents, self.decay = agents, decay

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        return {REWARD_TRACES: self.network.weights.new_zeros(seeds, envs, len(self.seats), self.agents)}

    def outputs(self, observation: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        return super().outputs(torch.cat([observation.flatten(3), memory[REWARD_TRACES]], -1), memory)

    def rewarded(self, memory: Memory, reward: Tensor) -> Memory:
        return {REWARD_TRACES: own_first(reward, self.seats, 2).add(memory[REWARD_TRACES], alpha=self.decay)}
