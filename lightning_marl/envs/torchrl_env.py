"""Any game as a TorchRL environment."""

from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Binary, Bounded, Categorical, Composite, TensorSpec, Unbounded
from torchrl.envs import EnvBase

from lightning_marl.envs.actions import Box, Product
from lightning_marl.envs.episodes import Transition, advance, legal_actions, select
from lightning_marl.envs.game import Game, Image, Outcome
from lightning_marl.errors import ConfigError
from lightning_marl.options import Count, validated


class GameEnv(EnvBase):  # type: ignore[misc]
    """A game as `num_envs` parallel environments, with every agent in the group "agents".

    Like a `Collector`, it also gives "step_count", ("agents", "episode_reward") and the game's "events".
    """

    @validated
    def __init__(self, game: Game, num_envs: Count = 1, seed: int = 0) -> None:
        if game.action_kind is Product:
            raise ConfigError("no TorchRL spec describes actions with several heads as one vector. Use pettingzoo_env.")
        super().__init__(device=game.device, batch_size=torch.Size([num_envs]))
        self.game = game
        self.group_map = {"agents": list(game.agents)}
        self._generator = torch.Generator(game.device)
        self._state = game.reset(self._noise(game.reset_noise))
        self._step_count = torch.zeros(num_envs, dtype=torch.long, device=game.device)
        shape = (num_envs, game.num_agents)
        self._episode_reward = torch.zeros(*shape, 1, dtype=game.dtype, device=game.device)
        self._no_events = {name: torch.zeros_like(value) for name, value in self._trial_events().items()}
        self._set_seed(seed)

        entries = {"observation": Unbounded((*shape, *game.observation_shape), dtype=game.dtype)}
        if game.action_mask(self._state) is not None:
            entries["action_mask"] = Binary(game.action_size, (*shape, game.action_size), dtype=torch.bool)
        specs = self._group(entries | {"episode_reward": Unbounded((*shape, 1), dtype=game.dtype)})
        specs["step_count"] = Unbounded((num_envs, 1), dtype=torch.long)
        if game.global_state_size:
            specs["global_state"] = Unbounded((num_envs, game.global_state_size), dtype=game.dtype)
        for name, value in self._no_events.items():
            specs["events", name] = Unbounded(value.shape, dtype=value.dtype)
        self.observation_spec = specs
        self.full_action_spec = self._group({"action": self._action_spec(shape)})
        self.full_reward_spec = self._group({"reward": Unbounded((*shape, 1), dtype=game.dtype)})
        flags = {name: Categorical(2, (num_envs, 1), dtype=torch.bool) for name in ("done", "terminated", "truncated")}
        self.full_done_spec = Composite(flags, shape=self.batch_size)

    def render(self, index: int = 0) -> Image:
        return self.game.render({name: value[index] for name, value in self._state.items()})

    def _set_seed(self, seed: int | None) -> None:
        if seed is not None:
            self._generator.manual_seed(seed)

    def _reset(self, tensordict: TensorDictBase | None = None, **_: object) -> TensorDictBase:
        restart = None if tensordict is None else tensordict.get("_reset", None)
        restart = torch.ones_like(self._step_count, dtype=torch.bool) if restart is None else restart.view(-1)
        self._state = select(restart, self.game.reset(self._noise(self.game.reset_noise)), self._state)
        self._step_count = self._step_count.masked_fill(restart, 0)
        self._episode_reward = self._episode_reward.masked_fill(restart[:, None, None], 0)
        return self._observe(self._no_events)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        noise = self._noise(self.game.step_noise)
        step = advance(self.game, self._state, self._step_count, tensordict["agents", "action"], noise)
        if (stepped := tensordict.get("_step", None)) is not None:
            step = self._only_where(stepped.view(-1), step, tensordict)
        self._state, self._step_count = step.outcome.state, step.step_count
        self._episode_reward = self._episode_reward + step.outcome.reward[..., None]
        result = self._observe(step.outcome.events)
        result["agents", "reward"] = step.outcome.reward[..., None]
        flags = {"done": step.done, "terminated": step.terminated, "truncated": step.truncated}
        return result.update({name: flag[:, None].clone() for name, flag in flags.items()})

    def _only_where(self, stepped: Tensor, step: Transition, tensordict: TensorDictBase) -> Transition:
        """In a partial step, the other environments keep their state and their flags, and earn nothing."""
        terminated, done = (
            torch.where(stepped, getattr(step, name), tensordict.get(name, torch.zeros_like(stepped)).view(-1))
            for name in ("terminated", "done")
        )
        state, events = select(stepped, step.outcome.state, self._state), step.outcome.events
        reward = step.outcome.reward.masked_fill(~stepped[:, None], 0)
        outcome = Outcome(state, reward, terminated, select(stepped, events, self._no_events))
        return Transition(outcome, torch.where(stepped, step.step_count, self._step_count), terminated, done)

    def _trial_events(self) -> dict[str, Tensor]:
        """A game does not declare its events, so one step of legal actions finds them."""
        game, shape = self.game, (*self.batch_size, self.game.num_agents)
        action = torch.zeros(*shape, game.action_size, dtype=game.dtype, device=game.device)
        if game.discrete:
            legal = legal_actions(game, self._state, self.batch_size)
            action = (action if legal is None else legal.long()).argmax(-1)
        return game.step(self._state, action, self._noise(game.step_noise)).events

    def _observe(self, events: dict[str, Tensor]) -> TensorDictBase:
        entries = {"observation": self.game.observe(self._state), "episode_reward": self._episode_reward.clone()}
        if (legal := legal_actions(self.game, self._state, self.batch_size)) is not None:
            entries["action_mask"] = legal.clone()
            if self.game.discrete:
                self.full_action_spec["agents", "action"].update_mask(legal)  # so that random actions are legal
        agents = TensorDict(entries, (*self.batch_size, self.game.num_agents))
        result: dict[Any, Any] = {"agents": agents, "step_count": self._step_count[:, None].clone()}
        if (whole := self.game.global_state(self._state)) is not None:
            result["global_state"] = whole.clone()
        result |= {("events", name): value.clone() for name, value in events.items()}
        return TensorDict(result, self.batch_size, device=self.device)

    def _noise(self, size: int) -> Tensor:
        shape = (*self.batch_size, size)
        return torch.rand(shape, generator=self._generator, device=self.device, dtype=self.game.dtype)

    def _action_spec(self, shape: tuple[int, int]) -> TensorSpec:
        game, space = self.game, self.game.action_spaces[0]
        if not isinstance(space, Box):
            return Categorical(game.action_size, shape)
        if space.bounded:
            return Bounded(-1, 1, (*shape, game.action_size), dtype=game.dtype)
        return Unbounded((*shape, game.action_size), dtype=game.dtype)

    def _group(self, specs: dict[str, TensorSpec]) -> Composite:
        agents = Composite(specs, shape=(*self.batch_size, self.game.num_agents))
        return Composite({"agents": agents}, shape=self.batch_size)
