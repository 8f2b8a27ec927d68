"""Any game as a PettingZoo parallel environment."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_marl.envs.actions import ActionSpace, Box, Discrete, Product
from lightning_marl.envs.episodes import advance, legal_actions
from lightning_marl.envs.game import Game, Image
from lightning_marl.errors import ConfigError, require_choice

try:
    from gymnasium import spaces
    from pettingzoo import ParallelEnv
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("PettingZoo is not installed. Run: pip install pettingzoo") from error

ByAgent = dict[str, Any]


class GameParallelEnv(ParallelEnv):  # type: ignore[misc]
    """A game as one environment. Observations and actions are unpadded; an action mask comes in the info."""

    def __init__(self, game: Game, render_mode: str | None = None) -> None:
        self.game = game
        self.metadata = {"name": type(game).__name__, "render_modes": ["rgb_array"]}
        if render_mode:
            require_choice("render_mode", render_mode, ["rgb_array"])
        self.render_mode = render_mode
        self.possible_agents = list(game.agents)
        self.agents: list[str] = []
        self.observation_spaces = {
            agent: spaces.Box(-np.inf, np.inf, shape, np.float32)
            for agent, shape in zip(game.agents, game.observation_shapes, strict=True)
        }
        self.action_spaces = dict(zip(game.agents, map(_gymnasium_space, game.action_spaces), strict=True))
        self._random = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: ByAgent | None = None) -> tuple[ByAgent, ByAgent]:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self._state = self.game.reset(self._noise(self.game.reset_noise))
        self._step_count = torch.zeros((), dtype=torch.long, device=self.game.device)
        return self._observe()

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self.agents:
            raise ConfigError("no episode is running: call reset first.")
        joint = torch.stack([self._padded(agent, actions) for agent in self.agents])
        step = advance(self.game, self._state, self._step_count, joint, self._noise(self.game.step_noise))
        self._state, self._step_count = step.outcome.state, step.step_count
        observations, infos = self._observe()
        rewards = dict(zip(self.agents, step.outcome.reward.tolist(), strict=True))
        terminated = dict.fromkeys(self.agents, bool(step.terminated))
        truncated = dict.fromkeys(self.agents, bool(step.truncated))
        if step.done:
            self.agents = []
        return observations, rewards, terminated, truncated, infos

    def render(self) -> Image:
        return self.game.render(self._state)

    def _observe(self) -> tuple[ByAgent, ByAgent]:
        padded = self.game.observe(self._state).float().cpu().numpy()
        legal = legal_actions(self.game, self._state, ()) if self.game.action_kind is not Box else None
        observations: ByAgent = {}
        infos: ByAgent = {}
        for seat, agent in enumerate(self.agents):
            observations[agent] = padded[seat][tuple(map(slice, self.game.observation_shapes[seat]))].copy()
            size = sum(self.game.action_products[seat].branches)
            infos[agent] = {}
            if legal is not None and size:
                infos[agent]["action_mask"] = legal[seat, :size].cpu().numpy().astype(np.int8)
        return observations, infos

    def _padded(self, agent: str, actions: ByAgent) -> Tensor:
        game, space = self.game, self.action_spaces[agent]
        if agent not in actions:
            raise ConfigError(f"{agent} has no action.")
        own = game.action_products[game.agents.index(agent)]
        parts = actions[agent] if isinstance(space, spaces.Tuple) else [actions[agent]]
        parts = [np.asarray(part, np.float32 if k or not own.branches else None) for k, part in enumerate(parts)]
        if not space.contains(parts if isinstance(space, spaces.Tuple) else parts[0]):
            raise ConfigError(f"{agent}'s action {actions[agent]!r} is not in {space}.")
        if game.discrete:
            return torch.tensor(int(parts[0]), device=game.device)
        one_hots = [np.arange(size) == choice for size, choice in zip(own.branches, parts[0].flat, strict=False)]
        numbers = own.box.from_units(torch.tensor(parts[-1], dtype=game.dtype).flatten()[: own.box.size])
        vector = torch.cat([*map(torch.from_numpy, one_hots), numbers]).to(game.device)
        return torch.nn.functional.pad(vector, (0, game.action_size - own.size))

    def _noise(self, size: int) -> Tensor:
        return torch.tensor(self._random.random(size, np.float32), device=self.game.device, dtype=self.game.dtype)


def _gymnasium_space(space: ActionSpace) -> spaces.Space[Any]:
    if isinstance(space, Discrete):
        return spaces.Discrete(space.size)
    if isinstance(space, Product):
        parts: list[spaces.Space[Any]] = [spaces.MultiDiscrete(list(space.branches))] if space.branches else []
        parts += [_gymnasium_space(space.box)] if space.box.size else []
        return spaces.Tuple(parts) if len(parts) > 1 else parts[0]
    return spaces.Box(space.low, space.high, (space.size,), np.float32)
