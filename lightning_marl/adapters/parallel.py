"""One PettingZoo `ParallelEnv` as a `SingleEnv`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_marl.adapters.actions import MASK
from lightning_marl.adapters.faults import numbers, picture
from lightning_marl.adapters.serial import SingleEnv
from lightning_marl.adapters.simulator import Frame, Layout
from lightning_marl.adapters.spaces import Actions, Observations
from lightning_marl.envs.game import Discrete, Image
from lightning_marl.errors import RunError

ByAgent = Mapping[Any, Any]


class PettingZooEnv(SingleEnv):
    """A mask may come in the observation or the info. An agent that leaves without a flag has terminated."""

    def __init__(self, env: Any, horizon: int | None) -> None:
        self._env, self._seats = env, {agent: seat for seat, agent in enumerate(env.possible_agents)}
        self._observations = [Observations(agent, env.observation_space(agent)) for agent in self._seats]
        self._actions = [Actions(agent, env.action_space(agent)) for agent in self._seats]
        shapes = tuple((each.size,) for each in self._observations)
        self.layout = Layout(tuple(map(str, self._seats)), shapes, tuple(each.space for each in self._actions), horizon)
        self._present: list[Any] = []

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
        for agent, reward in rewards.items():
            plain = isinstance(reward, float | int)
            frame.reward[row, self._seat(agent)] = reward if plain else _scalar(f"reward for {agent}", reward)

    def render(self) -> Image | None:
        image = self._env.render() if getattr(self._env, "render_mode", None) == "rgb_array" else None
        return None if image is None else picture(image)

    def close(self) -> None:
        self._env.close()

    def _show(self, agents: list[Any], observations: ByAgent, infos: ByAgent, frame: Frame, row: int) -> None:
        for agent in agents:
            seat = self._seat(agent)
            if agent not in observations:
                raise RunError(f"the environment gave no observation for {agent}.")
            flat, actions = self._observations[seat].flat(observations[agent]), self._actions[seat]
            frame.observation[row, seat, : len(flat)] = flat
            frame.present[row, seat] = agent in self._present
            for source in (observations[agent], infos.get(agent)) if isinstance(actions.space, Discrete) else ():
                if isinstance(source, dict) and source.get(MASK) is not None:
                    frame.legal[row, seat, : actions.space.size] = actions.legal(source[MASK])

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
