"""Random numbers that depend only on a seed and a key, and choices made from them."""

import hashlib
from collections.abc import Sequence

import torch
from torch import Tensor

# Finite, so that a row without a legal action gives no NaN.
ILLEGAL_LOGIT = -1e9


class Stream:
    """One generator per seed, keyed by a hash of (seed, *key).

    A seed draws the same numbers alone as beside other seeds, and there is no generator state to checkpoint.
    """

    def __init__(
        self,
        seeds: Sequence[int],
        *key: str | int,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.size, self._device, self._dtype = len(seeds), device, dtype
        self._generators = [torch.Generator(device).manual_seed(_hash(seed, *key)) for seed in seeds]

    def uniform(self, *shape: int) -> Tensor:
        """Numbers in [0, 1), `[seed, *shape]`."""
        block = torch.empty(self.size, *shape, device=self._device, dtype=self._dtype)
        if block.numel():
            for row, generator in zip(block, self._generators, strict=True):
                row.uniform_(generator=generator)
        return block


def _hash(*key: str | int) -> int:
    # CPU generators keep only the low 32 bits, so every part of the key must reach them.
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=7).digest())


def normal(noise: Tensor) -> Tensor:
    """Turn uniform noise into standard normal noise."""
    return torch.special.ndtri(noise.clamp_min(torch.finfo(noise.dtype).eps / 4))  # type: ignore[no-any-return]


def choose(noise: Tensor, options: int | Tensor) -> Tensor:
    """Turn uniform noise into a uniform integer below `options`."""
    return (noise * options).long()


def thresholds(probabilities: Tensor) -> Tensor:
    """The cumulative probabilities that `sample` compares with: `[..., A]` to `[..., A - 1]`."""
    cumulative = probabilities.cumsum(-1)
    # Dividing by the total keeps rounding from reaching a last action of probability 0.
    return cumulative[..., :-1] / cumulative[..., -1:]


def sample(cumulative: Tensor, noise: Tensor) -> Tensor:
    """Draw an action from `thresholds` with noise `[..., 1]`. A row of NaN gives action 0, not an error."""
    return (cumulative <= noise).sum(-1)


def mask_logits(logits: Tensor, legal: Tensor | None) -> Tensor:
    return logits if legal is None else logits.masked_fill(~legal, ILLEGAL_LOGIT)


def mix_uniform(probabilities: Tensor, legal: Tensor | None, epsilon: Tensor | float | None) -> Tensor:
    """With probability `epsilon`, play a uniform legal action instead."""
    if epsilon is None:
        return probabilities
    if legal is None:
        return (1 - epsilon) * probabilities + epsilon / probabilities.shape[-1]
    return (1 - epsilon) * probabilities + epsilon * legal.to(probabilities.dtype) / legal.sum(-1, keepdim=True)
