"""A network's logits as a policy."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_marl.data.policy import DiscretePolicy, Memory
from lightning_marl.functional.streams import mask_logits, mix_uniform
from lightning_marl.functional.targets import greedy_one_hot
from lightning_marl.networks.network import Network, RecurrentNetwork


class SoftmaxPolicy(DiscretePolicy):
    """Samples from the softmax of the logits, or if greedy plays the first of the largest.

    It reads the network's current weights unless it is given others. A share `epsilon` of its play is uniform.
    """

    def __init__(
        self,
        network: Network,
        seats: Sequence[int],
        greedy: bool = False,
        weights: Tensor | None = None,
        epsilon: float = 0.0,
    ) -> None:
        super().__init__(seats)
        self.network, self.greedy, self.weights, self.epsilon = network, greedy, weights, epsilon

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        if not isinstance(self.network, RecurrentNetwork):
            return {}
        return {"lstm": self.network.weights.new_zeros(seeds, envs, len(self.seats), self.network.memory_width)}

    def probabilities(self, observation: Tensor, legal: Tensor | None, memory: Memory) -> tuple[Tensor, Memory]:
        x = observation.transpose(1, 2)
        if isinstance(self.network, RecurrentNetwork):
            logits, lstm = self.network.unroll(x[:, :, :, None], memory["lstm"].transpose(1, 2), weights=self.weights)
            logits, memory = logits[:, :, :, 0], {"lstm": lstm.transpose(1, 2)}
        else:
            logits = self.network(x, self.weights)
        logits = mask_logits(logits.transpose(1, 2), legal)
        if self.greedy:
            return greedy_one_hot(logits), memory
        # Softmax over a short last axis is several times slower than over an earlier one.
        return mix_uniform(logits.movedim(-1, 1).softmax(1).movedim(1, -1), legal, self.epsilon), memory

    def to(self, device: torch.device, dtype: torch.dtype) -> None:
        self.network.to(device, dtype)
        self.weights = None if self.weights is None else self.weights.to(device, dtype)
