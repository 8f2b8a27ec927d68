"""Competitive policy gradient (Prajapat et al. 2020)."""

from typing import Any

import torch
from tensordict import TensorDictBase

from lightning_marl.adapters.external import ExternalGame
from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.mavpg import MAVPG
from lightning_marl.algorithms.policy_gradient import Objective
from lightning_marl.data.collector import Collector
from lightning_marl.envs.game import Game
from lightning_marl.errors import ConfigError
from lightning_marl.options import validated

PROBE_ENVS, PROBE_STEPS = 64, 200
TOLERANCE = 1e-4  # as a fraction of the largest return


class CoPG(MAVPG):
    """CGD in a game where one agent's gain is the other's loss.

    Args:
        objective: by default `zero_sum`, in a game that is so. Give `zero_sum` to impose it on any other.
    """

    @validated
    def __init__(self, game: Game, *, objective: Objective | None = None, **kwargs: Any) -> None:
        super().__init__(game, objective=objective or "zero_sum", **kwargs)
        self._assumes_zero_sum = objective is None and not self.opponents

    def check_resources(self, processes: int, device: torch.device) -> None:
        super().check_resources(processes, device)
        # An external environment is not started for this. `update` checks its first batches instead.
        if self._assumes_zero_sum and not isinstance(self.game, ExternalGame):
            steps = min(self.game.horizon, PROBE_STEPS)
            _require_zero_sum(Collector(self.game, self._players, self.seeds, PROBE_ENVS, steps).collect())

    def update(self, batch: TensorDictBase) -> Metrics:
        if self._assumes_zero_sum:
            _require_zero_sum(batch)
        return super().update(batch)


def _require_zero_sum(batch: TensorDictBase) -> None:
    """Any constant sum is accepted, because no policy can change it."""
    ended = batch["next", "done"][..., 0] & batch["collector", "mask"]
    returns = batch["next", "agents", "episode_reward"][ended][..., 0]
    if len(returns) and (totals := returns.sum(1)).max() - totals.min() > TOLERANCE * returns.abs().max():
        raise ConfigError(
            f"copg is for zero-sum games, but here an episode's returns add up to anything from {totals.min():g} to "
            f"{totals.max():g}. Use cgd, or set model.objective to zero_sum to make the game so."
        )
