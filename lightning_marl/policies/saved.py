"""A trained policy for use outside the trainer, on NumPy arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_marl.envs.game import Game
from lightning_marl.errors import ConfigError, require_choice
from lightning_marl.functional.streams import Stream
from lightning_marl.functional.trees import Part
from lightning_marl.policies.acting import Acting, in_own_form
from lightning_marl.policies.exported import PolicyModule
from lightning_marl.policies.policy import DiscretePolicy, Memory, Policy

ByAgent = Mapping[str, Any]


class SavedPolicy:
    """One seed's policy for any of the agents. Observations may have one leading batch axis.

    Attributes:
        agents: the agents' names.
    """

    def __init__(self, policy: Policy, game: Game, seed: int) -> None:
        self._policy, self._game = policy, game
        self.agents = game.agents
        self._memory: Memory | None
        self.reset(seed)

    def reset(self, seed: int | None = None) -> None:
        """Forget the episode so far. `seed` also restarts the sampling of actions."""
        self._memory, self._awaits_reward = None, False
        if seed is not None:
            self._stream = Stream([seed], "saved policy", dtype=self._game.dtype)

    def reward(self, rewards: ByAgent) -> None:
        """Tell it every agent's reward for the last `act`. Only inequity-averse policies need that."""
        if self._memory is None or (self._policy.watches_rewards and not self._awaits_reward):
            raise ConfigError("reward must follow act, once.")
        self._require_all("reward", rewards, self._policy.watches_rewards)
        reward = self._stack("reward", rewards, [()] * len(self.agents))[0]
        for batch_size in {value.shape[1] for value in self._memory.values()} - {reward.shape[1]}:
            raise ConfigError(
                f"the last act was on a batch of {batch_size}, but these rewards are for {reward.shape[1]}."
            )
        self._memory, self._awaits_reward = self._policy.rewarded(self._memory, reward), False

    @torch.no_grad()
    def act(self, observations: ByAgent, masks: ByAgent | None = None) -> dict[str, Any]:
        """Each agent's action. A policy with memory moves on one step."""
        self._require_all("observation", observations, self._policy.needs_all_agents)
        observation, legal, memory, batched = self._inputs(observations, masks)
        self._awaits_reward = self._policy.watches_rewards
        noise = self._stream.uniform(*observation.shape[1:3], self._policy.noise_size)
        action, memory = self._policy.act(observation, legal, memory, noise)
        self._memory = self._policy.remember(memory, observation, action)
        return self._by_agent(action, observations, batched)

    @torch.no_grad()
    def probabilities(self, observations: ByAgent, masks: ByAgent | None = None) -> dict[str, NDArray[Any]]:
        """The distribution that `act` would now draw from. Memory stays as it is."""
        if not isinstance(self._policy, DiscretePolicy):
            raise ConfigError("this policy has no action probabilities.")
        observation, legal, memory, batched = self._inputs(observations, masks)
        return self._by_agent(self._policy.probabilities(observation, legal, memory)[0], observations, batched)

    def module(self, agent: str) -> PolicyModule:
        """A frozen `nn.Module` from the agent's raw observations `[batch, ...]` to probabilities or the mean action."""
        require_choice("agent", agent, self.agents)
        return PolicyModule(Acting(self._policy, self._game, self.agents.index(agent)))

    def _inputs(self, observations: ByAgent, masks: ByAgent | None) -> tuple[Tensor, Tensor | None, Memory, bool]:
        if self._awaits_reward:
            raise ConfigError("this policy sees rewards: after each act, call reward, or reset for a new episode.")
        game, tree = self._game, self._game.observation_tree
        parts = dict(zip(self.agents, tree.own, strict=True)) if tree else {}
        observations = {agent: _flat(agent, parts.get(agent, ()), x) for agent, x in observations.items()}
        observation, batched = self._stack("observation", observations, game.observation_shapes)
        observation = observation if tree is None else tree.placed(observation)
        batch_size = observation.shape[1]
        sizes = [(space.size,) for space in game.action_spaces]
        leading = (batch_size,) if batched else ()
        all_legal = {agent: np.ones((*leading, *size)) for agent, size in zip(self.agents, sizes, strict=True)}
        legal = self._stack("mask", {**all_legal, **(masks or {})}, sizes)[0].bool()
        memory = self._memory or self._policy.initial_memory(1, batch_size)
        if any(value.shape[1] != batch_size for value in memory.values()):
            raise ConfigError("the batch size changed within an episode: call reset first.")
        return observation, legal, memory, batched

    def _require_all(self, what: str, values: ByAgent, needed: bool) -> None:
        if needed and (missing := [agent for agent in self.agents if agent not in values]):
            raise ConfigError(f"this policy remembers what all agents do, so it needs {missing[0]}'s {what} too.")

    def _stack(self, what: str, values: ByAgent, shapes: list[Any]) -> tuple[Tensor, bool]:
        """`[1, env, agent, ...]`, padded with zeros, and whether a batch axis was given."""
        for name in values:
            require_choice("an agent's name", name, self.agents)
        given = [(seat, agent) for seat, agent in enumerate(self.agents) if agent in values]
        if not given:
            raise ConfigError(f"no agent's {what} was given.")
        leading = np.shape(values[given[0][1]])[: int(np.ndim(values[given[0][1]]) > len(shapes[0]))]
        padded = np.zeros((len(shapes), *leading, *map(max, zip(*shapes, strict=True))))
        for seat, agent in given:
            array, shape = np.asarray(values[agent], dtype=float), shapes[seat]
            if array.shape != (*leading, *shape):
                raise ConfigError(f"{agent}'s {what} has shape {array.shape}, not {(*leading, *shape)}.")
            if not np.isfinite(array).all():
                raise ConfigError(f"{agent}'s {what} is not finite.")
            padded[seat, ...][tuple(map(slice, array.shape))] = array
        tensor = torch.from_numpy(padded if leading else padded[:, None])
        return tensor.transpose(0, 1)[None].to(self._game.dtype), bool(leading)

    def _by_agent(self, values: Tensor, asked: ByAgent, batched: bool) -> dict[str, Any]:
        result = {}
        for seat, (agent, space) in enumerate(zip(self.agents, self._game.action_spaces, strict=True)):
            own = values[0, :, seat]
            if not self._game.discrete:
                own = in_own_form(space, own)
            array = (own[:, : space.size] if own.ndim == 2 else own).numpy()
            result[agent] = array if batched else array[0]
        return {agent: result[agent] for agent in asked}


