"""The mathematics of off-policy learning. Tensors are `[seed, agent, sample, ...]`."""

import torch
from torch import Tensor

from lightning_marl.functional.streams import mask_logits


def td_target(reward: Tensor, next_value: Tensor, terminated: Tensor, gamma: float) -> Tensor:
    """r + γV′. Only termination stops the bootstrap; a time limit does not."""
    return reward.add(next_value.masked_fill(terminated, 0), alpha=gamma)


def best_value(values: Tensor, legal: Tensor | None, chooser: Tensor | None = None) -> Tensor:
    """The value of the best legal action, as `chooser` ranks them if given (van Hasselt et al. 2016)."""
    if chooser is None:
        return mask_logits(values, legal).amax(-1)
    return values.gather(-1, mask_logits(chooser, legal).argmax(-1, keepdim=True))[..., 0]


def shared_experience_loss(errors: Tensor, own: Tensor, weight: float) -> Tensor:
    """Mean squared error on own samples, plus `weight` times that on the others' (Christianos et al. 2020)."""
    squares = errors.square()
    return (squares * own).sum(-1) / own.sum(-1) + weight * (squares * ~own).sum(-1) / (~own).sum(-1)


def greedy_one_hot(scores: Tensor) -> Tensor:
    """A single 1, at the first of the largest scores."""
    return torch.zeros_like(scores).scatter_(-1, scores.argmax(-1, keepdim=True), 1)


def straight_through_gumbel(logits: Tensor, noise: Tensor, temperature: float) -> Tensor:
    """A one-hot sample from softmax(logits), with the gradient of its relaxation (Jang et al. 2017)."""
    tiny = torch.finfo(noise.dtype).eps
    relaxed = ((logits - (-noise.clamp(tiny, 1 - tiny).log()).log()) / temperature).softmax(-1)
    return greedy_one_hot(relaxed) + (relaxed - relaxed.detach())


def clip_rows(gradient: Tensor, limit: float) -> Tensor:
    """Shrink each network's gradient, `[seed, network, weight]`, to a norm of at most `limit`."""
    norm: Tensor = torch.linalg.vector_norm(gradient, dim=-1, keepdim=True)
    return gradient / norm.div_(limit).clamp_min_(1)
