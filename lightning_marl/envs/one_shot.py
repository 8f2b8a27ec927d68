"""Games of one move, in which each agent names a number."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from lightning_marl.envs.actions import Box
from lightning_marl.envs.game import Game, Outcome, State

NumAgents = Annotated[int, Field(ge=2, le=64)]


class NumberGame(Game):
    """Each agent names a number between `low` and `high`, and sees only the constant `obs_value`."""

    def __init__(self, num_agents: int, low: float, high: float, obs_value: float) -> None:
        self.numbers = Box(1, low, high)
        super().__init__(num_agents, (1,), self.numbers, horizon=1, terminal_horizon=True)
        self.obs_value = obs_value

    @abstractmethod
    def rewards(self, numbers: Tensor) -> Tensor:
        """From `[..., agent]` in the game's own units to `[..., agent]`."""

    def reset(self, noise: Tensor) -> State:
        numbers = noise.new_zeros(*noise.shape[:-1], self.num_agents)
        return {"numbers": numbers, "played": torch.zeros_like(numbers[..., 0], dtype=torch.bool)}

    def step(self, state: State, action: Tensor, noise: Tensor) -> Outcome:
        numbers, played = self.numbers.to_units(action[..., 0].clamp(-1, 1)), torch.ones_like(state["played"])
        return Outcome({"numbers": numbers, "played": played}, self.rewards(numbers), played, {"numbers": numbers})

    def observe(self, state: State) -> Tensor:
        return torch.full_like(state["numbers"][..., None], self.obs_value)

    def metrics(self, totals: Mapping[str, Tensor]) -> dict[str, Tensor]:
        means = totals["numbers"] / totals["steps"][:, None]
        return {f"mean_action/{agent}": mean for agent, mean in zip(self.agents, means.unbind(1), strict=True)}
