"""Our policies as a module for TorchRL's own collectors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase

from lightning_marl.data.batches import memory_columns
from lightning_marl.envs.game import Game
from lightning_marl.errors import ConfigError
from lightning_marl.functional.streams import Stream
from lightning_marl.policies.policy import Memory, Policy, Seating


class TorchRLPolicy(TensorDictModuleBase):
    """Plays one `make_env` with the current `policies`, whose memory it keeps. Each seed gets an equal share of it."""

    def __init__(self, game: Game, policies: Callable[[], Sequence[Policy]], seeds: Sequence[int]) -> None:
        super().__init__()
        self._agents, self._policies, self._seeds = game.num_agents, policies, seeds
        self._memory: Memory | None = None
        self._steps = 0
        seating = Seating(policies(), game.num_agents)
        if seating.watches_rewards or any(policy.records_next_memory for policy in seating.policies):
            raise ConfigError("a policy that sees rewards or gifts can only be played by lightning_marl.Collector.")
        self.in_keys: list[Any] = [("agents", "observation"), "step_count"]
        if game.masks_actions:
            self.in_keys.append(("agents", "action_mask"))
        self.out_keys: list[Any] = [("agents", "action"), *memory_columns(seating, seating.initial_memory(1, 1))]

    @torch.no_grad()
    def forward(self, step: TensorDictBase) -> TensorDictBase:
        seating, seeds = Seating(self._policies(), self._agents), len(self._seeds)
        if step.numel() % seeds:
            raise ConfigError(f"num_envs must divide among {seeds} seeds; got {step.numel()}.")
        by_seed = step.select(*self.in_keys).reshape(seeds, -1)
        observation, legal = by_seed["agents", "observation"], by_seed.get(("agents", "action_mask"), None)
        memory = self._memory or seating.initial_memory(*by_seed.shape)
        memory = seating.restarted(memory, by_seed["step_count"][..., 0] == 0)
        stream = Stream(self._seeds, "torchrl", self._steps, device=observation.device, dtype=observation.dtype)
        noise = stream.uniform(by_seed.shape[1], self._agents, seating.noise_size)
        action, following = seating.act(observation, legal, memory, noise)
        self._memory, self._steps = seating.remember(following, observation, action), self._steps + 1
        for key, value in {("agents", "action"): action, **memory_columns(seating, memory)}.items():
            step.set(key, value.flatten(0, 1).clone())  # TorchRL may write into what it is given.
        return step
