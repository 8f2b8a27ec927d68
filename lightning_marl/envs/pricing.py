"""Price competition under logit demand (Calvano, Calzolari, Denicolò and Pastorello 2020)."""

import math
from collections.abc import Mapping
from typing import Annotated

import torch
from pydantic import Field
from scipy.optimize import brentq
from scipy.special import expit
from torch import Tensor

from lightning_marl.envs.game import Horizon, Strategy, constant
from lightning_marl.envs.payoffs import MAX_PAYOFFS
from lightning_marl.envs.repeated import Observation, RepeatedGame, Rounds
from lightning_marl.errors import OptionError
from lightning_marl.options import Fraction, NonNegative, Number, Positive, validated


class Pricing(RepeatedGame):
    """Firm i sets a price pᵢ, sells qᵢ = exp((a − pᵢ)/μ) / (Σⱼ exp((a − pⱼ)/μ) + exp(a₀/μ)) and earns (pᵢ − c)qᵢ.

    Play starts after rounds of random prices.

    Args:
        num_agents: the number of firms.
        prices: how many a firm chooses among.
        xi: the even grid passes the Bertrand and the monopoly price by this share of their distance.
        a: the quality of each firm's good.
        a0: the quality of the outside good.
        mu: how much the goods differ; near 0, the cheapest firm takes the whole market.
        c: the marginal cost.
        memory: how many past rounds' prices are seen.
        observation: one one-hot of all remembered prices (`joint`), or one for each of those `moves`. By default
            `joint` wherever that is short.
        horizon: a time limit; by default play never restarts.
        discount: the discount of exact values, and the learners' default.

    Attributes:
        grid: the price of each action.
        bertrand_price, bertrand_profit: each firm's in the equilibrium of one round, without a grid.
        monopoly_price, monopoly_profit: each firm's when the sum of profits is greatest.
    """

    @validated
    def __init__(
        self,
        num_agents: Annotated[int, Field(ge=2, le=16)] = 2,
        prices: Annotated[int, Field(ge=2, le=1000)] = 15,
        xi: NonNegative = 0.1,
        a: Number = 2.0,
        a0: Number = 0.0,
        mu: Positive = 0.25,
        c: Number = 1.0,
        memory: Rounds = 1,
        observation: Observation | None = None,
        horizon: Horizon | None = None,
        discount: Fraction = 0.95,
    ) -> None:
        if (entries := num_agents * prices**num_agents) > MAX_PAYOFFS:
            problem = f"and prices give {entries:,} payoffs, and the limit is {MAX_PAYOFFS:,}. Lower one of the two."
            raise OptionError("num_agents", problem)
        advantage = (a - c - a0) / mu
        (low, bertrand), (high, monopoly) = (_optimum(num_agents, owned, advantage) for owned in (1, num_agents))
        if not monopoly > bertrand * (1 + 1e-4):
            raise OptionError("a", "leaves so little demand that colluding gains nothing. Raise it, or lower c or a0.")
        margin = xi * (high - low)
        markups = torch.linspace(low - margin, high + margin, prices, dtype=torch.float64)
        joint = torch.stack(torch.meshgrid([markups] * num_agents, indexing="ij"))
        sold = torch.cat([advantage - joint, torch.zeros_like(joint[:1])]).softmax(0)[:-1]
        profits = mu * joint * sold
        super().__init__(profits, horizon, discount=discount, memory=memory, observation=observation, start="random")
        self.grid = constant(c + mu * markups, self.dtype)
        self.bertrand_price, self.bertrand_profit = c + mu * low, mu * bertrand
        self.monopoly_price, self.monopoly_profit = c + mu * high, mu * monopoly
        self.moves = [tuple(f"{price:.3g}" for price in self.grid.tolist())] * num_agents
        self.headline = ("profit_gain", *(f"price/{agent}" for agent in self.agents))
        uniform = float(self.profit_gain(profits.mean()))
        self.levels = {"profit_gain": {"Bertrand": 0.0, "uniform play": uniform, "monopoly": 1.0}}

    def profit_gain(self, profit: Tensor) -> Tensor:
        """Δ, which is 0 at a firm's Bertrand profit and 1 at its monopoly profit."""
        return (profit - self.bertrand_profit) / (self.monopoly_profit - self.bertrand_profit)

    def events(self, action: Tensor) -> dict[str, Tensor]:
        return {"price": self.grid.take(action)}

    def metrics(self, totals: Mapping[str, Tensor]) -> dict[str, Tensor]:
        profit = totals["reward"].mean(1) / totals["steps"] / (self.num_agents if self.global_reward else 1)
        prices = {f"price/{agent}": totals["price"][:, k] / totals["steps"] for k, agent in enumerate(self.agents)}
        return {"profit_gain": self.profit_gain(profit), **prices}

    def strategies(self) -> dict[str, Strategy]:
        def nearest(price: float) -> Strategy:
            return lambda seen, seat: (self._moves == (self.grid - price).abs().argmin()).expand(*seen.shape[:-1], -1)

        return {"bertrand": nearest(self.bertrand_price), "monopoly": nearest(self.monopoly_price)}


def _optimum(firms: int, owned: int, advantage: float) -> tuple[float, float]:
    """A firm's markup m and its profit, both in units of μ, where every owner of so many firms does its best.

    The first-order condition is m (1 − owned × q) = 1.
    """

    def sold(markup: float) -> float:
        return float(expit(advantage - markup + math.log(firms))) / firms

    markup = brentq(lambda m: m * (1 - owned * sold(m)) - 1, 1, 3 + max(0, advantage) + math.log(firms), xtol=1e-14)
    return markup, markup * sold(markup)
