"""A simulator as the parallel environments that the collector steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_marl.adapters.external import ExternalGame
from lightning_marl.adapters.faults import check_frame
from lightning_marl.adapters.simulator import Flags, Frame, Simulator, SimulatorRequest
from lightning_marl.envs.episodes import Transition, align, select
from lightning_marl.envs.game import INFO_PREFIX, TUNED_PREFIX, Box, Image, Outcome, State
from lightning_marl.envs.parallel import AgentInputs, Endings, ParallelEnvs, Plan, Position, StepResult
from lightning_marl.errors import RunError
from lightning_marl.functional.streams import Stream, choose


class SimulatorEnvs(ParallelEnvs):
    """The simulator keeps the true state, so the state here is only the fields of the latest `AgentInputs`.

    An absent agent sees zeros, and can only play action 0 or zeros.

    Attributes:
        rounds: for each seed, how often all its environments have been reset together.
        drawn: each parameter's current value, `[seed]`.
        pictures: if it is a list, the first environment's picture joins it after every reset and step.
    """

    end_test_steps = 1

    def __init__(self, game: ExternalGame, seeds: int) -> None:
        self.game, self.step_limit = game, game.step_limit
        self.rounds = np.zeros(seeds, np.int64)
        self.drawn: dict[str, Any] = {}
        self.pictures: list[Image] | None = None
        self._simulator: Simulator | None = None
        self._request: SimulatorRequest | None = None

    def prepare(self, plan: Plan) -> bool:
        request = SimulatorRequest(plan.num_envs, str(plan.key[0]), plan.steps is None)
        fresh = request != self._request or not self.game.holds(self._simulator)
        if fresh:
            self.release()
            with self._calling("to start"):
                self._simulator, self._request = self.game.borrow(len(plan.seeds), request), request
        self._plan, self._shape = plan, (len(plan.seeds), plan.num_envs)
        stream = Stream(plan.seeds, *plan.key, "episodes", plan.batch, dtype=torch.float64)
        seeds = choose(stream.uniform(1 + (plan.steps or 0), plan.num_envs), 2**31)
        self._first_seeds, self.restart_draws = seeds[:, 0], {"seed": seeds[:, 1:]}
        return not (fresh or self.simulator.stale)

    def reset(self, noise: Tensor) -> State:
        return self._reset(np.ones(self._shape, bool), self._first_seeds)

    def view(self, state: State) -> AgentInputs:
        return AgentInputs(**state)

    def step(self, now: Position, action: Tensor, noise: Tensor) -> tuple[Position, StepResult]:
        acted = now.state["present"]
        running = acted.new_ones(self._shape) if now.ended is None else ~now.ended
        action = action.nan_to_num(0, 0, 0) * align(acted, action)  # a diverging seed must not stop the rest
        frame = self._step(running, action)
        terminated = self._tensor(frame.terminated) & acted
        transition = self._transition(frame, running, acted, terminated, now.step_count + 1)
        done = transition.done
        present = self._tensor(frame.present) & (running & ~done)[..., None] & ~terminated
        # A truncated agent bootstraps from its final observation, though the next step shows it nothing.
        final = self.view(self._shown(frame, present | (acted & (done[..., None] | ~terminated))))
        endings = Endings(terminated, acted & ~present, self._tensor(frame.counted) & done)
        state, ended = self._shown(frame, present), None if now.ended is None else now.ended | done
        following = Position(state, self.view(state), transition.step_count, now.episodes, ended)
        return following, StepResult(action, transition, final, endings)

    def restart(self, now: Position, done: Tensor, noise: Tensor, draws: State) -> State:
        if not done.any():
            return now.state
        return select(done, self._reset(done.cpu().numpy(), draws["seed"]), now.state)

    def release(self) -> None:
        simulator, self._simulator, self._request = self._simulator, None, None
        if simulator is not None and self.game.holds(simulator):
            self.game.give_back(simulator)

    @property
    def simulator(self) -> Simulator:
        assert self._simulator is not None
        return self._simulator

    def _transition(
        self, frame: Frame, running: Tensor, acted: Tensor, terminated: Tensor, step_count: Tensor
    ) -> Transition:
        game, ended = self.game, self._tensor(frame.ended)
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
        events |= {INFO_PREFIX + name: self._tensor(tally) for name, tally in frame.info.items()}
        all_terminated = done & terminated.any(-1) & (terminated == acted).all(-1)
        return Transition(Outcome({}, reward, all_terminated, events), step_count, all_terminated, done)

    def _reset(self, which: Flags, seeds: Tensor) -> State:
        self._draw(np.all(which, axis=1))
        parameters = {name: values.repeat(self._shape[1]) for name, values in self.drawn.items()}
        with self._calling("in reset"):
            frame = self.simulator.reset(which.ravel(), seeds.flatten().numpy(), parameters)
            frame = self._checked(frame, which.ravel(), "in reset")
        return self._shown(frame, self._tensor(frame.present & which.reshape(-1, 1)))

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
        sampler, plan = self.game.sampler, self._plan
        for name in (*self.game.tunable, *(sampler.draws if sampler else ())):
            self.drawn.setdefault(name, np.full(len(plan.seeds), self.game.tunable.get(name, 0), np.float64))
        if sampler:
            for row, (name, draw) in product(np.flatnonzero(anew), sampler.draws.items()):
                period = plan.sampler_period
                if period is None:
                    period = int(self.rounds[row]) // sampler.interval
                stream = Stream([plan.seeds[row]], *plan.key, "sampler", name, period, dtype=torch.float64)
                self.drawn[name][row] = draw(stream.uniform(1)).item()
        self.rounds += anew

    def _shown(self, frame: Frame, shown: Tensor) -> State:
        observation, existing = self._tensor(frame.observation), self.game.existing_actions
        legal = self._tensor(frame.legal) & existing & shown[..., None]
        if self.game.discrete:
            legal[..., 0] |= ~legal.any(-1)
        return {"observation": observation.masked_fill(~align(shown, observation), 0), "legal": legal, "present": shown}

    def _tensor(self, array: Any) -> Tensor:
        dtype = torch.bool if array.dtype == bool else self.game.dtype
        return torch.unflatten(torch.tensor(array, device=self.game.device, dtype=dtype), 0, self._shape)
