"""What each agent maximises, as a mix of all the agents' advantages, rewards or values."""

from typing import Literal

from lightning_marl.errors import OptionError
from lightning_marl.options import per_agent

Objective = Literal["general", "zero_sum", "team", "mixed"]


def mixing_matrix(
    objective: Objective, agents: int, weights: list[float] | None, prosociality: float | list[float]
) -> list[list[float]] | None:
    """Row i holds the weights of all advantages in agent i's objective. None stands for the identity."""
    if objective == "general":
        return None
    if objective == "zero_sum" and agents != 2:
        raise OptionError("objective", f"'zero_sum' needs 2 agents, not {agents}. Use 'general' or 'team'.")
    w = per_agent("objective_weights", 1 / agents if weights is None else weights, agents)
    if not any(w):
        raise OptionError("objective_weights", "cannot all be 0.")
    if objective == "zero_sum":
        return [[w[0], -w[1]], [-w[0], w[1]]]
    if objective == "team":
        return [w] * agents
    shares = per_agent("prosociality", prosociality, agents)
    return [[(1 - p) * (i == j) + p * w[j] for j in range(agents)] for i, p in enumerate(shares)]
