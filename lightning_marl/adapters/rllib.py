"""Gymnasium environments in RLlib's manner, as PettingZoo parallel environments."""

from collections.abc import Mapping
from typing import Any

from lightning_marl.adapters.actions import MASK
from lightning_marl.errors import RunError

ALL = "__all__"


class RLlibEnv:
    """The agents that get an observation act next. "__all__" ends or cuts the episode, and a missing reward is 0.

    Args:
        env: a `CheckedEnv`.
        observed: each agent's observation space.
        actions: each agent's action space.
    """

    def __init__(self, env: Any, observed: Mapping[Any, Any], actions: Mapping[Any, Any], limit: int | None) -> None:
        # Gymnasium's Dict sorts its names, so a list of masks follows the environment's own order if it has one.
        own = list(getattr(env.unwrapped, "possible_agents", None) or ())
        self.possible_agents = own if set(own) == set(actions) else list(actions)
        self.observation_space, self.action_space = observed.__getitem__, actions.__getitem__
        self.render, self.close, self.render_mode = env.render, env.close, env.render_mode
        self._env, self.unwrapped, self.max_cycles = env, self, limit

    def reset(self, seed: int) -> tuple[Any, ...]:
        observations, infos = self._env.reset(seed)
        self.agents = list(_by_agent("observation", observations))
        self._playing, self._ended = dict.fromkeys(self.agents), set[Any]()
        return observations, self._with_masks(infos)

    def step(self, actions: Mapping[Any, Any]) -> tuple[Any, ...]:
        observations, rewards, terminated, truncated, infos = self._env.step(actions)
        self._playing |= {agent: None for agent in _by_agent("observation", observations) if agent not in self._ended}
        terminated, truncated = (x if isinstance(x, Mapping) else {ALL: x} for x in (terminated, truncated))
        terminations, truncations = {}, {}
        for agent in self._playing:
            # An agent's own flag says more, as some environments set "__all__" in both once everybody is done.
            whose = agent if terminated.get(agent) or truncated.get(agent) else ALL
            terminations[agent], truncations[agent] = bool(terminated.get(whose)), bool(truncated.get(whose))
        if strangers := (terminated.keys() | truncated.keys()) - {ALL, *self.possible_agents}:
            raise RunError(f"the environment gave a flag for {strangers.pop()!r}, which has no entry in its spaces.")
        if not isinstance(rewards, Mapping):
            rewards = dict.fromkeys(self._playing, rewards)
        rewards = dict.fromkeys(self._playing, 0.0) | dict(rewards)
        self._ended |= {agent for agent in self._playing if terminations[agent] or truncations[agent]}
        self._playing = {agent: None for agent in self._playing if agent not in self._ended}
        self.agents = [agent for agent in self._playing if agent in observations]
        if self._playing and not self.agents:
            raise RunError(f'the environment gave no observation to act on, though "{ALL}" has not ended the episode.')
        if self.agents or not all(terminations.values()):
            infos = self._with_masks(infos)
        return observations, rewards, terminations, truncations, self._with_common(infos)

    def _with_masks(self, infos: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """Moves masks that are given for all agents at once into each one's info."""
        if (masks := self._env.masks(infos)) is None:
            return infos
        if not isinstance(masks, Mapping):
            if len(masks) != len(self.possible_agents):
                raise RunError(f"the environment gave {len(masks)} masks for {len(self.possible_agents)} agents.")
            masks = dict(zip(self.possible_agents, masks, strict=True))
        others = {name: value for name, value in infos.items() if name != MASK}
        return others | {agent: {MASK: mask, **infos.get(agent, {})} for agent, mask in masks.items()}

    def _with_common(self, infos: Mapping[Any, Any]) -> dict[Any, Any]:
        """The entries that belong to no agent become one more info."""
        own = {name: info for name, info in infos.items() if name in (*self.possible_agents, "__common__")}
        return own | {ALL: {name: value for name, value in infos.items() if name not in own}}


def _by_agent(key: str, value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise RunError(f"the environment's {key} must be a dictionary by agent; got a {type(value).__name__}.")
    return value
