"""A small TorchRL environment, as a user would write one."""

import torch
from tensordict import TensorDict
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase


class Countdown(EnvBase):
    """Two agents see the steps that are left, and earn 1 for each. A mask allows only action 1.

    Args:
        start: each environment's number of steps; a list makes a batch.
        root_done: whether the flags sit at the root, or else in the group alone.
        declared: whether the mask is in the specs too.
    """

    def __init__(self, start=2, root_done=True, declared=False):
        super().__init__(batch_size=torch.tensor(start).shape)
        self._start, self._left, self._shape = torch.tensor(start), torch.tensor(start), (*self.batch_size, 2)
        mask = {"action_mask": Categorical(2, (*self._shape, 2), dtype=torch.bool)} if declared else {}
        self.observation_spec = self._group(observation=Unbounded((*self._shape, 1)), **mask)
        self.action_spec = self._group(action=Categorical(2, self._shape))
        self.reward_spec = self._group(reward=Unbounded((*self._shape, 1)))
        self._flags = () if root_done else ("agents",)
        if not root_done:
            self.done_spec = self._group(done=Categorical(2, (*self._shape, 1), dtype=torch.bool))

    def _group(self, **specs):
        return Composite(agents=Composite(specs, shape=self._shape), shape=self.batch_size)

    def _set_seed(self, seed):
        pass

    def _reset(self, tensordict):
        which = None if tensordict is None else tensordict.get((*self._flags, "_reset"), None)
        which = torch.tensor(True) if which is None else which.reshape(*self.batch_size, -1).any(-1)
        self._left = self._start.where(which, self._left)
        return self._shown()

    def _step(self, tensordict):
        assert self._left.all(), "stepped after its end"
        assert tensordict["agents", "action"].all(), "forbidden"
        self._left = self._left - 1
        shown = self._shown().set(("agents", "reward"), torch.ones(*self._shape, 1))
        done = shown["agents", "observation"] == 0
        return shown.set((*self._flags, "done"), done if self._flags else done[..., 0, :])

    def _shown(self):
        seen = self._left[..., None, None].expand(*self._shape, 1).float()
        own = {"observation": seen, "action_mask": torch.tensor([False, True]).repeat(*self._shape, 1)}
        return TensorDict({"agents": TensorDict(own, self._shape)}, self.batch_size)
