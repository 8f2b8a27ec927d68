"""A ring of joint transitions for every seed, on the training device.

It is one matrix, so that sampling is a single gather. `make bench` times it beside TorchRL's buffer.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.nn.functional import embedding, one_hot

from lightning_marl.envs.game import Game
from lightning_marl.functional.streams import choose


@dataclass
class Transitions:
    """Joint steps, each tensor `[seed, agent, sample, ...]`; `terminated` has one entry for all agents.

    Observations are flat. Actions are vectors: one-hot if discrete. A line-up adds `next_action`: what its members
    would play on the next observation, asked before any of them learns. Where agents can leave, `present` says who
    acted, and `terminated` has an entry for each.
    """

    observation: Tensor
    action: Tensor
    reward: Tensor
    next_observation: Tensor
    terminated: Tensor
    legal: Tensor | None
    next_legal: Tensor | None
    next_action: Tensor | None = None
    present: Tensor | None = None


class Rows:
    """Converts between batches, rows of numbers, and transitions."""

    def __init__(self, game: Game) -> None:
        self._game = game
        features, actions = math.prod(game.observation_shape), game.action_size
        masks = actions if game.masks_actions else 0
        # Field by field, so that all agents' observations are already side by side for a central critic.
        self._fields = [*(game.num_agents * size for size in (1, features, actions, features, masks, masks))]
        self._fields += [game.num_agents] * 2 if game.agents_leave else [1, 0]
        self.width = sum(self._fields)

    def pack(self, batch: TensorDictBase, reward: Tensor) -> Tensor:
        """`[seed, row, width]`, in order of time. `reward` `[seed, env, time, agent]` replaces the game's."""
        now, following = batch["agents"], batch["next", "agents"]
        action = now["action"]
        if self._game.discrete:
            action = one_hot(action, self._game.action_size)
        columns = [reward, now["observation"], action, following["observation"]]
        columns += [now["action_mask"], following["action_mask"]] if self._game.masks_actions else []
        columns += [following["terminated"], now["mask"]] if self._game.agents_leave else [batch["next", "terminated"]]
        return torch.cat([column.flatten(3).transpose(1, 2) for column in columns], -1).flatten(1, 2)

    def unpack(self, rows: Tensor) -> Transitions:
        def by_agent(field: Tensor) -> Tensor:
            return field.view(*rows.shape[:2], self._game.num_agents, -1).transpose(1, 2)

        reward, now, action, following, legal, next_legal, terminated, present = rows.split_with_sizes(self._fields, -1)
        masks = (by_agent(legal) > 0, by_agent(next_legal) > 0) if self._game.masks_actions else (None, None)
        steps = Transitions(by_agent(now), by_agent(action), reward.mT, by_agent(following), terminated.mT > 0, *masks)
        steps.present = present.mT > 0 if self._game.agents_leave else None
        return steps

    def rewards(self, rows: Tensor) -> Tensor:
        """`[seed, row, agent]`."""
        return rows[..., : self._fields[0]]


class ReplayBuffer:
    """Keeps the newest `capacity` rows of each seed. Memory is claimed on first use."""

    def __init__(self, rows: Rows, capacity: int) -> None:
        self.rows, self.capacity = rows, capacity
        self._written = 0
        self._storage: Tensor | None = None
        self._reward_sums: Tensor | None = None

    def __len__(self) -> int:
        return min(self._written, self.capacity)

    def add(self, rows: Tensor) -> None:
        """Rows `[seed, row, width]`, at most `capacity` of them."""
        if self._storage is None or self._reward_sums is None:
            self._storage = rows.new_empty(len(rows), self.capacity, self.rows.width)
            self._reward_sums = self._sums(rows[:, :0])
        start = self._written % self.capacity
        for part in rows.split([fit := min(rows.shape[1], self.capacity - start), rows.shape[1] - fit], 1):
            slots = self._storage[:, start : start + part.shape[1]]
            self._reward_sums += self._sums(part) - (self._sums(slots) if self._written >= self.capacity else 0)
            slots.copy_(part)
            start, self._written = 0, self._written + part.shape[1]

    def sample(self, noise: Tensor) -> Transitions:
        """A uniform row for each number of `noise` `[seed, sample]`."""
        assert self._storage is not None
        first = torch.arange(0, len(noise) * self.capacity, self.capacity, device=noise.device)[:, None]
        return self.rows.unpack(embedding(first + choose(noise, len(self)), self._storage.flatten(0, 1)))

    def newest(self, count: int) -> Transitions:
        """The last `count` rows written, or all if there are fewer, the oldest first."""
        assert self._storage is not None
        written = torch.arange(self._written - min(count, len(self)), self._written, device=self._storage.device)
        return self.rows.unpack(self._storage.index_select(1, written % self.capacity))

    def reward_moments(self) -> Tensor:
        """The mean and the mean square of the stored rewards, `[2, seed, agent]` in float64."""
        assert self._reward_sums is not None
        return self._reward_sums / len(self)

    def mark(self, rows: int) -> Callable[[], None]:
        """Returns a function that takes back the next `rows` rows. Only those that they overwrite are copied."""
        written, storage, sums = self._written, self._storage, self._reward_sums
        if storage is not None and sums is not None:
            slots = torch.arange(written, written + rows, device=storage.device) % self.capacity
            kept, sums = storage.index_select(1, slots), sums.clone()

        def take_back() -> None:
            if storage is not None:
                storage.index_copy_(1, slots, kept)
            self._written, self._storage, self._reward_sums = written, storage, sums

        return take_back

    def state_dict(self) -> dict[str, Any]:
        # A copy, because saving a view would write the whole capacity.
        filled = None if self._storage is None else self._storage[:, : len(self)].to("cpu", copy=True)
        return {"written": self._written, "filled": filled, "reward_sums": self._reward_sums}

    def load_state_dict(self, state: dict[str, Any], device: torch.device) -> None:
        self._written, self._storage, self._reward_sums = 0, None, None
        if (filled := state["filled"]) is not None:
            self._storage = filled.new_empty(len(filled), self.capacity, self.rows.width, device=device)
            self._storage[:, : filled.shape[1]] = filled
            self._written, self._reward_sums = state["written"], state["reward_sums"].to(device)

    def _sums(self, rows: Tensor) -> Tensor:
        rewards = self.rows.rewards(rows).double()
        return torch.stack([rewards.sum(1), rewards.square().sum(1)])
