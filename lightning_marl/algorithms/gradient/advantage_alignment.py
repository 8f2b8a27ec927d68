"""Opponent shaping without second derivatives (Duque et al. 2025)."""

from typing import Any, Literal

from torch import Tensor

from lightning_marl import checks
from lightning_marl.algorithms.gradient.ppo import PPO
from lightning_marl.algorithms.gradient.rollout import Rollout
from lightning_marl.envs.game import Game
from lightning_marl.functional.surrogates import discounted_past, mean_past


class AdvantageAlignment(PPO):
    """An agent whose episode has gone well favours what helps the others, and otherwise what hurts them.

    Args:
        alignment_coef: β, the weight of (own past advantage) × (the others' present advantage).
        align_sum: the past is γ Σ γ^(t − k) A_k over the earlier steps k, or their `mean`.
    """

    schedulable = (*PPO.schedulable, "alignment_coef")

    def __init__(
        self,
        game: Game,
        *,
        alignment_coef: float = 0.3,
        align_sum: Literal["discounted", "mean"] = "discounted",
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        self.alignment_coef = checks.number("alignment_coef", alignment_coef, 0)
        self.align_sum = checks.choice("align_sum", align_sum, ("discounted", "mean"))
        if len(self.seats) == 1 or game.horizon == 1:
            reason = "in a game of one step" if game.horizon == 1 else "without another learner"
            self.refuse_changed(reason, alignment_coef=alignment_coef, align_sum=align_sum)
            self.unschedulable("alignment_coef")

    def objective_advantage(self, rollout: Rollout, advantage: Tensor) -> Tensor:
        advantage = super().objective_advantage(rollout, advantage)
        if rollout.present is None:
            others = advantage.sum(1, keepdim=True) - advantage
            return advantage + self.alignment_coef * self._past(rollout, advantage) * others
        # Each other agent is answered only for the steps at which it acted.
        answers = (
            self._past(rollout, advantage, rollout.present.roll(offset, 1)) * advantage.roll(offset, 1)
            for offset in range(1, len(self.seats))
        )
        return advantage + self.alignment_coef * sum(answers)

    def _past(self, rollout: Rollout, advantage: Tensor, counted: Tensor | None = None) -> Tensor:
        if self.align_sum == "mean":
            return mean_past(advantage, rollout.episodes, counted)
        advantage = advantage if counted is None else advantage * counted
        return self.gamma * discounted_past(advantage, rollout.done, self.gamma)
