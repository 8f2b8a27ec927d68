"""Turning the steps of a rollout into one TensorDict."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from lightning_marl.envs.episodes import Transition, align
from lightning_marl.envs.game import State
from lightning_marl.functional.returns import running_sum
from lightning_marl.policies.policy import Memory, Seating

Key = tuple[str, ...]


def memory_key(seats: Sequence[int]) -> Key:
    """Where a batch holds the memory with which the policy of these seats began each step."""
    return "memory", f"seat_{seats[0]}"


class StepRecord:
    """Per-step tensors under their keys in the batch."""

    def __init__(self, tabulated: bool, keep_states: bool) -> None:
        self._tabulated, self._keep_states = tabulated, keep_states
        self._steps: defaultdict[Key, list[Tensor]] = defaultdict(list)

    def add_view(self, prefix: Key, state: State, observation: Tensor, legal: Tensor | None) -> None:
        for name, value in state.items() if self._keep_states else ():
            self._steps[*prefix, "state", name].append(value)
        if self._tabulated:
            self._steps[*prefix, "table_row"].append(observation[..., :1])
        else:
            self._steps[*prefix, "agents", "observation"].append(observation)
        if legal is not None:
            self._steps[*prefix, "agents", "action_mask"].append(legal)

    def add_memories(self, prefix: Key, seating: Seating, memories: list[Memory]) -> None:
        for policy, memory in zip(seating.policies, memories, strict=True):
            for name, value in memory.items() if policy.records_next_memory or not prefix else ():
                self._steps[*prefix, *memory_key(policy.seats), name].append(value)

    def add_step(self, action: Tensor, step: Transition) -> None:
        self._steps["agents", "action"].append(action)
        self._steps["next", "agents", "reward"].append(step.outcome.reward)
        self._steps["next", "step_count"].append(step.step_count)
        self._steps["next", "terminated"].append(step.terminated)
        self._steps["next", "done"].append(step.done)
        for name, value in step.outcome.events.items():
            self._steps["next", "events", name].append(value)

    def add_presence(self, present: Tensor, terminated: Tensor, done: Tensor, counted: Tensor) -> None:
        """Add whether each agent acted and how its episode ended, and whether the returns are logged."""
        self._steps["agents", "mask"].append(present)
        self._steps["next", "agents", "terminated"].append(terminated)
        self._steps["next", "agents", "done"].append(done)
        self._steps["next", "counted"].append(counted)

    def take_columns(self) -> dict[Key, Tensor]:
        """The steps since the last call, `[seed, env, time, ...]`."""
        return {key: torch.stack(self._steps.pop(key)).movedim(0, 2) for key in list(self._steps)}


def pad(columns: dict[Key, Tensor], ended: Tensor) -> None:
    """Mask and clear the steps after each episode's end. `ended` marks episodes that ended before these steps."""
    done = columns["next", "done"]
    padding = (done.cumsum(2) > done) | ended[..., None]
    columns["collector", "mask"] = ~padding
    for key, column in columns.items():
        if key[-1] in ("reward", "done", "terminated") or key[:2] == ("next", "events"):
            column.masked_fill_(align(padding, column), 0)


def add_episode_rewards(columns: dict[Key, Tensor], earlier: Tensor, whole_episodes: bool) -> Tensor:
    """Add each episode's running return. Returns what unfinished episodes carry into the next batch."""
    reward, done = columns["next", "agents", "reward"], columns["next", "done"]
    if whole_episodes:
        columns["next", "agents", "episode_reward"] = sums = reward.cumsum(2).add_(earlier[:, :, None])
        return sums[:, :, -1]
    # In 32 bits, a large sum would swallow the differences between rewards.
    sums, carried = running_sum(reward.double(), done, earlier)
    columns["next", "agents", "episode_reward"] = sums.to(reward.dtype)
    return carried


def pack(columns: dict[Key, Tensor], agents: int, device: torch.device) -> TensorDict:
    """Nest the columns in TorchRL's layout, in which rewards, flags and counts end in an axis of 1."""
    shape = columns["next", "done"].shape
    columns["next", "truncated"] = columns["next", "done"] & ~columns["next", "terminated"]
    columns[("step_count",)] = columns["next", "step_count"] - 1
    scalars = ("reward", "episode_reward", "done", "terminated", "truncated", "counted", "step_count")
    tree: dict[str, Any] = {}
    for key, column in columns.items():
        branch = tree
        for name in key[:-1]:
            branch = branch.setdefault(name, {})
        branch[key[-1]] = (
            column[..., None] if key[-1] in scalars and not {"events", "state", "memory"} & set(key) else column
        )
    for branch in (tree, tree["next"]):
        branch["agents"] = TensorDict(branch["agents"], (*shape, agents), device=device)
    return TensorDict(tree, shape, device=device)
