"""A TorchRL collector whose one rollout loop runs on plain tensors, for built-in and external games."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import count, islice
from typing import Any, NamedTuple, TypeVar

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from tensordict import TensorDict
from torch import Tensor
from torchrl.collectors import BaseCollector

from lightning_marl.adapters.external import ExternalGame
from lightning_marl.adapters.parallel import SimulatorEnvs
from lightning_marl.data.batches import Columns, add_episode_rewards, memory_columns, pack, padded, stack, step_columns
from lightning_marl.data.lead_in import without_lead_in
from lightning_marl.data.tabulation import TabulatedPolicy
from lightning_marl.data.torchrl_policy import TorchRLPolicy
from lightning_marl.envs.episodes import select
from lightning_marl.envs.game import Game, State
from lightning_marl.envs.parallel import BLOCK_STEPS, ParallelEnvs, Plan, Position, StepResult, TensorEnvs
from lightning_marl.envs.table import state_table
from lightning_marl.errors import ConfigError
from lightning_marl.functional.compiling import Runner, can_read, compiled, compiles, compiling
from lightning_marl.functional.streams import Stream
from lightning_marl.policies.policy import Memory, Policy, Seating

Tree = TypeVar("Tree")


class Block(NamedTuple):
    """What to play in one call: how many steps, what the batch holds of them, and their `restart_draws`."""

    steps: int
    tabulated: bool
    keeps_states: bool
    draws: State


def play_step(
    envs: ParallelEnvs, seating: Seating, now: Position, memory: Memory, action_noise: Tensor, step_noise: Tensor
) -> tuple[Position, Memory, StepResult]:
    """Act and step. On a tensor game this is a pure function, which reads no tensor on the host."""
    view, observation, before = now.view, envs.unpack(now.view.observation), memory
    action, memory = seating.act(observation, view.legal, memory, action_noise)
    if memory and view.present is not None:
        memory = seating.sat_out(memory, view.present)
    memory = seating.remember(memory, observation, action)
    if memory and view.observes is not None:  # Memory stands still while there is nothing to observe.
        memory = seating.memory_where(view.observes, memory, before)
    following, step = envs.step(now, action, step_noise)
    return following, seating.rewarded(memory, step.transition.outcome.reward), step


def restart_ended(
    envs: ParallelEnvs, seating: Seating, now: Position, memory: Memory, done: Tensor, noise: Tensor, draws: State
) -> tuple[Position, Memory]:
    """Start new episodes where `done`."""
    state = envs.restart(now, done, noise, draws)
    following = Position(state, envs.view(state), now.step_count.masked_fill(done, 0), now.episodes + done, None)
    return following, seating.restarted(memory, done)


def play_steps(
    envs: ParallelEnvs, seating: Seating, now: Position, memory: Memory, stream: Stream, block: Block
) -> Iterator[tuple[Position, Memory, Columns]]:
    """Yields a few steps, each with the position after it. In a segment, environments restart as they end."""
    game, shape = envs.game, (block.steps, now.step_count.shape[1])
    action_noise = stream.uniform(*shape, game.num_agents, seating.noise_size)
    step_noise = stream.uniform(*shape, game.step_noise)
    reset_noise = stream.uniform(*shape, game.reset_noise if now.ended is None else 0)
    for t in range(block.steps):
        following, next_memory, step = play_step(envs, seating, now, memory, action_noise[:, t], step_noise[:, t])
        columns = step_columns(now, step, block.tabulated, block.keeps_states)
        if memory:
            columns |= memory_columns(seating, memory) | memory_columns(seating, next_memory, ("next",))
        now, memory, done = following, next_memory, step.transition.done
        if memory and now.view.is_new is not None:
            memory = seating.reseated(memory, now.view.is_new)
        if now.ended is None and (not can_read(done) or done.any()):
            draws = {name: values[:, t] for name, values in block.draws.items()}
            now, memory = restart_ended(envs, seating, now, memory, done, reset_noise[:, t], draws)
        yield now, memory, columns


@compiled
def play_block(
    envs: ParallelEnvs, seating: Seating, now: Position, memory: Memory, stream: Stream, block: Block
) -> tuple[Position, Memory, list[Columns]]:
    """`play_steps` as one graph, whose steps all come at once."""
    steps = list(play_steps(envs, seating, now, memory, stream, block))
    return *laid_out_alike(steps[-1][:2]), [columns for _, _, columns in steps]


def _begin_again(
    envs: ParallelEnvs, seating: Seating, now: Position, memory: Memory, again: Tensor, stream: Stream
) -> tuple[Position, Memory]:
    """Start the whole episodes that follow a simulator's lead-in."""
    assert now.ended is not None
    ended, draws = now.ended & ~again, {"seed": torch.zeros_like(now.episodes, device="cpu")}
    now, memory = restart_ended(envs, seating, now, memory, again, stream.uniform(again.shape[1], 0), draws)
    return now._replace(ended=ended), memory


