"""Any PettingZoo `ParallelEnv`."""

from collections.abc import Mapping
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_marl import imports
from lightning_marl.adapters.faults import closed_on_failure, numbers, refuse_retired_gym, require
from lightning_marl.adapters.gym_style import GymStyleEnv, GymStyleGame, with_pictures
from lightning_marl.adapters.infos import record_info
from lightning_marl.adapters.registry import registered
from lightning_marl.adapters.serial import SerialEnvs, SingleEnv
from lightning_marl.adapters.simulator import Frame, Opener
from lightning_marl.adapters.tasks import Arguments, Task
from lightning_marl.errors import ConfigError, RunError

ByAgent = Mapping[Any, Any]


class PettingZooGame(GymStyleGame):
    """A PettingZoo parallel environment.

    Args:
        task: an id in PettingZoo's registry, such as mpe/simple_spread-v4, a module with a `parallel_env`, or a class
            or function as FILE.py:NAME.
        arguments: its keyword arguments, such as '{N: 4}'.
        horizon: the most steps that an episode has; by default its `max_cycles`, if it has one.
    """

    example_task = "mpe2.simple_spread_v4"

    def _opener(self, task: Task, arguments: Arguments) -> Opener:
        return partial(SerialEnvs, partial(_make_env, task, arguments, self._max_items))


def _make_env(task: Task, arguments: Arguments, max_items: int | None, watched: bool) -> SingleEnv:
    pettingzoo = require("pettingzoo", "pettingzoo")
    make: Any = task
    if isinstance(task, str):
        make = registered(pettingzoo, task) or imports.load(task)
        make = imports.load(f"{task}:parallel_env") if isinstance(make, ModuleType) else make
    env = make(**arguments)
    refuse_retired_gym(env)
    if not isinstance(env, pettingzoo.ParallelEnv):
        advice = " Convert it with pettingzoo.utils.aec_to_parallel." if isinstance(env, pettingzoo.AECEnv) else ""
        raise ConfigError(f"the task must make a PettingZoo ParallelEnv, not a {type(env).__name__}.{advice}")
    env = with_pictures(env, make, arguments) if watched else env
    with closed_on_failure(env):
        return _ParallelEnv(env, max_items)


class _ParallelEnv(GymStyleEnv):
    """An agent that leaves without a flag has terminated."""

    def __init__(self, env: Any, max_items: int | None) -> None:
        spaces = {agent: (env.observation_space(agent), env.action_space(agent)) for agent in env.possible_agents}
        limit = getattr(env.unwrapped, "max_cycles", None)
        super().__init__(env, spaces, limit if isinstance(limit, int) and limit > 0 else None, max_items)
        self._seats = {agent: seat for seat, agent in enumerate(spaces)}

    def reset(self, seed: int, frame: Frame, row: int) -> None:
        observations, infos = _dictionaries("reset", self._env.reset(seed=seed), "observations", "infos")
        self._present = list(self._env.agents)
        if not self._present:
            raise RunError("the environment's `agents` is empty after reset.")
        self._show(self._present, observations, infos, frame, row)

    def step(self, action: NDArray[Any], frame: Frame, row: int) -> None:
        acted = {agent: self._seats[agent] for agent in self._present}
        result = self._env.step({agent: self._actions[seat].native(action[seat]) for agent, seat in acted.items()})
        names = "observations", "rewards", "terminations", "truncations", "infos"
        observations, rewards, terminations, truncations, infos = _dictionaries("step", result, *names)
        self._present = [agent for agent in self._env.agents if not (terminations.get(agent) or truncations.get(agent))]
        for flags in (terminations, truncations) if self._present else ():
            for agent in filter(flags.get, flags):
                self._seat(agent)  # such as RLlib's "__all__", which would end nothing here
        shown = list(self._present)
        for agent, seat in acted.items():
            if agent in self._present:
                if agent not in rewards:
                    raise RunError(f"the environment gave no reward for {agent}.")
                continue
            frame.terminated[row, seat] = bool(terminations.get(agent) or not truncations.get(agent))
            if agent in observations or not frame.terminated[row, seat]:
                shown.append(agent)
        self._show(shown, observations, infos, frame, row)
        for info in infos.values():
            record_info(info, frame, row)
        for agent, reward in rewards.items():
            plain = isinstance(reward, float | int)
            frame.reward[row, self._seat(agent)] = reward if plain else _scalar(f"reward for {agent}", reward)

    def _show(self, agents: list[Any], observations: ByAgent, infos: ByAgent, frame: Frame, row: int) -> None:
        for agent in agents:
            seat = self._seat(agent)
            if agent not in observations:
                raise RunError(f"the environment gave no observation for {agent}.")
            self._show_agent(seat, observations[agent], infos.get(agent), frame, row)
            frame.present[row, seat] = agent in self._present

    def _seat(self, agent: Any) -> int:
        if agent not in self._seats:
            raise RunError(f"the environment has an agent {agent!r} that is not among its possible_agents.")
        return self._seats[agent]


def _scalar(key: str, value: Any) -> float:
    return float(numbers(key, value, (1,) if np.shape(value) == (1,) else ()).item())


def _dictionaries(method: str, result: Any, *names: str) -> tuple[ByAgent, ...]:
    if not (isinstance(result, tuple) and len(result) == len(names) and all(isinstance(x, Mapping) for x in result)):
        found = ", ".join(type(each).__name__ for each in (result if isinstance(result, tuple) else [result]))
        raise RunError(f"the environment's {method} must return the dictionaries {', '.join(names)}; got {found}.")
    return result
