"""A batch of whole episodes as the REINFORCE and actor-critic learners read it."""

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.nn.functional import pad

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.algorithms.parts.gift_policies import with_context
from lightning_marl.algorithms.parts.rollout import Rollout
from lightning_marl.data.batches import memory_key
from lightning_marl.functional.seats import take_seats


class WholeEpisodes(Rollout):
    """A rollout whose network inputs include the policy's context.

    Args:
        rows: which learned seat each row of the agent axis holds, by position; by default each once.

    Attributes:
        memory: the policy's memory after each step, `[seed, env, time, seat, ...]`.
        per_episode: each valid step's weight in a sum over time and a mean over all processes' episodes.
    """

    def __init__(self, batch: TensorDictBase, learner: Algorithm, rows: tuple[int, ...] = ()) -> None:
        seats, rows = learner.seats, rows or tuple(range(len(learner.seats)))
        super().__init__(batch, learner, tuple(seats[row] for row in rows))
        before, self.memory = (dict(step.get(memory_key(seats), {})) for step in (batch, batch["next"]))
        for samples, memory in ((self.now, before), (self.next, self.memory)):
            by_seat = {name: take_seats(x.flatten(1, 2), rows).transpose(1, 2) for name, x in memory.items()}
            samples.inputs = with_context(samples.inputs, by_seat)
        self.joint_action: Tensor = batch["agents", "action"].flatten(1, 2)
        unpadded: Tensor = batch["collector", "mask"][:, None]
        self.per_episode = unpadded.to(self.reward.dtype) / (batch.shape[1] * learner.processes.size)

    def total(self, x: Tensor) -> Tensor:
        """This process's part of the mean over episodes of a sum over time. It removes the last two axes."""
        return (x * self.per_episode.view(len(x), *[1] * (x.ndim - 3), *x.shape[-2:])).sum((-2, -1))

    def reported(self, x: Tensor) -> Tensor:
        """`total` as a metric: the processes' values average to the whole."""
        return self.total(x.detach()) * self._processes.size

    def less_baseline(self, x: Tensor) -> Tensor:
        """Subtract the mean over the other episodes that are still running at that step. It stays differentiable."""
        x, running = x * self.valid, self.valid.to(x.dtype)
        others = (self._over_episodes(running) - 1).clamp_min(1)
        return x - (self._over_episodes(x) - x) / others

    def _over_episodes(self, x: Tensor) -> Tensor:
        local, steps = x.sum(2, keepdim=True), x.shape[-1]
        if self._processes.size == 1:
            return local
        # Another process's episodes may have lasted longer.
        longest = int(self._processes.concatenate(torch.tensor([steps], device=x.device), 0).max())
        return self._processes.linked_sum(pad(local, (0, longest - steps)))[..., :steps]

    def discounts(self, gamma: float) -> Tensor:
        """γᵗ, `[time]`."""
        return torch.pow(gamma, torch.arange(self.valid.shape[-1], device=self.valid.device, dtype=self.reward.dtype))
