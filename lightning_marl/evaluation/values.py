"""Each agent's value, best response and gain in every state of a finite game."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from lightning_marl.data.tabulation import probability_table, why_not_tabulated
from lightning_marl.envs.game import Game
from lightning_marl.envs.table import state_table
from lightning_marl.errors import ConfigError
from lightning_marl.evaluation.trajectories import MAX_ROWS
from lightning_marl.functional.exact import state_values
from lightning_marl.policies.policy import Policy, Seating


@torch.no_grad()
def values_by_state(game: Game, policies: Sequence[Policy], seeds: Sequence[int]) -> pd.DataFrame:
    """A row per seed, state and agent."""
    seating = Seating(policies, game.num_agents)
    if reason := why_not_tabulated(game, seating):
        raise ConfigError(f"there are no values by state: {reason}. Use trajectories, or best_response.")
    table = state_table(game)
    if (rows := len(seeds) * len(table.numbers) * game.num_agents) > MAX_ROWS:
        raise ConfigError(f"the values would take {rows:,} rows, and the limit is {MAX_ROWS:,}. Name one seed.")
    described = {name: column.numpy() for name, column in game.describe_states(table.states).items()}
    parts = []
    for seed, probabilities in zip(seeds, probability_table(table, seating, len(seeds)).double().numpy(), strict=True):
        policy = probabilities / probabilities.sum(-1, keepdims=True)
        if not np.isfinite(policy).all():
            raise ConfigError(f"the probabilities of seed {seed} are not finite. Name another seed.")
        agents = []
        for seat, agent in enumerate(game.agents):
            values, own = state_values(table.solvable, policy, seat), policy[:, seat]
            columns = {"seed": seed, "state": np.arange(len(own)), "agent": agent}
            columns |= {"action": own.argmax(1), "probability": own.max(1), "value": values.value}
            columns |= {"best_response": values.best_action, "best_value": values.best}
            for name, best in (("gain", values.best), ("one_step_gain", values.one_step)):
                columns[name] = (best - values.value).clip(0)
            agents.append(pd.DataFrame(columns | {"start": table.solvable.start} | described))
        parts.append(pd.concat(agents).sort_values("state", kind="stable"))
    return pd.concat(parts, ignore_index=True)
