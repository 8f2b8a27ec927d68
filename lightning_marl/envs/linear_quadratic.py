"""The zero-sum linear-quadratic game of Prajapat et al. 2020."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor

from lightning_marl.envs.actions import Box
from lightning_marl.envs.drawing import Plane, agent_colour
from lightning_marl.envs.game import Game, Horizon, Image, Outcome, State, constant
from lightning_marl.functional.streams import normal
from lightning_marl.options import Fraction, NonNegative, Number, Positive, per_agent, validated

RICCATI_STEPS, RICCATI_PRECISION = 100_000, 1e-13


class LinearQuadratic(Game):
    """Both agents see a number s and push it to s′ = a s + b u + c v. Agent 0 wins s′² − u² + v² from agent 1.

    Args:
        drift: a.
        controls: b and c.
        state_weight: the weight of s′² in the reward.
        action_costs: the weights of u² and v².
        horizon: the number of steps, after which the game has ended.
        init_std: the deviation of the first s, whose mean is 0.
        discount: the discount of exact values, and the learners' default.
    """

    @validated
    def __init__(
        self,
        drift: Number = 0.9,
        controls: Sequence[Number] = (0.8, -1.5),
        state_weight: Positive = 1.0,
        action_costs: Sequence[Positive] = (1.0, 1.0),
        horizon: Horizon = 5,
        init_std: NonNegative = 0.0,
        discount: Fraction = 1.0,
    ) -> None:
        line = Box(1, -torch.inf, torch.inf)
        super().__init__(2, (1,), line, horizon, discount, terminal_horizon=True, reset_noise=1)
        self.drift, self.init_std, self.state_weight = drift, init_std, state_weight
        self.controls: list[float] = per_agent("controls", controls, 2)
        costs: list[float] = per_agent("action_costs", action_costs, 2)
        self.signed_costs = [-costs[0], costs[1]]
        self._controls = constant(self.controls)
        self._signed_costs = constant(self.signed_costs)

    def reset(self, noise: Tensor) -> State:
        return {"position": self.init_std * normal(noise)}

    def step(self, state: State, action: Tensor, noise: Tensor) -> Outcome:
        pushes = action[..., 0]
        position = self.drift * state["position"] + (self._controls * pushes).sum(-1, keepdim=True)
        gain = self.state_weight * position.square() + (self._signed_costs * pushes.square()).sum(-1, keepdim=True)
        running = torch.zeros_like(gain[..., 0], dtype=torch.bool)
        return Outcome({"position": position}, torch.cat([gain, -gain], -1), running, {"pushes": pushes})

    def observe(self, state: State) -> Tensor:
        return torch.stack([state["position"]] * 2, -2)

    def render(self, state: State) -> Image:
        plane, position = Plane(5), state["position"].nan_to_num().item()
        plane.disc((max(-5, min(5, position)), 0), 0.25, agent_colour(0))
        plane.caption(f"s = {state['position'].item():.3g}")
        return plane.pixels()

    def metrics(self, totals: Mapping[str, Tensor]) -> dict[str, Tensor]:
        means = totals["pushes"] / totals["steps"][:, None]
        return {f"mean_action/{agent}": means[:, seat] for seat, agent in enumerate(self.agents)}

    def value(self, gain: Tensor, std: Tensor) -> Tensor:
        """Agent 0's expected discounted return if each agent plays N(`gain` s, `std`²); both are `[..., agent]`."""
        controls, costs = gain.new_tensor(self.controls), gain.new_tensor(self.signed_costs)
        growth, spread = (self.drift + gain @ controls).square(), std.square() @ controls.square()
        square, total = torch.full_like(growth, self.init_std**2), torch.zeros_like(growth)
        for step in range(self.episode_steps):
            effort = (gain.square() * square[..., None] + std.square()) @ costs
            square = growth * square + spread
            total = total + self.discount**step * (self.state_weight * square + effort)
        return total

    @cached_property
    def nash_gains(self) -> tuple[float, float] | None:
        """The gains of the stationary equilibrium, from the Riccati recursion; None if there is none."""
        (b, c), (first, second), cost_to_go = self.controls, self.signed_costs, 0.0
        for _ in range(RICCATI_STEPS):
            weight = self.state_weight + self.discount * cost_to_go
            if weight * b * b >= -first:  # agent 0 gains without bound by pushing harder
                return None
            slope = weight * self.drift / (1 + weight * (b * b / first + c * c / second))
            if abs(self.drift * slope - cost_to_go) <= RICCATI_PRECISION * cost_to_go:
                return -b * slope / first, -c * slope / second
            cost_to_go = self.drift * slope
        return None
