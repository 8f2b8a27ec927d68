"""Turns in a rollout. A turn is an agent's action and the steps that it then waits."""

from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from lightning_marl.functional.returns import Episodes

LEARNED = "agents", "learned"  # true where an earlier update has learned from the action


class Turns:
    """Tensors are `[seed, seat, env, time]`, and a turn's results stand at the step of its action.

    Attributes:
        steps: how long it lasts.
        unfinished: where a turn outlasts the batch.
    """

    def __init__(self, waiting: Tensor, done: Tensor) -> None:
        self._ends, self._cut = ~waiting | done, waiting.clone()
        self._cut[..., :-1] &= done[..., :-1]
        self._first, self._last = Episodes(self._ends).borders
        time = torch.arange(done.shape[-1], device=done.device)
        self.steps, self._waited = self._last - time + 1, time - self._first
        self.unfinished = ~self.at_end(self._ends)

    def at_end(self, x: Tensor) -> Tensor:
        return x.gather(-1, self._last)

    def total(self, reward: Tensor, gamma: Tensor | float) -> Tensor:
        """Each turn's discounted reward, with the graph of `reward`."""
        return torch.zeros_like(reward).scatter_add(-1, self._first, reward * gamma ** self._waited.to(reward.dtype))

    def next_value(self, value: Tensor, next_value: Tensor) -> Tensor:
        """The value of the next turn. If a time limit cuts the wait, that of this turn stands in for it."""
        return torch.where(self.at_end(self._cut), value, self.at_end(next_value))

    def beyond_cut(self, value: Tensor) -> Tensor:
        """That stand-in at the last step of each wait that is cut, and 0 elsewhere."""
        return value.gather(-1, self._first) * self._cut


class UnfinishedTurns:
    """Holds back the end of a segment, from the first action whose turn outlasts it, to go before the next segment."""

    def __init__(self) -> None:
        self.held: TensorDictBase | None = None

    def joined(self, batch: TensorDictBase) -> TensorDictBase:
        if self.held is None:
            return batch
        held = self.held.to(batch.device)
        last = held["next"][:, :, -1]
        if not torch.equal(last["step_count"] * ~last["done"], batch["step_count"][:, :, 0]):
            return batch  # The episodes have been restarted.
        batch = batch.copy().set(LEARNED, torch.zeros_like(batch["agents", "mask"]))
        keys = [key for key in batch.keys(True, True) if held.get(key, None) is not None]
        return torch.cat([held.select(*keys), batch.select(*keys)], 2)  # type: ignore[return-value]

    def hold(self, batch: TensorDictBase, seats: tuple[int, ...], unfinished: Tensor | None) -> int:
        """`unfinished` `[seed, seat, env, time]` marks those actions. Returns how many steps are held."""
        self.held = None
        if unfinished is None or not unfinished.any():
            return 0
        start = int(unfinished.flatten(0, 2).any(0).nonzero()[0])
        learned = torch.ones_like(batch["agents", "mask"])
        learned[..., list(seats)] = ~unfinished.movedim(1, 3)
        self.held = batch.copy().set(LEARNED, learned)[:, :, start:].clone()
        return batch.shape[2] - start

    def state(self) -> dict[str, Any] | None:
        return None if self.held is None else self.held.to_dict()

    def load(self, state: dict[str, Any] | None) -> None:
        self.held = None
        if state is not None:
            self.held = TensorDict(state, (shape := state["agents"]["mask"].shape)[:3])
            self.held["agents"].batch_size = self.held["next", "agents"].batch_size = shape
