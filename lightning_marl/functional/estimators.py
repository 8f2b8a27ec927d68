"""Sampled gradients and mixed second derivatives of the agents' objectives.

With scores ℓ_t = log π(a_t | o_t) and their sums c_t over earlier steps of the episode, ∇ᵢ∇ⱼJ is estimated by
∇ᵢ∇ⱼ Σ (ℓᵢ ℓⱼ + ℓᵢ cⱼ + cᵢ ℓⱼ) A (Prajapat et al. 2020). That is bilinear in the two agents' scores, so a product
with it is one Jacobian-vector product, two sums along time and one vector-Jacobian product, for all agents at once.
"""

import torch
from torch import Tensor

from lightning_marl.functional.processes import Processes
from lightning_marl.functional.returns import Episodes


class SampledDerivatives:
    """The derivatives that update rules ask for, from one batch. Vectors are `[seed, agent, weight]`.

    Args:
        log_prob: `[seed, agent, env, time]`, with its graph back to `weights`.
        advantage: the same shape, already weighted so that a plain sum is the wanted average.
        weights: the policies' weights.
        episodes: the episode borders.
        bonus: a scalar added to the agents' own objectives; it enters the gradient only.
        processes: every vector is summed over them.
    """

    def __init__(
        self,
        log_prob: Tensor,
        advantage: Tensor,
        weights: Tensor,
        episodes: Episodes,
        bonus: Tensor,
        processes: Processes,
    ) -> None:
        self._log_prob, self._advantage, self._weights = log_prob, advantage, weights
        self._episodes, self._processes = episodes, processes
        # The gradient is linear in this copy of the advantage; its derivative there is the scores' Jacobian.
        self._probe = advantage.detach().requires_grad_()
        (self._local_gradient,) = torch.autograd.grad(
            (log_prob, bonus), weights, (self._probe, torch.ones_like(bonus)), create_graph=True
        )
        self.gradient = processes.sum(self._local_gradient.detach())

    def mixed(self, vector: Tensor) -> Tensor:
        """(Hv)ᵢ = Σ_{j≠i} ∇ᵢ∇ⱼJⁱ vⱼ."""
        change = self._push_forward(vector)
        others = change.sum(1, keepdim=True) - change
        return self._pull_back(self._coupling(self._advantage, others))

    def shaping(self, lr: Tensor) -> Tensor:
        """χᵢ = Σ_{j≠i} ∇ᵢ∇ⱼJʲ (lrⱼ ∇ⱼJⁱ)."""
        coupling = self._advantage.new_zeros(()).expand_as(self._advantage)  # These zeros take no memory.
        # Each pass pairs every agent i with j = i + offset, so two agents take a single pass.
        for offset in range(1, self._advantage.shape[1]):
            gain = self._pull_back(self._advantage.roll(offset, 1))
            coupling = coupling + self._coupling(self._advantage, self._push_forward(lr * gain)).roll(-offset, 1)
        return self._pull_back(coupling)

    def _coupling(self, advantage: Tensor, change: Tensor) -> Tensor:
        """The weight on one agent's scores, given the change in another's."""
        return self._episodes.sum_after(advantage * change) + advantage * self._episodes.sum_until(change)

    def _push_forward(self, vector: Tensor) -> Tensor:
        """How each score changes when the weights move along `vector`."""
        return torch.autograd.grad(self._local_gradient, self._probe, vector, retain_graph=True)[0]

    def _pull_back(self, coefficients: Tensor) -> Tensor:
        """The gradient of a weighted sum of scores."""
        return self._processes.gradient(self._log_prob, self._weights, coefficients)
