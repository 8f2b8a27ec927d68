"""A TorchRL collector whose inner loop runs on plain tensors."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from tensordict import TensorDict
from torch import Tensor
from torchrl.collectors import BaseCollector

from lightning_marl.data.policy import Memory, Policy, Seating
from lightning_marl.data.tabulation import TabulatedPolicy
from lightning_marl.envs.episodes import Transition, advance, align, legal_actions, select
from lightning_marl.envs.game import Game, State
from lightning_marl.envs.table import state_table
from lightning_marl.functional.returns import Episodes
from lightning_marl.functional.streams import Stream

# Noise is drawn, and the end of all episodes is tested, once per block of this many steps.
BLOCK_STEPS = 10
Key = tuple[str, ...]


@dataclass
class _Copies:
    """Where every copy of the game stands."""

    state: State
    step_count: Tensor
    episode_reward: Tensor
    memories: list[Memory]


class Collector(BaseCollector):  # type: ignore[misc]
    """Gathers TensorDicts `[seed, env, time]`; docs/api.md lists their keys.

    Args:
        policies: returns policies that cover every seat; called before each batch.
        rollout_steps: the length of a segment, in which copies restart as they end. If None, each copy plays
            one whole episode, and ("collector", "mask") is false on the padding after it.
        tabulate: play on the game's state table, and record "table_row" in place of observations.
        key: names this collector's random streams.
        batches: the length to report. Without one, Lightning would collect a batch ahead, on old weights.
    """

    def __init__(
        self,
        game: Game,
        policies: Callable[[], Sequence[Policy]],
        seeds: Sequence[int],
        num_envs: int,
        rollout_steps: int | None = None,
        tabulate: bool = False,
        key: tuple[str | int, ...] = ("collect", 0),
        batches: int = 1,
    ) -> None:
        super().__init__()
        self.game, self.policies, self.seeds = game, policies, tuple(seeds)
        self.num_envs, self.rollout_steps, self.tabulate, self.key = num_envs, rollout_steps, tabulate, key
        self.batches = batches
        self.requested_frames_per_batch = self.frames_per_batch = num_envs * (rollout_steps or game.horizon)
        self.collected = 0
        self._copies: _Copies | None = None

    @property
    def total_frames(self) -> int:
        return self.batches * self.frames_per_batch

    def iterator(self) -> Iterator[TensorDict]:
        for _ in range(self.batches):
            yield self.collect()

    @torch.no_grad()
    def collect(self, policies: Sequence[Policy] | None = None) -> TensorDict:
        """The next batch, on fresh noise, from the usual policies or from others."""
        game, seating = self.game, Seating(policies or self.policies(), self.game.num_agents)
        if self.tabulate:
            game = state_table(self.game)
            seating = Seating([TabulatedPolicy(game, seating, len(self.seeds))], game.num_agents)
        stream = Stream(self.seeds, *self.key, self.collected, device=game.device, dtype=game.dtype)
        self.collected += 1
        copies = self._copies or self._start(game, seating, stream)
        earlier_reward = copies.episode_reward
        columns = self._play(game, seating, stream, copies)
        if self.rollout_steps is None:
            _pad(columns)
        else:
            columns["collector", "mask"] = torch.ones_like(columns["next", "done"])
            self._copies = copies
        copies.episode_reward = _add_episode_rewards(columns, earlier_reward, self.rollout_steps is None)
        return _pack(columns, game.num_agents, game.device)

    def _start(self, game: Game, seating: Seating, stream: Stream) -> _Copies:
        noise = stream.uniform(self.num_envs, game.reset_noise)
        shape = noise.shape[:2]
        rewards = noise.new_zeros(*shape, game.num_agents)
        return _Copies(
            game.reset(noise), noise.new_zeros(shape, dtype=torch.long), rewards, seating.initial_memories(*shape)
        )

    def _play(self, game: Game, seating: Seating, stream: Stream, copies: _Copies) -> dict[Key, Tensor]:
        """Advance `copies`, and return what happened as columns `[seed, env, time, ...]`."""
        shape, restarts = copies.step_count.shape, self.rollout_steps is not None
        blank_memories = seating.initial_memories(*shape)
        ended = torch.zeros_like(copies.step_count, dtype=torch.bool)
        observation, legal = game.observe(copies.state), legal_actions(game, copies.state, shape)
        record = _Record(self.tabulate)
        steps = self.rollout_steps or game.horizon
        for start in range(0, steps, BLOCK_STEPS):
            if start and not restarts and ended.all():
                break
            block = min(BLOCK_STEPS, steps - start), self.num_envs
            for action_noise, step_noise, reset_noise in zip(
                stream.uniform(*block, game.num_agents, seating.noise_size).unbind(1),
                stream.uniform(*block, game.step_noise).unbind(1),
                stream.uniform(*block, game.reset_noise if restarts else 0).unbind(1),
                strict=True,
            ):
                record.add_view((), observation, legal)
                record.add_memories(seating, copies.memories)
                action, copies.memories = seating.act(observation, legal, copies.memories, action_noise)
                step = advance(game, copies.state, copies.step_count, action, step_noise)
                following = step.outcome.state
                observation, legal = game.observe(following), legal_actions(game, following, shape)
                record.add_view(("next",), observation, legal)
                record.add_step(action, step)
                if restarts:
                    copies.state = select(step.done, game.reset(reset_noise), following)
                    copies.step_count = step.step_count.masked_fill(step.done, 0)
                    copies.memories = [
                        select(step.done, *pair) for pair in zip(blank_memories, copies.memories, strict=True)
                    ]
                    observation, legal = game.observe(copies.state), legal_actions(game, copies.state, shape)
                else:
                    # A copy that has ended replays its last state, so no game ever steps a terminal one.
                    ended = ended | step.done
                    copies.state, copies.step_count = select(ended, copies.state, following), step.step_count
        return record.columns()

    def state_dict(self) -> dict[str, Any]:
        return {"collected": self.collected, "copies": None if self._copies is None else dict(vars(self._copies))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.collected = state_dict["collected"]
        copies = apply_to_collection(state_dict["copies"], Tensor, Tensor.to, self.game.device)
        self._copies = None if copies is None else _Copies(**copies)

    def set_seed(self, seed: int, static_seed: bool = False) -> int:
        """Start afresh on seeds `seed`, `seed + 1`, ...; returns the last."""
        self.seeds = tuple(seed if static_seed else seed + k for k in range(len(self.seeds)))
        self.load_state_dict({"collected": 0, "copies": None})
        return self.seeds[-1]

    def shutdown(self, timeout: float | None = None, close_env: bool = True, raise_on_error: bool = True) -> None:
        """Tensor games hold nothing to release."""


def memory_key(seats: Sequence[int]) -> Key:
    """Where a batch holds the memory with which the policy of these seats began each step."""
    return "memory", f"seat_{seats[0]}"


class _Record:
    """Per-step tensors under their keys in the batch."""

    def __init__(self, tabulated: bool) -> None:
        self._tabulated = tabulated
        self._steps: defaultdict[Key, list[Tensor]] = defaultdict(list)

    def add_view(self, prefix: Key, observation: Tensor, legal: Tensor | None) -> None:
        if self._tabulated:
            self._steps[*prefix, "table_row"].append(observation[..., :1])
        else:
            self._steps[*prefix, "agents", "observation"].append(observation)
        if legal is not None:
            self._steps[*prefix, "agents", "action_mask"].append(legal)

    def add_memories(self, seating: Seating, memories: list[Memory]) -> None:
        for policy, memory in zip(seating.policies, memories, strict=True):
            for name, value in memory.items():
                self._steps[*memory_key(policy.seats), name].append(value)

    def add_step(self, action: Tensor, step: Transition) -> None:
        self._steps["agents", "action"].append(action)
        self._steps["next", "agents", "reward"].append(step.outcome.reward)
        self._steps["next", "step_count"].append(step.step_count)
        self._steps["next", "terminated"].append(step.terminated)
        self._steps["next", "done"].append(step.done)
        for name, value in step.outcome.events.items():
            self._steps["next", "events", name].append(value)

    def columns(self) -> dict[Key, Tensor]:
        return {key: torch.stack(steps).movedim(0, 2) for key, steps in self._steps.items()}


def _pad(columns: dict[Key, Tensor]) -> None:
    """Mask, and clear, what follows each copy's one episode."""
    done = columns["next", "done"]
    padding = done.cumsum(2) > done
    columns["collector", "mask"] = ~padding
    for key, column in columns.items():
        if key[-1] in ("reward", "done", "terminated") or key[:2] == ("next", "events"):
            column.masked_fill_(align(padding, column), 0)


