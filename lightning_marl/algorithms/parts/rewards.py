"""The reward that a replay learner stores, which may say less than the game's."""

from typing import Literal

import torch
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.functional.returns import running_sum

Mode = Literal["dense", "sparse", "none"]


class StoredRewards:
    """In `sparse` mode, pays the sum since the last payment, over `every`, on each such step and an episode's last.

    Attributes:
        unpaid: `[seed, env, agent]`, carried from one batch to the next.
    """

    def __init__(self, mode: Mode, every: int) -> None:
        self.mode, self.every = mode, every
        self.unpaid: Tensor | None = None

    def __call__(self, batch: TensorDictBase) -> Tensor:
        """`[seed, env, time, agent]`."""
        following = batch["next"]
        reward: Tensor = following["agents", "reward"][..., 0]
        if self.mode != "sparse":
            return reward if self.mode == "dense" else torch.zeros_like(reward)
        pays = following["done"] | (following["step_count"] % self.every == 0)
        if "done" in following["agents"]:  # one who leaves early is paid then
            pays = pays | following["agents", "done"][..., 0]
        earlier = torch.zeros_like(reward[:, :, 0]) if self.unpaid is None else self.unpaid.to(reward.device)
        owed, self.unpaid = running_sum(reward, pays, earlier)
        return torch.where(pays, owed / self.every, 0)
