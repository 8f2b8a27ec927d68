"""The mathematics of off-policy learning. Tensors are `[seed, agent, sample, ...]`."""

import torch
from torch import Tensor

from lightning_marl.functional.streams import mask_logits


def td_target(reward: Tensor, next_value: Tensor, terminated: Tensor, gamma: Tensor | float) -> Tensor:
    """r + γV′. Only termination stops the bootstrap; a time limit does not."""
    if isinstance(gamma, Tensor):
        return reward.addcmul(next_value.masked_fill(terminated, 0), gamma)
    return reward.add(next_value.masked_fill(terminated, 0), alpha=gamma)


def best_value(values: Tensor, legal: Tensor | None, chooser: Tensor | None = None) -> Tensor:
    """The value of the best legal action, as `chooser` ranks them if given (van Hasselt et al. 2016)."""
    if chooser is None:
        return mask_logits(values, legal).amax(-1)
    return values.gather(-1, mask_logits(chooser, legal).argmax(-1, keepdim=True))[..., 0]


def shared_experience_weights(own: Tensor, coef: float) -> Tensor:
    """Weights under which a mean is that over own samples, plus `coef` times that over the others'.

    `own` is 1 on an agent's own samples, and else 0 (Christianos et al. 2020).
    """
    share = own.mean(-1, keepdim=True)
    return own / share + coef * (1 - own) / (1 - share)


def smoothed(action: Tensor, noise: Tensor, limit: float) -> Tensor:
    """A target action with clipped noise, within [−1, 1] (Fujimoto et al. 2018)."""
    return (action + noise.clamp(-limit, limit)).clamp(-1, 1)


def greedy_one_hot(scores: Tensor) -> Tensor:
    """A single 1, at the first of the largest scores."""
    return torch.zeros_like(scores).scatter_(-1, scores.argmax(-1, keepdim=True), 1)


def gumbel(noise: Tensor) -> Tensor:
    """Turn uniform noise into standard Gumbel noise."""
    tiny = torch.finfo(noise.dtype).eps
    return -(-noise.clamp(tiny, 1 - tiny).log()).log()


def straight_through_gumbel(logits: Tensor, noise: Tensor, temperature: float) -> Tensor:
    """A one-hot sample from softmax(logits), with the gradient of its relaxation (Jang et al. 2017)."""
    relaxed = ((logits + gumbel(noise)) / temperature).softmax(-1)
    return greedy_one_hot(relaxed) + (relaxed - relaxed.detach())


def clip_rows(gradient: Tensor, limit: float) -> Tensor:
    """Shrink each network's gradient, `[seed, network, weight]`, to a norm of at most `limit`."""
    norm: Tensor = torch.linalg.vector_norm(gradient, dim=-1, keepdim=True)
    return gradient / norm.div_(limit).clamp_min_(1)