def _flat(agent: str, parts: Sequence[Part], observation: Any) -> Any:
    """An observation that has its structure as a vector. One that is flat already stays as it is."""
    is_wrapped = isinstance(observation, Mapping) and observation.keys() == {"observation"}
    if is_wrapped and not (parts and parts[0].path[:1] == ("observation",)):  # as PettingZoo does, to add a mask
        observation = observation["observation"]
    if not parts or not (isinstance(observation, Mapping | tuple) if parts[0].path else np.ndim(observation) > 1):
        return observation
    if not parts[0].path and np.shape(observation)[-len(parts[0].shape) :] != (parts[0].source or parts[0].shape):
        return observation
    if isinstance(observation, Mapping) and (unknown := observation.keys() - {part.path[0] for part in parts}):
        raise ConfigError(f"{agent}'s observation has the unknown entry {unknown.pop()!r}. Masks go in `masks`.")
    arrays = []
    for part in parts:
        value, name = observation, "".join(f"[{key!r}]" for key in part.path)
        try:
            for key in part.path:
                value = value[key if isinstance(value, Mapping) else int(key)]
        except (LookupError, TypeError, ValueError) as error:
            raise ConfigError(f"{agent}'s observation has no entry {name}.") from error
        array, shape = np.atleast_1d(value), part.source or part.shape
        if array.shape[-len(shape) :] != shape:
            problem = f"{agent}'s observation{name} has shape {array.shape}, not {shape}."
            raise ConfigError(f"{problem} Discrete parts must be one-hot.")
        arrays.append(part.shrunk(array).reshape(*array.shape[: -len(shape)], part.size))
    return np.concatenate(arrays, -1)
