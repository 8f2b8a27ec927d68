"""Overruling policies at chosen steps."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from lightning_marl.envs.episodes import align
from lightning_marl.envs.game import Game
from lightning_marl.policies.policy import Memory, Policy, Seating

STEP = "forced/step"


class Forced(Policy):
    """Plays every seat as `policies` do, but for some actions. They remember those as their own.

    Args:
        actions: by step and seat, as `Game.step` takes them. An illegal one is not played.
    """

    def __init__(self, game: Game, policies: Sequence[Policy], actions: Mapping[tuple[int, int], Tensor]) -> None:
        super().__init__(range(game.num_agents))
        self._game, self._inner = game, Seating(policies, game.num_agents)
        self.noise_size = self._inner.noise_size
        self.lasting = (*self._inner.lasting, *[STEP] * (game.horizon is None))
        # The last row stands for all later steps.
        steps = 2 + max((step for step, _ in actions), default=0)
        self._is_forced = torch.zeros(steps, game.num_agents, dtype=torch.bool)
        self._actions = torch.zeros(steps, game.num_agents, game.action_size, dtype=game.dtype)
        self._actions = self._actions[..., 0].long() if game.discrete else self._actions
        for place, action in actions.items():
            self._is_forced[place], self._actions[place] = True, action

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        return self._inner.initial_memory(seeds, envs) | {STEP: torch.zeros(seeds, envs, dtype=torch.long)}

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        own, following = self._inner.act(observation, legal, _inner(memory), noise)
        step = memory[STEP].clamp_max(len(self._actions) - 1)
        is_forced, action = self._is_forced[step], self._actions[step]
        if legal is not None and self._game.discrete:
            is_forced = is_forced & legal.gather(-1, action[..., None])[..., 0]
        elif legal is not None:
            is_forced = is_forced & (legal | (action == 0)).all(-1)
        return torch.where(align(is_forced, own), action, own), following | {STEP: memory[STEP] + 1}

    def remember(self, memory: Memory, observation: Tensor, joint_action: Tensor) -> Memory:
        return memory | self._inner.remember(_inner(memory), observation, joint_action)

    def rewarded(self, memory: Memory, reward: Tensor) -> Memory:
        return memory | self._inner.rewarded(_inner(memory), reward)

    def sat_out(self, memory: Memory, acts: Tensor) -> Memory:
        return memory | self._inner.sat_out(_inner(memory), acts)

    def memory_where(self, flags: Tensor, chosen: Memory, otherwise: Memory) -> Memory:
        return self._inner.memory_where(flags, _inner(chosen), _inner(otherwise)) | {
            STEP: chosen[STEP].maximum(otherwise[STEP])  # The count goes on when a seat gets a new agent.
        }


def _inner(memory: Memory) -> Memory:
    return {name: value for name, value in memory.items() if name != STEP}
