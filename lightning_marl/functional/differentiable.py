"""Exact values of a small finite game with their graph, and the derivatives that update rules ask for."""

from collections.abc import Callable

import torch
from torch import Tensor


def dense_values(
    policy: Tensor,
    start: Tensor,
    reward: Tensor,
    transitions: tuple[Tensor, Tensor, Tensor],
    gamma: float,
    horizon: int | None,
) -> Tensor:
    """V = startᵀ (I − γP)⁻¹ r, or its first `horizon` terms: `[..., agent]` from `policy` `[..., agent, X, action]`.

    `start` is `[X]` and `reward` `[X, J, agent]`, as in `MarkovGame`. `transitions` lists the possible ones: where each
    starts in `[X·J]`, where it belongs in `[X·X]`, and its probability.
    """
    joint, *others = policy.unbind(-3)
    for other in others:
        joint = (joint[..., None] * other[..., None, :]).flatten(-2)
    (sources, places, probability), states = transitions, len(start)
    flows = joint.flatten(-2).index_select(-1, sources) * probability
    chain = flows.new_zeros(*flows.shape[:-1], states**2).index_add(-1, places, flows)
    chain = gamma * chain.unflatten(-1, (states, states))
    value = paid = torch.einsum("...xj,xjn->...xn", joint, reward)
    if horizon is None:
        identity = torch.eye(len(start), device=start.device, dtype=start.dtype)
        # Unlike `solve`, this leaves the other seeds alone when one is not finite.
        value = torch.linalg.solve_ex(identity - chain, paid).result
    for _ in range(1, horizon or 0):
        value = paid + chain @ value
    return start @ value


class ExactDerivatives:
    """By autograd of `objectives`, which maps weights `[copy, seed, agent, weight]` to `[copy, seed, agent]`.

    Agent m's objective is read from copy m of the weights, so one backward pass keeps all agents' derivatives apart.
    """

    def __init__(self, objectives: Callable[[Tensor], Tensor], weights: Tensor) -> None:
        agents = weights.shape[1]
        self._copies = weights.detach().repeat(agents, 1, 1, 1).requires_grad_()
        self._own = torch.eye(agents, device=weights.device, dtype=weights.dtype)[:, None, :, None]
        total = (objectives(self._copies) * self._own[..., 0]).sum()
        # Entry [m, :, j] is ∇ⱼJᵐ.
        (self._full,) = torch.autograd.grad(total, self._copies, create_graph=True)
        self.gradient = (self._full.detach() * self._own).sum(0)

    def mixed(self, vector: Tensor) -> Tensor:
        """(Hv)ᵢ = Σ_{j≠i} ∇ᵢ∇ⱼJⁱ vⱼ."""
        return (self._curvature((1 - self._own) * vector) * self._own).sum(0)

    def shaping(self, lr: Tensor) -> Tensor:
        """χᵢ = Σ_{j≠i} ∇ᵢ∇ⱼJʲ (lrⱼ ∇ⱼJⁱ)."""
        total = torch.zeros_like(self.gradient)
        # Each pass pairs every agent i with j = i + offset, so two agents take a single pass.
        for offset in range(1, len(self._own)):
            bent = self._curvature(self._own * lr * self._full.detach().roll(offset, 0))
            total += (bent.roll(-offset, 0) * self._own).sum(0)
        return total

    def _curvature(self, vectors: Tensor) -> Tensor:
        """Each objective's Hessian times its own vector."""
        return torch.autograd.grad(self._full, self._copies, vectors, retain_graph=True)[0]
