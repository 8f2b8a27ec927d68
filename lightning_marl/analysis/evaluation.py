"""Sampled and exact performance of policies. Neither draws on training's random streams."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lightning_marl.data.collector import Collector
from lightning_marl.data.policy import Policy, Seating
from lightning_marl.data.statistics import batch_totals, by_agent, episode_metrics, prefixed
from lightning_marl.data.tabulation import decide_tabulation, probability_table
from lightning_marl.envs.episodes import legal_actions
from lightning_marl.envs.game import Game, State
from lightning_marl.envs.table import state_table
from lightning_marl.functional.exact import value_and_best_response

MAX_EPISODES = 10**7
FRAMES_PER_BATCH = 2**17  # per seed; more episodes are played in several batches


def sampled_metrics(
    game: Game, policies: Sequence[Policy], seeds: Sequence[int], episodes: int, step: int = 0
) -> dict[str, Tensor]:
    """The `eval/...` metrics `[seed]` of so many whole episodes; `step` selects the noise."""
    tabulate = decide_tabulation(None, game, Seating(policies, game.num_agents), episodes * game.horizon)
    collector = Collector(game, lambda: policies, seeds, episodes, tabulate=tabulate, key=("evaluate", step))
    per_batch = max(1, FRAMES_PER_BATCH // game.horizon)
    totals: dict[str, Tensor] = {}
    for played in range(0, episodes, per_batch):
        collector.num_envs = min(per_batch, episodes - played)
        totals = {
            name: total.double() + totals.get(name, 0) for name, total in batch_totals(collector.collect()).items()
        }
    return prefixed("eval", episode_metrics(game, totals))


@torch.no_grad()
def exact_metrics(game: Game, policies: Sequence[Policy], seeds: int) -> dict[str, Tensor]:
    """The `exact/...` metrics `[seed]` of memoryless policies in a finite game."""
    table, seating = state_table(game), Seating(policies, game.num_agents)
    results = np.full((seeds, game.num_agents, 2), np.nan)
    for seed, policy in enumerate(probability_table(table, seating, seeds).cpu().double().numpy()):
        if np.isfinite(policy).all():
            # Float32 rounding of a row's total would be magnified by 1 / (1 − discount).
            policy = policy / policy.sum(-1, keepdims=True)
            results[seed] = [value_and_best_response(table.markov_game, policy, i) for i in range(game.num_agents)]
    values, best = torch.from_numpy(results).unbind(-1)

    def probabilities(states: State) -> Tensor:
        observation = game.observe(states)
        legal = legal_actions(game, states, (seeds, len(observation)))
        return seating.probabilities(observation.expand(seeds, *observation.shape), legal)

    metrics = {**by_agent("value", game.agents, values), "nash_conv": (best - values).clamp_min(0).sum(1)}
    return prefixed("exact", metrics | game.policy_metrics(probabilities))
