"""A network's logits as a policy."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lightning_marl.functional.seats import own_first
from lightning_marl.functional.streams import mask_logits, mix_uniform
from lightning_marl.functional.targets import greedy_one_hot
from lightning_marl.networks.network import Network
from lightning_marl.policies.policy import DiscretePolicy, Memory, Policy

# The entries of a memory that networks see beside the observation: totals of gifts, and traces of the rewards.
CONTEXT = GIFT_TOTALS, REWARD_TRACES = "given", "reward_traces"


def context_of(memory: Mapping[str, Tensor]) -> Tensor | None:
    return next((memory[name] for name in CONTEXT if name in memory), None)


def with_context(observation: Tensor, memory: Memory) -> Tensor:
    """A network's input `[seed, seat, env, ...]`."""
    if (context := context_of(memory)) is not None:
        observation = torch.cat([observation.flatten(3), context], -1)
    return observation.transpose(1, 2)


def initial_states(networks: Sequence[Network], seeds: int, envs: int, seats: int) -> Memory:
    """The memory of those networks that are recurrent."""
    recurrent = [each for each in networks if each.state_size]
    return {each.name: each.weights.new_zeros(seeds, envs, seats, each.state_size) for each in recurrent}


class NetworkPolicy(Policy):
    """Acts on a network's outputs. It reads the network's current weights, unless it is given others."""

    def __init__(self, network: Network, seats: Sequence[int], greedy: bool, weights: Tensor | None) -> None:
        super().__init__(seats)
        self.network, self.greedy, self.weights = network, greedy, weights
        self.networks = [network]

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        return initial_states([self.network], seeds, envs, len(self.seats))

    def outputs(self, observation: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        """`[seed, env, seat, output]`, and the next memory."""
        name = self.network.name
        state = memory[name].transpose(1, 2) if self.network.state_size else None
        y, state = self.network.step(with_context(observation, memory), state, weights=self.weights)
        return y.transpose(1, 2), memory if state is None else memory | {name: state.transpose(1, 2)}

    def to(self, device: torch.device, dtype: torch.dtype) -> None:
        self.network.to(device, dtype)
        self.weights = None if self.weights is None else self.weights.to(device, dtype)


class SoftmaxPolicy(NetworkPolicy, DiscretePolicy):
    """Samples from the softmax of the logits, or if greedy plays the first of the largest.

    Args:
        epsilon: the share of its play that is uniform instead, a number or `[seed, 1, 1]`.
    """

    def __init__(
        self,
        network: Network,
        seats: Sequence[int],
        greedy: bool = False,
        weights: Tensor | None = None,
        epsilon: Tensor | float | None = None,
    ) -> None:
        super().__init__(network, seats, greedy and epsilon is None, weights)
        self._takes_best, self._epsilon = greedy, epsilon[..., None] if isinstance(epsilon, Tensor) else epsilon

    def probabilities(self, observation: Tensor, legal: Tensor | None, memory: Memory) -> tuple[Tensor, Memory]:
        logits, memory = self.outputs(observation, memory)
        logits = mask_logits(logits, legal)
        # Softmax over a short last axis is several times slower than over an earlier one.
        policy = greedy_one_hot(logits) if self._takes_best else logits.movedim(-1, 1).softmax(1).movedim(1, -1)
        return mix_uniform(policy, legal, self._epsilon), memory


class TracingPolicy(SoftmaxPolicy):
    """Beside its observation each seat sees e ← `decay` e + r for every agent's rewards, starting with its own."""

    watches_rewards = records_next_memory = True

    def __init__(self, agents: int, decay: float, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.agents, self.decay = agents, decay

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        traces = self.network.weights.new_zeros(seeds, envs, len(self.seats), self.agents)
        return super().initial_memory(seeds, envs) | {REWARD_TRACES: traces}

    def rewarded(self, memory: Memory, reward: Tensor) -> Memory:
        return memory | {REWARD_TRACES: own_first(reward, self.seats, 2).add(memory[REWARD_TRACES], alpha=self.decay)}
