"""Random numbers that depend only on a seed and a key, and choices made from them."""

import hashlib
import math
from collections.abc import Sequence

import torch
from torch import Tensor

# Finite, so that a row without a legal action gives no NaN.
ILLEGAL_LOGIT = -1e9
FEW_ACTIONS = 8
GOLDEN_GAMMA = 0x9E3779B97F4A7C15 - 2**64


class Stream:
    """SplitMix64 (Steele et al. 2014) for each seed, started from a hash of (seed, *key).

    A number is a function of that start and of its place in the stream. So a seed draws the same alone as beside other
    seeds, on any device and in any precision, a draw can be compiled, and a checkpoint holds no generator.
    """

    def __init__(
        self,
        seeds: Sequence[int],
        *key: str | int,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.size, self._dtype = len(seeds), dtype
        self._state = torch.tensor([[_hash(seed, *key)] for seed in seeds], device=device)
        # As a constant in compiled code, its overflow would let a C++ compiler drop the loop's end.
        self._gamma = torch.tensor([GOLDEN_GAMMA], device=device)

    def uniform(self, *shape: int) -> Tensor:
        """Numbers in [0, 1) with 24 random bits, `[seed, *shape]`."""
        if not (count := math.prod(shape)):
            return self._state.new_empty((self.size, *shape), dtype=self._dtype)
        halves = self.words((count + 1) // 2).view(torch.int32)[:, :count]
        return (halves & 0xFFFFFF).to(self._dtype).mul_(2**-24).reshape(self.size, *shape)

    def words(self, count: int) -> Tensor:
        """The next 64-bit numbers, `[seed, count]`. PyTorch's are signed, so each shift is masked."""
        x = self._state.addcmul(torch.arange(1, count + 1, device=self._state.device), self._gamma)
        self._state = self._state + count * self._gamma
        x = x.bitwise_xor_((x >> 30).bitwise_and_(2**34 - 1)).mul_(0xBF58476D1CE4E5B9 - 2**64)
        x = x.bitwise_xor_((x >> 27).bitwise_and_(2**37 - 1)).mul_(0x94D049BB133111EB - 2**64)
        return x.bitwise_xor_((x >> 31).bitwise_and_(2**33 - 1))


def _hash(*key: str | int) -> int:
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest(), signed=True)


def normal(noise: Tensor) -> Tensor:
    """Turn uniform noise into standard normal noise."""
    return torch.special.ndtri(noise.clamp_min(torch.finfo(noise.dtype).eps / 4))  # type: ignore[no-any-return]


def choose(noise: Tensor, options: int | Tensor) -> Tensor:
    """Turn uniform noise into a uniform integer below `options`."""
    return (noise * options).long()


def thresholds(probabilities: Tensor) -> Tensor:
    """The cumulative probabilities that `sample` compares with: `[..., A]` to `[..., A - 1]`."""
    if torch.compiler.is_compiling() and probabilities.shape[-1] <= FEW_ACTIONS:  # `cumsum` cannot be fused.
        places = torch.arange(probabilities.shape[-1], device=probabilities.device)
        cumulative = (probabilities[..., None, :] * (places <= places[:, None])).sum(-1)
    else:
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
