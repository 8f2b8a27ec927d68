"""A TorchRL collector whose inner loop runs on plain tensors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from tensordict import TensorDict
from torch import Tensor
from torchrl.collectors import BaseCollector

from lightning_marl.adapters.external import ExternalGame
from lightning_marl.data.batches import StepRecord, add_episode_rewards, pack, pad
from lightning_marl.data.external import ExternalEnvs
from lightning_marl.data.tabulation import TabulatedPolicy
from lightning_marl.envs.episodes import advance, legal_actions, restart, select
from lightning_marl.envs.game import TUNED_PREFIX, Game, State
from lightning_marl.envs.table import state_table
from lightning_marl.functional.streams import Stream
from lightning_marl.policies.policy import Memory, Policy, Seating

# Noise is drawn, and the end of all episodes is tested, once per block of this many steps.
BLOCK_STEPS = 10


@dataclass
class _EnvStates:
    """The current state of every parallel environment."""

    state: State
    step_count: Tensor
    episode_reward: Tensor
    episodes: Tensor
    memories: list[Memory]

    def restart(self, game: Game, done: Tensor, noise: Tensor, redrawn: State, seating: Seating) -> None:
        self.episodes = self.episodes + done
        self.state, self.step_count = restart(game, self.state, done, noise), self.step_count.masked_fill(done, 0)
        if game.sampler is not None:
            due = done & (self.episodes % game.sampler.interval == 0)
            self.state |= select(due, redrawn, {name: self.state[name] for name in redrawn})
        self.memories = seating.restarted(self.memories, done)


class Collector(BaseCollector):  # type: ignore[misc]
    """Gathers TensorDicts `[seed, env, time]`; docs/api.md lists their keys.

    Args:
        policies: returns policies that cover every seat; called before each batch.
        rollout_steps: the length of a segment, in which environments restart as they end. If None, each plays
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
        self.keep_states = False  # also record the game's own state, as "state" and ("next", "state")
        self.sampler_period: int | None = None  # if set, whole episodes keep their draws until it changes
        self.collected = 0
        self._envs: _EnvStates | None = None
        self.external = ExternalEnvs(game, seeds) if isinstance(game, ExternalGame) else None

    @property
    def total_frames(self) -> int:
        return self.batches * self.frames_per_batch

    def iterator(self) -> Iterator[TensorDict]:
        for _ in range(self.batches):
            yield self.collect()

    def collect(self, policies: Sequence[Policy] | None = None) -> TensorDict:
        """The next batch, on fresh noise, from the usual policies or from others."""
        (batch,) = self.pieces(None, policies)
        return batch

    @torch.no_grad()
    def pieces(self, length: int | None, policies: Sequence[Policy] | None = None) -> Iterator[TensorDict]:
        """The next batch, `length` steps at a time. The episodes are the same for any length."""
        game, seating = self.game, Seating(policies or self.policies(), self.game.num_agents)
        if self.tabulate:
            game = state_table(self.game)
            seating = Seating([TabulatedPolicy(game, seating, len(self.seeds))], game.num_agents)
        stream = Stream(self.seeds, *self.key, self.collected, device=game.device, dtype=game.dtype)
        whole_episodes = self.rollout_steps is None
        envs: _EnvStates | ExternalEnvs
        if self.external is None:
            envs, record = self._envs or self._start(game, seating, stream), StepRecord(self.tabulate, self.keep_states)
            steps = self._play(game, seating, stream, envs, record)
        else:
            envs, record = self.external, StepRecord(tabulated=False, keep_states=False)
            envs.prepare(seating, self.key, self.collected, self.num_envs, self.rollout_steps, self.sampler_period)
            steps = envs.play(seating, stream, self.rollout_steps, record)
        ended = torch.zeros_like(envs.step_count, dtype=torch.bool)
        while True:
            # This mode saves autograd's bookkeeping. Stacking outside it gives ordinary tensors.
            with torch.inference_mode() if self.external is None else nullcontext():
                played = sum(1 for _ in islice(steps, length))
            if not played:
                break
            columns = record.take_columns()
            if whole_episodes:
                pad(columns, ended)
                ended = ended | columns["next", "done"].any(2)
            else:
                columns["collector", "mask"] = torch.ones_like(columns["next", "done"])
            envs.episode_reward = add_episode_rewards(columns, envs.episode_reward, whole_episodes)
            yield pack(columns, game.num_agents, game.device)
        if isinstance(envs, _EnvStates) and not whole_episodes:
            self._envs = envs
        self.collected += 1

    def _start(self, game: Game, seating: Seating, stream: Stream) -> _EnvStates:
        noise = stream.uniform(self.num_envs, game.reset_noise)
        shape = noise.shape[:2]
        rewards = noise.new_zeros(*shape, game.num_agents)
        zeros = noise.new_zeros(shape, dtype=torch.long)
        # With whole episodes, an environment's episode number is the number of batches so far.
        period = self.collected // game.sampler.interval if game.sampler else 0
        period = period if self.sampler_period is None else self.sampler_period
        state = game.reset(noise) | self._tuned_values(("start", period))
        return _EnvStates(state, zeros, rewards, zeros, seating.initial_memories(*shape))

    def _tuned_values(self, key: tuple[str | int, ...], *leading: int) -> State:
        """The sampler's draws, `[seed, *leading, env, 1]`, each name from a stream of its own."""
        game, values = self.game, {}
        for name, draw in game.sampler.draws.items() if game.sampler else ():
            stream = Stream(self.seeds, *self.key, "sampler", name, *key, device=game.device, dtype=game.dtype)
            values[TUNED_PREFIX + name] = draw(stream.uniform(*leading, self.num_envs, 1))
        return values

    def _play(
        self, game: Game, seating: Seating, stream: Stream, envs: _EnvStates, record: StepRecord
    ) -> Iterator[None]:
        """Advance `envs` and add to `record`, with a pause after each step."""
        shape, restarts = envs.step_count.shape, self.rollout_steps is not None
        steps = self.rollout_steps or game.horizon
        redrawn = self._tuned_values(("restart", self.collected), steps) if restarts else {}
        ended = torch.zeros_like(envs.step_count, dtype=torch.bool)
        observation, legal = game.observe(envs.state), legal_actions(game, envs.state, shape)
        for t in range(steps):
            if (offset := t % BLOCK_STEPS) == 0:
                if t and not restarts and ended.all():
                    break
                block = min(BLOCK_STEPS, steps - t), self.num_envs
                action_noise = stream.uniform(*block, game.num_agents, seating.noise_size).unbind(1)
                step_noise = stream.uniform(*block, game.step_noise).unbind(1)
                reset_noise = stream.uniform(*block, game.reset_noise if restarts else 0).unbind(1)
            record.add_view((), envs.state, observation, legal)
            record.add_memories((), seating, envs.memories)
            action, envs.memories = seating.act(observation, legal, envs.memories, action_noise[offset])
            step = advance(game, envs.state, envs.step_count, action, step_noise[offset])
            following, envs.step_count = step.outcome.state, step.step_count
            observation, legal = game.observe(following), legal_actions(game, following, shape)
            record.add_view(("next",), following, observation, legal)
            record.add_step(action, step)
            envs.memories = seating.rewarded(envs.memories, step.outcome.reward)
            record.add_memories(("next",), seating, envs.memories)
            if restarts:
                envs.state = following
            else:
                # An environment that has ended replays its last state, so no game ever steps a terminal one.
                ended = ended | step.done
                envs.state = select(ended, envs.state, following)
            # On a GPU, testing whether any episode ended would wait for the device.
            if restarts and (not step.done.is_cpu or step.done.any()):
                draws = {name: values[:, t] for name, values in redrawn.items()}
                envs.restart(game, step.done, reset_noise[offset], draws, seating)
                observation, legal = game.observe(envs.state), legal_actions(game, envs.state, shape)
            yield

    def state_dict(self) -> dict[str, Any]:
        state = {"collected": self.collected, "copies": None if self._envs is None else dict(vars(self._envs))}
        return state if self.external is None else state | {"rounds": self.external.rounds.tolist()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.collected = state_dict["collected"]
        envs = apply_to_collection(state_dict["copies"], Tensor, Tensor.to, self.game.device)
        self._envs = None if envs is None else _EnvStates(**envs)
        if self.external is not None:  # its episodes start afresh
            self.external.release()
            self.external = ExternalEnvs(self.external.game, self.seeds)
            self.external.rounds += state_dict.get("rounds", 0)

    def set_seed(self, seed: int, static_seed: bool = False) -> int:
        """Start afresh on seeds `seed`, `seed + 1`, ...; returns the last."""
        self.seeds = tuple(seed if static_seed else seed + k for k in range(len(self.seeds)))
        self.load_state_dict({"collected": 0, "copies": None})
        return self.seeds[-1]

    def shutdown(self, timeout: float | None = None, close_env: bool = True, raise_on_error: bool = True) -> None:
        """Give an external game's simulator back. Tensor games hold nothing to release."""
        if self.external is not None:
            self.external.release()
