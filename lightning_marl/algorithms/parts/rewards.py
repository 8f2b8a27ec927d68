"""The rewards that a replay learner stores and learns from, which may say less than the game's."""

from typing import Literal

import torch
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.data.replay_buffer import ReplayBuffer
from lightning_marl.functional.processes import Processes
from lightning_marl.functional.returns import running_sum

RewardMode = Literal["dense", "sparse", "none"]


class StoredRewards:
    """Turns a batch's rewards into those that are stored.

    In `sparse` mode an agent is paid once in `every` steps, and on an episode's last. It gets the sum since its last
    payment, divided by `every`.

    Attributes:
        unpaid: `[seed, env, agent]`, carried from one batch to the next.
    """

    def __init__(self, mode: RewardMode, every: int) -> None:
        self.mode, self.every = mode, every
        self.unpaid: Tensor | None = None

    def __call__(self, batch: TensorDictBase) -> Tensor:
        """The rewards to store, `[seed, env, time, agent]`."""
        following = batch["next"]
        reward: Tensor = following["agents", "reward"][..., 0]
        if self.mode == "dense":
            return reward
        if self.mode == "none":
            return torch.zeros_like(reward)
        pays = following["done"] | (following["step_count"] % self.every == 0)
        if "done" in following["agents"]:  # An agent that leaves early is paid when it leaves.
            pays = pays | following["agents", "done"][..., 0]
        earlier = torch.zeros_like(reward[:, :, 0]) if self.unpaid is None else self.unpaid.to(reward.device)
        owed, self.unpaid = running_sum(reward, pays, earlier)
        return torch.where(pays, owed / self.every, 0)


def standardised(rewards: Tensor, buffer: ReplayBuffer, processes: Processes) -> Tensor:
    """Rewards `[seed, agent, sample]`, shifted and scaled to mean 0 and variance 1 over what the buffer holds."""
    mean, square = (processes.sum(buffer.reward_moments()) / processes.size)[..., None]
    deviation = (square - mean.square()).clamp_min(0).sqrt()
    # Rewards that are all alike become 0; dividing their rounding error by 1e-8 would not give that.
    scale = torch.where(deviation > 1e-6 * mean.abs(), 1 / (deviation + 1e-8), 0)
    return torch.sub(rewards, mean).mul_(scale).to(rewards.dtype)
