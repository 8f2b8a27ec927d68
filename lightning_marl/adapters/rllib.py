"""Gymnasium environments in RLlib's manner, as PettingZoo parallel environments."""

from collections.abc import Mapping
from typing import Any

from lightning_marl.adapters.actions import MASK
from lightning_marl.errors import RunError

ALL, COMMON = "__all__", "__common__"
ByAgent = Mapping[Any, Any]


class RLlibEnv:
    """The agents that get an observation act next. "__all__" ends or cuts the episode, and a missing reward is 0.

    Args:
        env: a `CheckedEnv`.
        observed: each agent's observation space.
        actions: each agent's action space.
    """

    def __init__(self, env: Any, observed: ByAgent, actions: ByAgent, limit: int | None) -> None:
        # Gymnasium's Dict sorts its names, so a list of masks follows the environment's own order if it has one.
        own = list(getattr(env.unwrapped, "possible_agents", None) or ())
        self.possible_agents = own if set(own) == set(actions) else list(actions)
        self.observation_space, self.action_space = observed.__getitem__, actions.__getitem__
        self.render, self.close, self.render_mode = env.render, env.close, env.render_mode
        self.state, self.state_space = env.state, env.state_space
        self._env, self.unwrapped, self.max_cycles = env, self, limit

    def reset(self, seed: int) -> tuple[Any, ...]:
        observations, infos = self._env.reset(seed)
        self._playing = dict(self._by_agent("observation", observations))  # Each has its latest observation.
        self.agents = list(observations)
        return observations, self._infos(infos, with_masks=True)

    def step(self, actions: ByAgent) -> tuple[Any, ...]:
        observations, rewards, *flags, infos = self._env.step(actions)
        playing = self._playing | dict(self._by_agent("observation", observations))
        terminated, truncated = (self._by_agent("flag", x if isinstance(x, Mapping) else {ALL: x}, ALL) for x in flags)
        terminations, truncations = {}, {}
        for agent in playing:
            # An agent's own flag says more, as some environments set "__all__" in both once everybody is done.
            whose = agent if terminated.get(agent) or truncated.get(agent) else ALL
            terminations[agent], truncations[agent] = bool(terminated.get(whose)), bool(truncated.get(whose))
        if not isinstance(rewards, Mapping):
            rewards = dict.fromkeys(playing, rewards)
        rewards = dict.fromkeys(playing, 0.0) | dict(self._by_agent("reward", rewards))
        self._playing = {agent: x for agent, x in playing.items() if not (terminations[agent] or truncations[agent])}
        self.agents = [agent for agent in self._playing if agent in observations]
        if self._playing and not self.agents:
            raise RunError(f'the environment gave no observation to act on, though "{ALL}" has not ended the episode.')
        # An agent that is cut off with no final observation bootstraps from its latest one.
        final = {agent: playing[agent] for agent in actions if truncations[agent]} | dict(observations)
        # Once all have terminated nothing is chosen, and the environment may be in no state to be asked for masks.
        return final, rewards, terminations, truncations, self._infos(infos, not all(terminations.values()))

    def _infos(self, infos: Any, with_masks: bool) -> ByAgent:
        """Masks that come for all agents at once join each one's info. Entries of no agent become one more info."""
        if not isinstance(infos, Mapping):
            raise RunError(f"the environment's info must be a dictionary; got a {type(infos).__name__}.")
        own = {name: info for name, info in infos.items() if name in self.possible_agents or name == COMMON}
        own[ALL] = {name: value for name, value in infos.items() if name not in own}
        if not with_masks or (masks := self._env.masks(infos)) is None:
            return own
        if not isinstance(masks, Mapping):
            if len(masks) != len(self.possible_agents):
                raise RunError(f"the environment gave {len(masks)} masks for {len(self.possible_agents)} agents.")
            masks = dict(zip(self.possible_agents, masks, strict=True))
        return own | {agent: {MASK: x, **own.get(agent, {})} for agent, x in self._by_agent(MASK, masks).items()}

    def _by_agent(self, key: str, value: Any, *others: str) -> ByAgent:
        if not isinstance(value, Mapping):
            raise RunError(f"the environment's {key} must be a dictionary by agent; got a {type(value).__name__}.")
        if strangers := [name for name in value if name not in self.possible_agents and name not in others]:
            raise RunError(f"the environment's {key} names {strangers[0]!r}, which has no entry in its spaces.")
        return value
