"""A network's logits as a policy."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_marl.functional.streams import mask_logits, mix_uniform
from lightning_marl.functional.targets import greedy_one_hot
from lightning_marl.networks.network import Network, RecurrentNetwork
from lightning_marl.policies.policy import DiscretePolicy, Memory, Policy


class NetworkPolicy(Policy):
    """Acts on a network's outputs. It reads the network's current weights unless it is given others."""

    def __init__(self, network: Network, seats: Sequence[int], greedy: bool, weights: Tensor | None) -> None:
        super().__init__(seats)
        self.network, self.greedy, self.weights = network, greedy, weights

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        if not isinstance(self.network, RecurrentNetwork):
            return {}
        return {"lstm": self.network.weights.new_zeros(seeds, envs, len(self.seats), self.network.memory_size)}

    def outputs(self, observation: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        """`[seed, env, seat, output]`, and the next memory."""
        x = observation.transpose(1, 2)
        if not isinstance(self.network, RecurrentNetwork):
            return self.network.forward(x, self.weights).transpose(1, 2), memory
        y, lstm = self.network.unroll(x[:, :, :, None], memory["lstm"].transpose(1, 2), weights=self.weights)
        return y[:, :, :, 0].transpose(1, 2), {"lstm": lstm.transpose(1, 2)}

    def to(self, device: torch.device, dtype: torch.dtype) -> None:
        self.network.to(device, dtype)
        self.weights = None if self.weights is None else self.weights.to(device, dtype)


class SoftmaxPolicy(NetworkPolicy, DiscretePolicy):
    """Samples from the softmax of the logits, or if greedy plays the first of the largest.

    A share `epsilon` of its play is uniform.
    """

    def __init__(
        self,
        network: Network,
        seats: Sequence[int],
        greedy: bool = False,
        weights: Tensor | None = None,
        epsilon: float = 0.0,
    ) -> None:
        super().__init__(network, seats, greedy, weights)
        self.epsilon = epsilon

    def probabilities(self, observation: Tensor, legal: Tensor | None, memory: Memory) -> tuple[Tensor, Memory]:
        logits, memory = self.outputs(observation, memory)
        logits = mask_logits(logits, legal)
        if self.greedy:
            return greedy_one_hot(logits), memory
        # Softmax over a short last axis is several times slower than over an earlier one.
        return mix_uniform(logits.movedim(-1, 1).softmax(1).movedim(1, -1), legal, self.epsilon), memory