def _add_episode_rewards(columns: dict[Key, Tensor], earlier: Tensor, whole_episodes: bool) -> Tensor:
    """Add each episode's running return. Returns what unfinished episodes carry into the next batch."""
    reward, done = columns["next", "agents", "reward"], columns["next", "done"]
    if whole_episodes:
        columns["next", "agents", "episode_reward"] = reward.cumsum(2)
        return earlier
    reward = reward.movedim(2, 3).clone()
    reward[..., 0] += earlier
    running = Episodes(done[:, :, None]).sum_until(reward)
    columns["next", "agents", "episode_reward"] = running.movedim(3, 2)
    return running[..., -1].masked_fill(done[:, :, -1:], 0)


def _pack(columns: dict[Key, Tensor], agents: int, device: torch.device) -> TensorDict:
    """Nest the columns in TorchRL's layout, in which rewards, flags and counts end in an axis of 1."""
    shape = columns["next", "done"].shape
    columns["next", "truncated"] = columns["next", "done"] & ~columns["next", "terminated"]
    columns[("step_count",)] = columns["next", "step_count"] - 1
    scalars = ("reward", "episode_reward", "done", "terminated", "truncated", "step_count")
    tree: dict[str, Any] = {}
    for key, column in columns.items():
        branch = tree
        for name in key[:-1]:
            branch = branch.setdefault(name, {})
        branch[key[-1]] = column[..., None] if key[-1] in scalars and "events" not in key else column
    for branch in (tree, tree["next"]):
        branch["agents"] = TensorDict(branch["agents"], (*shape, agents), device=device)
    return TensorDict(tree, shape, device=device)
