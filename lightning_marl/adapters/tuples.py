"""A Gymnasium environment of tuples behind PettingZoo's parallel interface."""

from typing import Any, cast

import numpy as np
from gymnasium import Env, spaces

from lightning_marl.adapters.actions import MASK
from lightning_marl.adapters.faults import numbers
from lightning_marl.adapters.spaces import Actions, Space
from lightning_marl.envs.game import Box
from lightning_marl.errors import ConfigError, RunError

ByAgent = dict[str, Any]


class TupleEnv:
    """A reward or a flag may be one for all. The info's "action_mask", if any, has an entry per agent."""

    def __init__(self, env: Env[Any, Any]) -> None:
        observed, actions = env.observation_space, env.action_space
        if not (
            isinstance(observed, spaces.Tuple) and isinstance(actions, spaces.Tuple) and len(observed) == len(actions)
        ):
            raise ConfigError(f"the spaces must be tuples with an entry per agent; they are {observed} and {actions}.")
        self.possible_agents = [f"agent_{seat}" for seat in range(len(observed))]
        self.agents: list[str] = []
        pairs: list[tuple[Space, Space]] = list(zip(observed, actions, strict=True))
        self._env, self._spaces = env, dict(zip(self.possible_agents, pairs, strict=True))
        self.render, self.render_mode, self.close = env.render, env.render_mode, env.close
        self._bare = bare = cast("Any", env.unwrapped)
        homes = {kind.__module__.partition(".")[0] for kind in type(bare).__mro__}
        self._foraging, self._warehouse = "lbforaging" in homes, "rware" in homes
        own = bare._max_episode_steps if self._foraging else bare.max_steps if self._warehouse else None
        self.horizon: int | None = min(filter(None, (own, getattr(env.spec, "max_episode_steps", None))), default=None)

    def observation_space(self, agent: str) -> Space:
        return self._spaces[agent][0]

    def action_space(self, agent: str) -> Space:
        return self._spaces[agent][1]

    def reset(self, seed: int) -> tuple[ByAgent, ByAgent]:
        for player in self._bare.players if self._foraging else ():
            player.position = None  # the last episode's would block spawning, so that a seed gave another start
        observations, info = self._env.reset(seed=seed)
        self.agents = list(self.possible_agents)
        return self._by_agent("observation", observations), self._infos(info)

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        joint = tuple(actions[agent] if agent in actions else self._idle(agent) for agent in self._spaces)
        observations, reward, terminated, truncated, info = self._env.step(joint)
        if self._only_out_of_time():
            terminated, truncated = False, True
        rewards = self._spread("reward", reward)
        terminations, truncations = self._spread("terminated", terminated), self._spread("truncated", truncated)
        self.agents = [agent for agent in self.agents if not (terminations[agent] or truncations[agent])]
        return self._by_agent("observation", observations), rewards, terminations, truncations, self._infos(info)

    def _only_out_of_time(self) -> bool:
        """Both packages report their time limit as termination."""
        env = self._bare
        if self._foraging:
            return bool(env.current_step >= env._max_episode_steps and env.field.any())
        if not (self._warehouse and env.max_steps and env._cur_steps >= env.max_steps):
            return False
        return not (env.max_inactivity_steps and env._cur_inactive_steps >= env.max_inactivity_steps)

    def _spread(self, key: str, value: Any) -> ByAgent:
        values = [value] * len(self._spaces) if np.ndim(value) == 0 else value
        return self._by_agent(key, numbers(key, values, (len(self._spaces),)))

    def _by_agent(self, key: str, values: Any) -> ByAgent:
        if len(values) != len(self._spaces):
            raise RunError(f"the environment's {key} has {len(values)} entries, but should have {len(self._spaces)}.")
        return dict(zip(self._spaces, values, strict=True))

    def _infos(self, info: ByAgent) -> ByAgent:
        masks = self._by_agent(MASK, info[MASK]) if MASK in info else {}
        return {agent: {MASK: mask} for agent, mask in masks.items()}

    def _idle(self, agent: str) -> Any:
        """What fills the entry of an agent that has left: zeros, or the first choice."""
        actions = Actions(agent, self.action_space(agent))
        return actions.native(np.zeros(actions.space.size if isinstance(actions.space, Box) else ()))
