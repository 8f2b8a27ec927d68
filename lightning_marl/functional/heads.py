"""Actions that are products of heads. Each is one vector of one-hot branches and real numbers."""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_marl.functional.streams import mask_logits
from lightning_marl.functional.targets import gumbel


class Heads(NamedTuple):
    """How some agents' vectors are laid out. Both tensors broadcast against the vectors.

    Attributes:
        first: for each entry, where its branch begins. A real entry is a branch of its own.
        is_choice: true for the entries of discrete branches.
    """

    first: Tensor
    is_choice: Tensor

    @property
    def by_sample(self) -> "Heads":
        """For vectors `[seed, agent, sample, entry]`, in place of `[..., agent, entry]`."""
        return Heads(self.first[:, None], self.is_choice[:, None])

    def to(self, device: torch.device) -> "Heads":
        return Heads(self.first.to(device), self.is_choice.to(device))

    def log_softmax(self, logits: Tensor) -> Tensor:
        """Within each branch."""
        shifted = logits - self._over_branch(logits.detach(), "amax")
        first = self.first.expand_as(logits)
        return shifted - torch.zeros_like(logits).scatter_add(-1, first, shifted.exp()).gather(-1, first).log()

    def best(self, scores: Tensor, legal: Tensor | None) -> Tensor:
        """A 1 at the first of each branch's largest legal scores, and 0 elsewhere."""
        scores, size = mask_logits(scores, legal), scores.shape[-1]
        place = torch.arange(size, device=scores.device)
        chosen = self._over_branch(place.where(scores == self._over_branch(scores, "amax"), size), "amin") == place
        return (chosen & (self.is_choice if legal is None else self.is_choice & legal)).to(scores.dtype)

    def action(self, logits: Tensor, legal: Tensor | None, noise: Tensor | None, real: Tensor) -> Tensor:
        """`real`, with each branch drawn from its softmax by uniform `noise`, or else at its best."""
        return torch.where(self.is_choice, self.best(logits if noise is None else logits + gumbel(noise), legal), real)

    def relaxed(self, logits: Tensor, legal: Tensor | None, noise: Tensor, real: Tensor, temperature: float) -> Tensor:
        """Like `action`, with the gradient of each branch's Gumbel-softmax relaxation."""
        soft = self.log_softmax(mask_logits(logits + gumbel(noise), legal) / temperature).exp()
        return self.action(logits, legal, noise, real) + (soft - soft.detach())

    def uniform(self, noise: Tensor, legal: Tensor | None) -> Tensor:
        """Uniform choices, and real entries that are uniform on [−1, 1]."""
        return torch.where(self.is_choice, self.best(noise, legal), 2 * noise - 1)

    def _over_branch(self, x: Tensor, reduce: str) -> Tensor:
        first = self.first.expand_as(x)
        return torch.zeros_like(x).scatter_reduce(-1, first, x, reduce, include_self=False).gather(-1, first)
