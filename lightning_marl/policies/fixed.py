"""Scripted policies, for seats that do not learn."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from lightning_marl.envs.game import Game, Strategy
from lightning_marl.errors import require_choice
from lightning_marl.options import checked
from lightning_marl.policies.policy import DiscretePolicy, Memory, Policy

UNIFORM = "uniform"


def script_names(game: Game) -> list[str]:
    return [UNIFORM, *game.strategies()]


def scripted(game: Game, name: str, seat: int) -> Policy:
    """The policy that plays one seat by `uniform` or by one of the game's `strategies`."""
    checked("seat", seat, Annotated[int, Field(ge=0, le=game.num_agents - 1)])
    require_choice("the strategy", name, script_names(game))
    policy: Policy
    if name != UNIFORM:
        policy = Script(seat, game.strategies()[name])
    elif game.discrete:
        policy = Script(seat, lambda observation, seat: observation.new_ones(*observation.shape[:2], game.action_size))
    else:
        policy = UniformVector(seat, game)
    vars(policy)["script_name"] = name  # a checkpoint saves it
    return policy


class Script(DiscretePolicy):
    """Follows a strategy as far as that is legal, and otherwise plays any legal action."""

    def __init__(self, seat: int, strategy: Strategy) -> None:
        super().__init__([seat])
        self._strategy = strategy

    def probabilities(self, observation: Tensor, legal: Tensor | None, memory: Memory) -> tuple[Tensor, Memory]:
        wanted = self._strategy(observation[:, :, 0], self.seats[0])[:, :, None].to(observation.dtype)
        if legal is not None:
            wanted = wanted * legal
            wanted = torch.where(wanted.any(-1, keepdim=True), wanted, legal | ~legal.any(-1, keepdim=True))
        return wanted / wanted.sum(-1, keepdim=True), memory


class UniformVector(Policy):
    """Uniform on [−1, 1], which is all of a bounded box, and among the legal choices of any branches."""

    def __init__(self, seat: int, game: Game) -> None:
        super().__init__([seat])
        self.noise_size, self._heads = game.action_size, game.heads([seat])

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        noise = noise[..., : self.noise_size]
        action = 2 * noise - 1 if self._heads is None else self._heads.uniform(noise, legal)
        return action if legal is None else action * legal, memory

    def to(self, device: torch.device, dtype: torch.dtype) -> None:
        self._heads = self._heads and self._heads.to(device)
