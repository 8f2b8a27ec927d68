"""Gymnasium environments with a tuple entry per agent, such as RWARE and Level-Based Foraging."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_marl import imports
from lightning_marl.adapters.actions import MASK
from lightning_marl.adapters.faults import closed_on_failure, numbers, require
from lightning_marl.adapters.gym_style import GymStyleEnv, with_pictures
from lightning_marl.adapters.serial import SerialEnvs, SingleEnv
from lightning_marl.adapters.simulator import Flags, Frame, Numbers, Opener
from lightning_marl.adapters.tasks import Arguments, Task, TaskGame
from lightning_marl.errors import ConfigError, RunError

# The packages that register ids with these beginnings. Neither can draw without a display.
PACKAGES = {"rware-": "rware", "Foraging": "lbforaging"}


class GymnasiumGame(TaskGame):
    """A Gymnasium environment whose observations and actions are tuples.

    Args:
        task: an id such as rware-tiny-2ag-v2 or Foraging-8x8-2p-2f-v3, MODULE:ID to import the module that registers
            it, or a class or function as FILE.py:NAME.
        arguments: its keyword arguments, such as '{max_steps: 100}'.
        horizon: the most steps that an episode has; by default its own limit, if it has one.
    """

    example_task = "Foraging-8x8-2p-2f-v3"
    reserved_arguments = ("render_mode",)

    def _opener(self, task: Task, arguments: Arguments) -> Opener:
        return partial(SerialEnvs, partial(_make_env, task, arguments))


def _make_env(task: Task, arguments: Arguments, watched: bool) -> SingleEnv:
    gymnasium = require("gymnasium", "gymnasium")
    make: Any = _factory(gymnasium, task, arguments) if isinstance(task, str) else task
    env = make(**arguments)
    if not isinstance(env, gymnasium.Env):
        raise ConfigError(f"the task must make a Gymnasium Env, not a {type(env).__name__}.")
    needs_display = type(env.unwrapped).__module__.partition(".")[0] in PACKAGES.values()
    env = with_pictures(env, make, arguments) if watched and not needs_display else env
    with closed_on_failure(env):
        observed, actions, kind = env.observation_space, env.action_space, gymnasium.spaces.Tuple
        if not (isinstance(observed, kind) and isinstance(actions, kind) and len(observed) == len(actions)):
            raise ConfigError(f"the spaces must be tuples with an entry per agent; they are {observed} and {actions}.")
        return _TupleEnv(env)


def _factory(gymnasium: Any, task: str, arguments: Arguments) -> Any:
    place, _, name = task.rpartition(":")
    if place:
        imports.load(place)
        if name not in gymnasium.registry and name.isidentifier():
            return imports.load(task)
    for package in (package for start, package in PACKAGES.items() if name.startswith(start)):
        require(package, "gymnasium")
    try:
        spec = gymnasium.spec(name)
    except gymnasium.error.Error as error:
        raise ConfigError(f"{error} If a module registers it, give the task as MODULE:ID.") from error
    # `make` keeps max_episode_steps for its wrapper, which could only shorten a limit of that name, such as LBF's.
    spec = replace(spec, kwargs={name: arguments.get(name, value) for name, value in spec.kwargs.items()})
    # Gymnasium's own checker expects one reward, and would warn at a list of them.
    return partial(gymnasium.make, spec, disable_env_checker=True)


class _TupleEnv(GymStyleEnv):
    """A reward or a flag may be one for all. The info's "action_mask", if any, has an entry per agent."""

    def __init__(self, env: Any) -> None:
        self._bare = bare = env.unwrapped
        homes = {kind.__module__.partition(".")[0] for kind in type(bare).__mro__}
        self._foraging, self._warehouse = "lbforaging" in homes, "rware" in homes
        own = bare._max_episode_steps if self._foraging else bare.max_steps if self._warehouse else None
        horizon = min(filter(None, (own, getattr(env.spec, "max_episode_steps", None))), default=None)
        pairs = zip(env.observation_space, env.action_space, strict=True)
        super().__init__(env, {f"agent_{seat}": pair for seat, pair in enumerate(pairs)}, horizon)
        self._count = len(self.layout.agents)

    def reset(self, seed: int, frame: Frame, row: int) -> None:
        for player in self._bare.players if self._foraging else ():
            player.position = None  # the last episode's would block spawning, so that a seed gave another start
        observations, info = self._env.reset(seed=seed)
        self._present: Flags = np.ones(self._count, bool)
        self._show(observations, info, frame, row)
        frame.present[row] = True

    def step(self, action: NDArray[Any], frame: Frame, row: int) -> None:
        # The entry of an agent that has left is filled with zeros, or with the first choice.
        joint = tuple(own.native(action[seat] * self._present[seat]) for seat, own in enumerate(self._actions))
        observations, reward, terminated, truncated, info = self._env.step(joint)
        if self._only_out_of_time():
            terminated, truncated = False, True
        self._show(observations, info, frame, row)
        frame.reward[row] = self._per_agent("reward", reward)
        frame.terminated[row] = self._present & (self._per_agent("terminated", terminated) != 0)
        self._present &= ~frame.terminated[row] & (self._per_agent("truncated", truncated) == 0)
        frame.present[row] = self._present

    def _only_out_of_time(self) -> bool:
        """Both packages report their time limit as termination."""
        env = self._bare
        if self._foraging:
            return bool(env.current_step >= env._max_episode_steps and env.field.any())
        if not (self._warehouse and env.max_steps and env._cur_steps >= env.max_steps):
            return False
        return not (env.max_inactivity_steps and env._cur_inactive_steps >= env.max_inactivity_steps)

    def _per_agent(self, key: str, value: Any) -> Numbers:
        return numbers(key, [value] * self._count if np.ndim(value) == 0 else value, (self._count,))

    def _show(self, observations: Any, info: dict[str, Any], frame: Frame, row: int) -> None:
        masks = info.get(MASK, [None] * self._count)
        for key, values in {"observation": observations, MASK: masks}.items():
            if len(values) != self._count:
                raise RunError(f"the environment's {key} has {len(values)} entries, but should have {self._count}.")
        for seat in np.flatnonzero(self._present).tolist():
            self._show_agent(seat, observations[seat], {MASK: masks[seat]}, frame, row)
