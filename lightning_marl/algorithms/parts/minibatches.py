"""Several steps on one batch, as PPO takes them."""

from collections.abc import Callable, Iterator

from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.algorithms.parts.rollout import Rollout
from lightning_marl.errors import OptionError

Index = tuple[slice, slice, slice]


class Minibatches:
    """Splits the parallel environments into `count` groups, which `updates` steps take in turn."""

    def __init__(self, updates: int, count: int, num_envs: int) -> None:
        self._too_many = count > min(updates, num_envs)
        self.updates, self.count, self._num_envs = updates, 1 if self._too_many else count, num_envs

    def of(self, rollout: Rollout, read: Callable[[TensorDictBase], Rollout]) -> Iterator[tuple[Rollout, Index]]:
        """Each step's part of the rollout, and the index of that part in tensors `[seed, seat, env, time]`."""
        # The environments are independent, so no shuffle is needed. Counted over all processes, environment i
        # belongs to minibatch i mod `count`.
        first = rollout.processes.rank * rollout.batch.shape[1]
        groups = [slice((k - first) % self.count, None, self.count) for k in range(self.count)]
        parts = [rollout] if self.count == 1 else [read(rollout.batch[:, group]) for group in groups]
        for update in range(self.updates):
            yield parts[update % self.count], (slice(None), slice(None), groups[update % self.count])

    def unused_options(self) -> dict[str, str]:
        unused = {}
        if self._too_many:
            unused["minibatches"] = "it must be at most updates_per_step and num_envs"
        if self.updates == 1:
            unused["clip_range"] = "there is only one update per step"
        return unused

    def check(self, processes: int) -> None:
        if self.count > (envs := self._num_envs // processes):
            raise OptionError("minibatches", f"must be at most the {envs} parallel environments of a process.")


def ratio_metrics(rollout: Rollout, log_ratio: Tensor, clip_range: Tensor) -> dict[str, Tensor]:
    """How far the policies have moved from those that played the rollout."""
    excess = log_ratio.detach().expm1()
    clipped = excess.abs() > clip_range[..., None]
    return {"optim/kl": rollout.mean(excess - log_ratio.detach()), "optim/clipped_share": rollout.mean(clipped)}
