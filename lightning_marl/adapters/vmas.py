"""VMAS scenarios, which simulate a batch of environments at once."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_marl import imports
from lightning_marl.adapters.actions import Bounds, joint_choice
from lightning_marl.adapters.faults import numbers, require
from lightning_marl.adapters.infos import record_batched_info
from lightning_marl.adapters.simulator import (
    Flags,
    Frame,
    Layout,
    Opener,
    Parameters,
    Seeds,
    Simulator,
    SimulatorRequest,
)
from lightning_marl.adapters.tasks import USUAL_TIMEOUT, Arguments, Task, TaskGame, Timeout
from lightning_marl.envs.actions import Box, Discrete
from lightning_marl.envs.game import Horizon, Image
from lightning_marl.errors import ConfigError, require_choice
from lightning_marl.functional.trees import Part
from lightning_marl.options import Fraction, validated

RESERVED = (
    *("scenario", "num_envs", "device", "seed", "max_steps", "terminated_truncated", "wrapper", "wrapper_kwargs"),
    *("continuous_actions", "multidiscrete_actions", "clamp_actions", "dict_spaces", "grad_enabled"),
)


class VMASGame(TaskGame):
    """A VMAS scenario, simulated on the CPU.

    Args:
        task: a scenario's name, such as navigation, or a scenario class as FILE.py:NAME.
        arguments: its keyword arguments, such as '{n_agents: 3}'.
        actions: forces, or a choice among them.
        horizon: the most steps that an episode has.
    """

    example_task = "navigation"
    reserved_arguments = RESERVED
    max_evaluation_envs = 256

    @validated
    def __init__(
        self,
        task: Task | None = None,
        arguments: Arguments | None = None,
        actions: Literal["continuous", "discrete"] = "continuous",
        horizon: Horizon = 100,
        discount: Fraction = 0.99,
        timeout: Timeout | None = USUAL_TIMEOUT,
    ) -> None:
        self._continuous = actions == "continuous"
        super().__init__(task, arguments, horizon, discount, timeout=timeout)

    def _opener(self, task: Task, arguments: Arguments) -> Opener:
        return partial(_World, task, arguments, self._continuous)


class _World(Simulator):
    """All of VMAS's environments draw from one generator, so this one seeds it before each call."""

    def __init__(self, task: Task, arguments: Arguments, continuous: bool, request: SimulatorRequest) -> None:
        vmas = require("vmas", "vmas")
        options = {"continuous_actions": continuous, "seed": 0, "clamp_actions": True}
        self._env = env = vmas.make_env(_scenario(vmas, task), request.num_envs, **options, **arguments)
        self._random = np.random.default_rng(0)
        agents = tuple(agent.name for agent in env.agents)
        self._bounds = [Bounds(space.low, space.high) for space in env.action_space if continuous]
        spaces: list[Discrete | Box] = [each.space for each in self._bounds] or [
            joint_choice(agent, [int(space.n)]) for agent, space in zip(agents, env.action_space, strict=True)
        ]
        parts = tuple(tuple(_parts(observed)) for observed in self._observe())
        shapes = tuple((sum(part.size for part in own),) for own in parts)
        super().__init__(Layout(agents, shapes, tuple(spaces), parts=parts), request.num_envs)

    def reset(self, which: Flags, seeds: Seeds, parameters: Parameters) -> Frame:
        self._random = np.random.default_rng(seeds[which])
        self._reseed()
        if which.all():
            self._env.reset(return_observations=False)
        for row in () if which.all() else np.flatnonzero(which).tolist():
            self._env.reset_at(row, return_observations=False)
        return self._frame(self._observe())

    def step(self, which: Flags, action: NDArray[Any]) -> Frame:
        actions = [each.within(action[:, seat]) for seat, each in enumerate(self._bounds)] or list(action.T)
        self._reseed()
        dtype = torch.float32 if self._bounds else torch.long
        observations, rewards, terminated, infos = self._env.step([torch.tensor(own, dtype=dtype) for own in actions])
        frame = self._frame(observations)
        for seat, agent in enumerate(self.layout.agents):
            shape = (self.num_envs, 1) if rewards[seat].shape == (self.num_envs, 1) else (self.num_envs,)
            frame.reward[:, seat] = numbers(f"reward for {agent}", rewards[seat], shape).ravel()
            record_batched_info(infos[seat], frame, which)
        frame.ended[:] = numbers("done", terminated, (self.num_envs,))
        frame.terminated[:] = frame.ended[:, None]
        return frame

    def render(self) -> Image | None:
        return np.array(self._env.render("rgb_array"), np.uint8) if os.environ.get("DISPLAY") else None

    def _reseed(self) -> None:
        self._env.seed(int(self._random.integers(2**31)))

    def _observe(self) -> Any:
        return self._env.get_from_scenario(True, False, False, False)[0]

    def _frame(self, observations: list[Any]) -> Frame:
        frame = Frame.blank(self.layout, self.num_envs)
        frame.present[:] = True
        for seat, (agent, (size,)) in enumerate(zip(self.layout.agents, self.layout.observation_shapes, strict=True)):
            observed = numbers(f"observation for {agent}", _flat(observations[seat]), (self.num_envs, size))
            frame.observation[:, seat, :size] = observed
        return frame


def _scenario(vmas: Any, task: Task) -> Any:
    base = vmas.simulator.scenario.BaseScenario
    if isinstance(task, str) and not ("." in task or ":" in task):
        require_choice("task", task, sorted({*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios}))
        return task
    scenario = (imports.load(task, base) if isinstance(task, str) else task)()
    if not isinstance(scenario, base):
        raise ConfigError(f"the task must make a VMAS scenario, not a {type(scenario).__name__}.")
    return scenario


def _parts(observation: Tensor | Mapping[str, Any], *path: str) -> list[Part]:
    if isinstance(observation, Mapping):
        return [part for name, inner in observation.items() for part in _parts(inner, *path, name)]
    return [Part(path, tuple(observation.shape[1:]) or (1,))]


def _flat(observation: Tensor | Mapping[str, Any]) -> Tensor:
    if isinstance(observation, Mapping):
        return torch.cat([_flat(part) for part in observation.values()], 1)
    return observation.reshape(len(observation), -1)
