"""Episode statistics. Totals add up across batches and processes; metrics are their ratios."""

from collections.abc import Mapping

from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.data.gifts import gift_metrics
from lightning_marl.envs.game import TUNED_PREFIX, Game


def batch_totals(batch: TensorDictBase) -> dict[str, Tensor]:
    """Sums over copies and time, each `[seed, ...]`."""
    following = batch["next"]
    done, agents = following.get("counted", following["done"]), following["agents"]
    returns = agents["episode_reward"][..., 0] * done
    columns = {
        **following.get("events", {}),
        "steps": batch["collector", "mask"],
        "episodes": done[..., 0],
        "truncated": (following["truncated"] & done)[..., 0],
        "length": (following["step_count"] * done)[..., 0],
        "reward": agents["reward"][..., 0],
        "return": returns,
        "return_square": returns.double().square(),
    }
    # One axis at a time: a joint sum over both is several times slower when few numbers follow.
    return {name: column.sum(2).sum(1) for name, column in columns.items()}


def episode_metrics(game: Game, totals: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Metrics `[seed]`; NaN where no episode has ended."""
    returns = totals["return"] / totals["episodes"][:, None]
    rewards = totals["reward"] / totals["steps"][:, None]
    variances = totals["return_square"] / totals["episodes"][:, None] - returns.square()
    return {
        **by_agent("return", game.agents, returns),
        **by_agent("return_std", game.agents, variances.clamp_min(0).sqrt()),
        "team_return": returns.sum(1),
        **by_agent("reward_per_step", game.agents, rewards),
        "episode_length": totals["length"] / totals["episodes"],
        **game.metrics(totals),
        **gift_metrics(game, totals),
        **{name: total / totals["steps"] for name, total in totals.items() if name.startswith(TUNED_PREFIX)},
    }


def by_agent(name: str, agents: tuple[str, ...], values: Tensor) -> dict[str, Tensor]:
    return {f"{name}/{agent}": value for agent, value in zip(agents, values.unbind(1), strict=True)}


def prefixed(prefix: str, metrics: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": value for name, value in metrics.items()}