def laid_out_alike(tensors: Tree) -> Tree:
    """Dense copies. A graph is specific to its inputs' layout, and each block's outputs are the next one's inputs."""
    return apply_to_collection(tensors, Tensor, torch.clone, memory_format=torch.contiguous_format)  # type: ignore[no-any-return]


class Collector(BaseCollector):  # type: ignore[misc]
    """Gathers TensorDicts `[seed, env, time]`; docs/api.md lists their keys.

    Args:
        policies: returns policies that cover every seat; called before each batch.
        rollout_steps: the length of a segment, in which environments restart as they end. If None, each plays
            one whole episode, and ("collector", "mask") is false on the padding after it.
        tabulate: play on the game's state table, and record "table_row" in place of observations.
        key: names this collector's random streams.
        batches: the length to report. Without one, Lightning would collect a batch ahead, on old weights.

    Attributes:
        frames_per_batch: the frames of one seed. A batch of whole episodes may be shorter.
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
        self.requested_frames_per_batch = self.frames_per_batch = num_envs * (rollout_steps or game.episode_steps)
        self.keep_states = False  # also record the game's own state, as "state" and ("next", "state")
        self.reads_state = False  # also record "global_state" and ("next", "global_state"), for central critics
        self.sampler_period: int | None = None  # if set, whole episodes keep their draws until it changes
        self.compiler: Runner | None = None  # if set, training's rollouts and updates go through it
        self.first_rows: Tensor | None = None  # if set, each seed starts in that row of the state table, unless −1
        self.collected = 0
        self.external = SimulatorEnvs(game, len(seeds)) if isinstance(game, ExternalGame) else None
        self._unfinished: dict[str, Any] | None = None  # the episodes that the next segment continues

    @property
    def total_frames(self) -> int:
        return self.batches * self.frames_per_batch

    def iterator(self) -> Iterator[TensorDict]:
        for _ in range(self.batches):
            with compiling(self.compiler):
                batch = self.collect()
            yield batch
            del batch  # or two would be in memory while the next is collected

    def collect(self, policies: Sequence[Policy] | None = None) -> TensorDict:
        """The next batch, on fresh noise, from the usual policies or from others."""
        if self.pre_collect_hook is not None:
            self.pre_collect_hook()
        (batch,) = self.pieces(None, policies)
        if self.post_collect_hook is not None:
            self.post_collect_hook(batch)
        return batch

    @torch.no_grad()
    def pieces(self, length: int | None, policies: Sequence[Policy] | None = None) -> Iterator[TensorDict]:
        """The next batch, `length` steps at a time. The episodes are the same for any length."""
        game, seating = self.game, Seating(policies or self.policies(), self.game.num_agents)
        if self.tabulate:
            game = state_table(self.game)
            seating = Seating([TabulatedPolicy(game, seating, len(self.seeds))], game.num_agents)
        stream = Stream(self.seeds, *self.key, self.collected, device=game.device, dtype=game.dtype)
        envs = self.external or TensorEnvs(game)
        plan = Plan(
            self.seeds,
            self.key,
            self.collected,
            self.num_envs,
            self.rollout_steps,
            self.sampler_period,
            self.reads_state,
        )
        if envs.prepare(plan) and self._unfinished is not None:
            episodes = dict(self._unfinished)
        else:
            episodes = self._start(envs, seating, stream)
        if self.external is not None:
            self._unfinished = None  # A simulator cannot go back, should this batch be cut short.
        steps = self._play(envs, seating, stream, episodes)
        if self._leads_in:
            steps = without_lead_in(steps)
        for piece in count():
            # This mode saves autograd's bookkeeping. Stacking outside it gives ordinary tensors.
            with torch.inference_mode() if self.external is None and not compiles() else nullcontext():
                played = list(islice(steps, length))
            if not played:
                break
            if compiles() and self.rollout_steps is None:
                played = padded(played, envs.step_limit)
            columns, earlier = stack(played), episodes["episode_reward"]
            episodes["episode_reward"] = add_episode_rewards(columns, earlier, self.rollout_steps is None)
            columns["collector", "traj_ids"] = self._episode_ids(columns["next", "step_count"], piece * (length or 0))
            yield pack(columns, game.num_agents, game.device)
        self._unfinished = None if self.rollout_steps is None else episodes
        self.collected += 1

    def _episode_ids(self, step_count: Tensor, first_step: int) -> Tensor:
        """An id is made of the seed, the environment and when the episode began, so it needs no saved state."""
        device, (_, envs, steps) = step_count.device, step_count.shape
        seeds = torch.tensor([seed % 2**23 << 40 for seed in self.seeds], device=device)
        places = seeds[:, None, None] + torch.arange(envs, device=device)[:, None]
        if self.rollout_steps is None:
            return (places + self.collected * envs).expand_as(step_count).contiguous()
        now = self.collected * self.rollout_steps + first_step + 1
        return places.add(torch.arange(now, now + steps, device=device) - step_count, alpha=envs)

    @property
    def _leads_in(self) -> bool:
        return self.rollout_steps is None and self.external is not None and self.external.game.leads_in

    def _start(self, envs: ParallelEnvs, seating: Seating, stream: Stream) -> dict[str, Any]:
        """New episodes everywhere, in the form in which checkpoints hold unfinished ones."""
        noise = stream.uniform(self.num_envs, self.game.reset_noise)
        zeros = noise.new_zeros(noise.shape[:2], dtype=torch.long)
        state = envs.reset(noise)
        if (rows := self.first_rows) is not None:
            listed = {name: values[rows[:, None]] for name, values in state_table(self.game).states.items()}
            state = select(rows >= 0, {"row": rows[:, None]} if self.tabulate else listed, state)
        return {
            "state": state,
            "step_count": zeros,
            "episode_reward": noise.new_zeros(*zeros.shape, self.game.num_agents),
            "episodes": zeros,
            "memories": seating.split(seating.initial_memory(*zeros.shape)),
        }

    def _play(
        self, envs: ParallelEnvs, seating: Seating, stream: Stream, episodes: dict[str, Any]
    ) -> Iterator[Columns]:
        """Yields each step of a batch, and then leaves in `episodes` where they stand."""
        steps, restarts = self.rollout_steps or envs.step_limit, self.rollout_steps is not None
        state, step_count, memory = episodes["state"], episodes["step_count"], seating.merged(episodes["memories"])
        ended = None if restarts else torch.zeros_like(step_count, dtype=torch.bool)
        now = Position(state, envs.view(state), step_count, episodes["episodes"], ended)
        if compiles():
            now, memory = laid_out_alike((now, memory))
        if leads_in := self._leads_in:
            steps = sys.maxsize  # The simulator limits a lead-in.
        length = BLOCK_STEPS if self.external is None else 1  # Each of a simulator's steps may be the last.
        for t in range(0, steps, length):
            if now.ended is not None and now.ended.all():
                break
            draws = {name: values[:, t : t + length].contiguous() for name, values in envs.restart_draws.items()}
            block = Block(min(length, steps - t), self.tabulate, self.keep_states and self.external is None, draws)
            if compiles() and self.external is None:
                now, memory, played = play_block(envs, seating, now, memory, stream, block)
                yield from played
                continue
            # Step by step, so that an evaluation of many seeds need not hold a whole block.
            for now, memory, columns in play_steps(envs, seating, now, memory, stream, block):  # noqa: B020
                if leads_in and (again := columns["next", "done"] & ~columns["next", "counted"]).any():
                    now, memory = _begin_again(envs, seating, now, memory, again, stream)
                yield columns
        episodes.update(state=now.state, step_count=now.step_count, episodes=now.episodes)
        episodes["memories"] = seating.split(memory)

    def torchrl_policy(self) -> TorchRLPolicy:
        """This collector's policies as a module with which another TorchRL collector plays `make_env`."""
        return TorchRLPolicy(self.game, self.policies, self.seeds)

    def state_dict(self) -> dict[str, Any]:
        if self.external is None:
            return {"collected": self.collected, "copies": self._unfinished}
        return {"collected": self.collected, "copies": None, "rounds": self.external.rounds.tolist()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.collected = state_dict["collected"]
        self._unfinished = apply_to_collection(state_dict["copies"], Tensor, Tensor.to, self.game.device)
        if self.external is not None:  # its episodes start afresh
            self.external.release()
            self.external = SimulatorEnvs(self.external.game, len(self.seeds))
            self.external.rounds += state_dict.get("rounds", 0)

    def reset(self) -> None:
        """Drop the unfinished episodes, so that the next batch starts new ones."""
        self._unfinished = None

    def update_policy_weights_(self, *weights: Any, **options: Any) -> None:
        """There is nothing to copy, as every batch asks for the current policies."""
        if any(value is not None for value in (*weights, *options.values())):
            raise ConfigError("update_policy_weights_ takes no weights here. Load them into the policies' networks.")

    def stats(self, workers: str = "aggregate") -> dict[str, int | bool]:
        """The progress so far, in the units of `frames_per_batch`. There are no workers to ask."""
        return {
            "batches": self.collected,
            "frames": self.collected * self.frames_per_batch,
            "total_frames": self.total_frames,
            "requested_frames_per_batch": self.frames_per_batch,
            "completed": self.collected >= self.batches,
        }

    def set_seed(self, seed: int, static_seed: bool = False) -> int:
        """Start afresh on seeds `seed`, `seed + 1`, ...; returns the last."""
        self.seeds = tuple(seed if static_seed else seed + k for k in range(len(self.seeds)))
        self.load_state_dict({"collected": 0, "copies": None})
        return self.seeds[-1]

    def shutdown(self, timeout: float | None = None, close_env: bool = True, raise_on_error: bool = True) -> None:
        """Give an external game's simulator back. Tensor games hold nothing to release."""
        if self.external is not None:
            self.external.release()
