"""The collector's inner loop on an external environment, which keeps its state in a simulator."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_marl.adapters.external import ExternalGame
from lightning_marl.adapters.faults import check_frame
from lightning_marl.adapters.simulator import Flags, Frame, Seeds, Simulator, SimulatorRequest
from lightning_marl.data.batches import StepRecord
from lightning_marl.envs.episodes import Transition, align, select
from lightning_marl.envs.game import TUNED_PREFIX, Box, Image, Outcome
from lightning_marl.errors import RunError
from lightning_marl.functional.streams import Stream, choose
from lightning_marl.policies.policy import Memory, Seating

Key = tuple[str | int, ...]


class AgentInputs(NamedTuple):
    """What the agents are shown, `[seed, env, agent, ...]`.

    An absent agent sees zeros, and can only play action 0 or zeros.
    """

    observation: Tensor
    legal: Tensor
    present: Tensor


class ExternalEnvs:
    """The current state of every parallel environment.

    Attributes:
        rounds: for each seed, how often all its environments have been reset together.
        drawn: each parameter's current value, `[seed]`.
        pictures: if it is a list, the first environment's picture joins it after every reset and step.
    """

    def __init__(self, game: ExternalGame, seeds: Sequence[int]) -> None:
        self.game, self.seeds = game, tuple(seeds)
        self.rounds = np.zeros(len(seeds), np.int64)
        self.drawn: dict[str, Any] = {}
        self.pictures: list[Image] | None = None
        self._simulator: Simulator | None = None
        self._request: SimulatorRequest | None = None

    def prepare(
        self, seating: Seating, key: Key, batch: int, num_envs: int, steps: int | None, period: int | None
    ) -> None:
        """Have every environment in an episode: a new one, unless a segment can go on from the last."""
        request = SimulatorRequest(num_envs, str(key[0]), steps is None)
        fresh = request != self._request or not self.game.holds(self._simulator)
        if fresh:
            self.release()
            with self._calling("to start"):
                self._simulator, self._request = self.game.borrow(len(self.seeds), request), request
        self._key, self._period, self._shape = key, period, (len(self.seeds), num_envs)
        noise = Stream(self.seeds, *key, "episodes", batch, dtype=torch.float64).uniform(1 + (steps or 0), num_envs)
        self._episode_seeds = choose(noise, 2**31).transpose(0, 1).flatten(1).numpy()
        if fresh or steps is None or self.simulator.stale:
            self._view = self._reset(np.ones(self._shape, bool), self._episode_seeds[0])
            self.step_count = torch.zeros(self._shape, dtype=torch.long, device=self.game.device)
            self.episode_reward = torch.zeros_like(self._view.present, dtype=self.game.dtype)
            self.memories: list[Memory] = seating.initial_memories(*self._shape)

    def play(self, seating: Seating, stream: Stream, steps: int | None, record: StepRecord) -> Iterator[None]:
        """Play a segment, or to the end of every episode, and add it to `record`, with a pause after each step."""
        game = self.game
        running = torch.ones_like(self.step_count, dtype=torch.bool)
        for t in range(steps or game.step_limit):
            view = self._view
            record.add_view((), {}, view.observation, view.legal)
            record.add_memories((), seating, self.memories)
            noise = stream.uniform(self._shape[1], game.num_agents, seating.noise_size)
            action, self.memories = seating.act(view.observation, view.legal, self.memories, noise)
            action = action.nan_to_num(0, 0, 0) * align(view.present, action)  # a diverging seed must not stop the rest
            frame = self._step(running, action)
            step, terminated, self._view = self._outcome(frame, running)
            # A truncated agent bootstraps from its final observation, though the next step shows it nothing.
            shown = self._view.present | (view.present & (step.done[..., None] | ~terminated))
            final = self._agent_inputs(frame, shown)
            record.add_view(("next",), {}, final.observation, final.legal)
            record.add_step(action, step)
            left = view.present & ~self._view.present
            record.add_presence(view.present, terminated, left, self._tensor(frame.counted) & step.done)
            self.memories = seating.rewarded(self.memories, step.outcome.reward)
            record.add_memories(("next",), seating, self.memories)
            self.step_count = step.step_count
            if steps is None:
                running = running & ~step.done
            elif step.done.any():
                self._restart(step.done, seating, self._episode_seeds[t + 1])
            yield
            if steps is None and not running.any():
                break

    def release(self) -> None:
        simulator, self._simulator, self._request = self._simulator, None, None
        if simulator is not None and self.game.holds(simulator):
            self.game.give_back(simulator)

    @property
    def simulator(self) -> Simulator:
        assert self._simulator is not None
        return self._simulator

    def _outcome(self, frame: Frame, running: Tensor) -> tuple[Transition, Tensor, AgentInputs]:
        """The step, the agents that it terminated, and the view for the next."""
        game, acted, step_count = self.game, self._view.present, self.step_count + 1
        ended, terminated = self._tensor(frame.ended), self._tensor(frame.terminated) & acted
        done = running & (ended | (step_count >= game.step_limit))
        if game.guesses_horizon and (done & ~ended).any():
            raise RunError(
                f"the environment states no time limit, and an episode has not ended after {game.step_limit:,} steps. "
                "Set --env.horizon to the most steps that one may have."
            )
        reward = self._tensor(frame.reward).masked_fill(~running[..., None], 0)
        if game.global_reward:
            reward = reward.sum(-1, keepdim=True).expand_as(reward).contiguous()
        drawn = self.drawn.keys() & (game.sampler.draws if game.sampler else ())
        events = {TUNED_PREFIX + name: self._tensor(self.drawn[name].repeat(self._shape[1])) for name in sorted(drawn)}
        all_terminated = done & terminated.any(-1) & (terminated == acted).all(-1)
        step = Transition(Outcome({}, reward, all_terminated, events), step_count, all_terminated, done)
        present = self._tensor(frame.present) & (running & ~done)[..., None] & ~terminated
        return step, terminated, self._agent_inputs(frame, present)

    def _restart(self, done: Tensor, seating: Seating, seeds: Seeds) -> None:
        fresh = self._reset(done.cpu().numpy(), seeds)
        self._view = AgentInputs(**select(done, fresh._asdict(), self._view._asdict()))
        self.step_count = self.step_count.masked_fill(done, 0)
        self.memories = seating.restarted(self.memories, done)

    def _reset(self, which: Flags, seeds: Seeds) -> AgentInputs:
        self._draw(np.all(which, axis=1))
        parameters = {name: values.repeat(self._shape[1]) for name, values in self.drawn.items()}
        with self._calling("in reset"):
            frame = self._checked(self.simulator.reset(which.ravel(), seeds, parameters), which.ravel(), "in reset")
        return self._agent_inputs(frame, self._tensor(frame.present & which.reshape(-1, 1)))

    def _step(self, running: Tensor, action: Tensor) -> Frame:
        if not self.game.discrete:
            boxes = [space for space in self.game.action_spaces if isinstance(space, Box)]
            action = torch.stack([box.to_units(own) for box, own in zip(boxes, action.unbind(2), strict=True)], 2)
        which = running.flatten().cpu().numpy()
        with self._calling("in step"):
            frame = self.simulator.step(which, action.flatten(0, 1).cpu().numpy().copy())
            return self._checked(frame, which, "in step")

    def _checked(self, frame: Frame, which: Flags, doing: str) -> Frame:
        check_frame(frame, self.game.layout, which, doing)
        acting = frame.present & (which & ~frame.ended)[:, None]
        stuck = acting & ~(frame.legal & self.game.existing_actions.cpu().numpy()).any(-1)
        if stuck.any():
            raise RunError(
                f"the environment leaves {self.game.agents[np.argwhere(stuck)[0, 1]]} no legal action {doing}."
            )
        if self.pictures is not None and which[0] and (picture := self.simulator.render()) is not None:
            self.pictures.append(picture)
        return frame

    @contextmanager
    def _calling(self, doing: str) -> Iterator[None]:
        """Lightning's 64-bit mode changes PyTorch's default precision, which an environment does not expect."""
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            with self.game.guarded(doing):
                yield
        finally:
            torch.set_default_dtype(default)

    def _draw(self, anew: Flags) -> None:
        """A seed keeps its parameters for the sampler's interval, counted in resets of all its environments."""
        sampler = self.game.sampler
        for name in (*self.game.tunable, *(sampler.draws if sampler else ())):
            self.drawn.setdefault(name, np.full(len(self.seeds), self.game.tunable.get(name, 0), np.float64))
        if sampler:
            for row, (name, draw) in product(np.flatnonzero(anew), sampler.draws.items()):
                period = int(self.rounds[row]) // sampler.interval if self._period is None else self._period
                stream = Stream([self.seeds[row]], *self._key, "sampler", name, period, dtype=torch.float64)
                self.drawn[name][row] = draw(stream.uniform(1)).item()
        self.rounds += anew

    def _agent_inputs(self, frame: Frame, shown: Tensor) -> AgentInputs:
        observation, existing = self._tensor(frame.observation), self.game.existing_actions
        legal = self._tensor(frame.legal) & existing & shown[..., None]
        if self.game.discrete:
            legal[..., 0] |= ~legal.any(-1)
        return AgentInputs(observation.masked_fill(~align(shown, observation), 0), legal, shown)

    def _tensor(self, array: Any) -> Tensor:
        dtype = torch.bool if array.dtype == bool else self.game.dtype
        return torch.unflatten(torch.tensor(array, device=self.game.device, dtype=dtype), 0, self._shape)
