"""Sampled and exact performance of policies. Neither draws on training's random streams."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from lightning_marl.analysis.probe import probe_metrics
from lightning_marl.data.collector import Collector
from lightning_marl.data.combined import in_seat_order
from lightning_marl.data.footprint import sample_bytes
from lightning_marl.data.gaussian_policy import LinearPolicy
from lightning_marl.data.gifts import add_gift_events
from lightning_marl.data.policy import Policy, Seating
from lightning_marl.data.statistics import batch_totals, by_agent, episode_metrics, prefixed
from lightning_marl.data.tabulation import decide_tabulation, probability_table, why_not_tabulated
from lightning_marl.envs.adapters.outside import OutsideGame
from lightning_marl.envs.episodes import legal_actions
from lightning_marl.envs.game import Game, State
from lightning_marl.envs.linear_quadratic import LinearQuadratic
from lightning_marl.envs.table import state_table
from lightning_marl.functional.capacity import require_memory
from lightning_marl.functional.exact import value_and_best_response

USUAL_EPISODES, MAX_EPISODES = 1024, 10**7
# Per seed; more episodes are played in several batches.
FRAMES_PER_BATCH, NUMBERS_PER_BATCH = 2**17, 2**23


def usual_episodes(game: Game, in_training: int) -> int:
    """How many judge a saved run by default. An outside environment may be slow, so there they are as in training."""
    return in_training if isinstance(game, OutsideGame) else USUAL_EPISODES


def sampled_metrics(
    game: Game, policies: Sequence[Policy], seeds: Sequence[int], episodes: int, step: int = 0
) -> dict[str, Tensor]:
    """The `eval/...` metrics `[seed]` of so many whole episodes, and any `probe/...`; `step` selects the noise."""
    totals: dict[str, Tensor] = {}
    for batch in _batches(game, policies, seeds, episodes, step):
        totals = {name: total.double() + totals.get(name, 0) for name, total in batch_totals(batch).items()}
    return prefixed("eval", episode_metrics(game, totals)) | probe_metrics(game, policies, seeds, step)


def metrics_by_episode(
    game: Game, policies: Sequence[Policy], seeds: Sequence[int], episodes: int, step: int = 0
) -> dict[str, Tensor]:
    """The `eval/...` metrics `[seed, episode]` of the episodes that `sampled_metrics` averages."""
    parts = [
        episode_metrics(game, batch_totals(batch.flatten(0, 1).unsqueeze(1)))
        for batch in _batches(game, policies, seeds, episodes, step)
    ]
    names = [name for name in parts[0] if not name.startswith("return_std/")]
    return {f"eval/{name}": torch.cat([part[name].view(len(seeds), -1) for part in parts], 1) for name in names}


def require_evaluation_fits(
    game: Game, policies: Sequence[Policy], seeds: int, episodes: int, device: torch.device
) -> None:
    """Batches cannot shrink as seeds are added: a seed must draw the same noise in any company."""
    if isinstance(game, OutsideGame):  # its horizon may be no more than a bound
        return
    tabulate = decide_tabulation(None, game, Seating(policies, game.num_agents), episodes * game.horizon)
    frames = seeds * min(episodes, _episodes_per_batch(game)) * game.horizon
    remedy = "Lower seeds, the horizon or the evaluation's episodes."
    require_memory(frames * sample_bytes(game, tabulate), device, "an evaluation", remedy)


def _episodes_per_batch(game: Game) -> int:
    frame = game.num_agents * (math.prod(game.observation_shape) + game.num_agents)
    return max(1, min(FRAMES_PER_BATCH, NUMBERS_PER_BATCH // frame) // game.horizon)


def _batches(
    game: Game, policies: Sequence[Policy], seeds: Sequence[int], episodes: int, step: int
) -> Iterator[TensorDict]:
    tabulate = decide_tabulation(None, game, Seating(policies, game.num_agents), episodes * game.horizon)
    collector = Collector(game, lambda: policies, seeds, episodes, tabulate=tabulate, key=("evaluate", step))
    per_batch = _episodes_per_batch(game)
    require_evaluation_fits(game, policies, len(seeds), episodes, game.device)
    if isinstance(game, OutsideGame):
        yield from _outside_batches(collector, game, episodes)
        return
    for played in range(0, episodes, per_batch):
        collector.num_envs = min(per_batch, episodes - played)
        batch = collector.collect()
        add_gift_events(batch, game, policies, state_table(game) if tabulate else None)
        yield batch


def _outside_batches(collector: Collector, game: OutsideGame, episodes: int) -> Iterator[TensorDict]:
    """All on the same copies, since starting others may be slow."""
    collector.num_envs = game.copies_for(episodes)
    try:
        for played in range(0, episodes, collector.num_envs):
            collector.sampler_period = played
            batch = collector.collect()[:, : episodes - played]
            add_gift_events(batch, game, collector.policies(), None)
            yield batch
    finally:
        collector.shutdown()


def why_not_exact(game: Game, policies: Sequence[Policy]) -> str | None:
    """The reason that `exact_metrics` does not apply, if there is one."""
    if isinstance(game, LinearQuadratic):
        linear = all(isinstance(policy, LinearPolicy) for policy in policies)
        return "all are paid the same" if game.global_reward else None if linear else "a policy is not linear"
    return why_not_tabulated(game, Seating(policies, game.num_agents))


@torch.no_grad()
def exact_metrics(game: Game, policies: Sequence[Policy], seeds: int) -> dict[str, Tensor]:
    """The `exact/...` metrics `[seed]` of memoryless policies in a finite game, or of linear ones in `lq`."""
    if isinstance(game, LinearQuadratic):
        return prefixed("exact", _linear_metrics(game, policies, seeds))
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


def _linear_metrics(game: LinearQuadratic, policies: Sequence[Policy], seeds: int) -> dict[str, Tensor]:
    laws = [policy.law(seeds) for policy in policies if isinstance(policy, LinearPolicy)]
    seats = [policy.seats for policy in policies]
    gain, std = (in_seat_order(parts, seats, axis=1).cpu().double() for parts in zip(*laws, strict=True))
    value = game.value(gain, std)
    metrics = by_agent("value", game.agents, torch.stack([value, -value], 1))
    metrics |= by_agent("gain", game.agents, gain) | by_agent("std", game.agents, std)
    if game.nash_gains is not None:
        metrics["equilibrium_distance"] = (gain - gain.new_tensor(game.nash_gains)).norm(dim=1)
    return metrics
