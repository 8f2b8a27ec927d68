"""Sums along time that respect episode borders. Time is the last axis."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_marl.functional.targets import td_target

RETURN_BLOCK = 128  # steps per matrix product


class Episodes:
    """Where episodes start and end in rows of consecutive steps.

    Args:
        done: True on each episode's last step, or None when every row holds a single episode.
    """

    def __init__(self, done: Tensor | None = None) -> None:
        self._borders: tuple[Tensor, Tensor] | None = None
        if done is not None:
            length = done.shape[-1]
            time = torch.arange(length, device=done.device)
            first = torch.where(done.roll(1, -1), time, 0).cummax(-1).values
            last = torch.where(done, time, length - 1).flip(-1).cummin(-1).values.flip(-1)
            self._borders = first, last

    @property
    def borders(self) -> tuple[Tensor, Tensor]:
        """The first and the last step of each step's episode, if `done` was given."""
        assert self._borders is not None
        return self._borders

    def sum_until(self, x: Tensor) -> Tensor:
        """Σ_{k ≤ t} x_k within the episode."""
        total = x.cumsum(-1)
        if self._borders is None:
            return total
        return total - (total - x).gather(-1, self._borders[0].expand_as(x))

    def sum_after(self, x: Tensor) -> Tensor:
        """Σ_{k > t} x_k within the episode."""
        total = x.cumsum(-1)
        if self._borders is None:
            return total[..., -1:] - total
        return total.gather(-1, self._borders[1].expand_as(x)) - total


def running_sum(x: Tensor, ends: Tensor, earlier: Tensor) -> tuple[Tensor, Tensor]:
    """Sums of `x` `[seed, env, time, agent]` that start from `earlier` and restart after `ends` `[seed, env, time]`.

    `ends` may have an agent axis too. Also returns the sums that carry over to the next batch.
    """
    x, ends = x.movedim(2, 3).clone(), ends.view(*ends.shape[:3], -1).movedim(2, 3)
    x[..., 0] += earlier
    sums = Episodes(ends).sum_until(x)
    return sums.movedim(3, 2), sums[..., -1].masked_fill(ends[..., -1], 0)


def discounted_returns(reward: Tensor, gamma: Tensor | float) -> Tensor:
    """G_t = Σ_{l ≥ t} γ^(l − t) r_l for rows that hold one episode each, with the graph of `reward`."""
    time = torch.arange(min(reward.shape[-1], RETURN_BLOCK) + 1, device=reward.device, dtype=reward.dtype)
    discounts = torch.pow(gamma, (time[:, None] - time).clamp_min(0)).tril()
    blocks: list[Tensor] = []
    for block in reversed(reward.split(RETURN_BLOCK, -1)):
        steps = block.shape[-1]
        returns = block @ discounts[..., :steps, :steps]
        if blocks:
            returns = returns + (blocks[-1][..., :1] * discounts[..., steps : steps + 1, :steps]).view_as(returns)
        blocks.append(returns)
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks[::-1], -1)


def td_errors(reward: Tensor, value: Tensor, next_value: Tensor, terminated: Tensor, gamma: Tensor | float) -> Tensor:
    """δ_t = r_t + γ V(s_{t+1}) − V(s_t)."""
    if not reward.shape == value.shape == next_value.shape:
        raise ValueError(f"shapes differ: {reward.shape}, {value.shape} and {next_value.shape}")
    return td_target(reward, next_value, terminated, gamma) - value


def gae(errors: Tensor, done: Tensor, gamma: Tensor | float, gae_lambda: Tensor | float) -> Tensor:
    """A_t = δ_t + γλ (1 − done_t) A_{t+1}, without gradient (Schulman et al. 2016)."""
    advantage, carry = errors.detach(), (~done).to(errors.dtype) * (gamma * gae_lambda)
    # Each pass doubles the number of steps that a sum covers, so there is no loop over time.
    for power in range((errors.shape[-1] - 1).bit_length()):
        ahead = 0, 2**power
        advantage = advantage.addcmul(carry, pad(advantage[..., 2**power :], ahead))
        carry = carry * pad(carry[..., 2**power :], ahead)
    return advantage
