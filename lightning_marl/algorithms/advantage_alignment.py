"""Opponent shaping without second derivatives (Duque et al. 2025)."""

from collections.abc import Sequence
from typing import Any, Literal

from torch import Tensor

from lightning_marl import checks
from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.parts.correction import MaxCorrection, bound_correction, correction_limit
from lightning_marl.algorithms.parts.rollout import Rollout
from lightning_marl.algorithms.ppo import PPO
from lightning_marl.envs.game import Game
from lightning_marl.functional.surrogates import discounted_past, mean_past


class AdvantageAlignment(PPO):
    """An agent whose episode has gone well favours what helps the others, and otherwise what hurts them.

    Args:
        alignment_coef: β, the weight of (own past advantage) × (the others' present advantage).
        align_sum: the past is γ Σ γ^(t − k) A_k over the earlier steps k, or their `mean`.
        max_correction: the alignment term's greatest length, as a multiple of the agent's own gradient's. Null is
            the published method, and `auto` is 0.5 for a network and null for a table or a linear policy.
    """

    schedulable = (*PPO.schedulable, "alignment_coef")

    def __init__(
        self,
        game: Game,
        *,
        alignment_coef: float = 0.3,
        align_sum: Literal["discounted", "mean"] = "discounted",
        max_correction: MaxCorrection = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        self.alignment_coef = checks.number("alignment_coef", alignment_coef, 0)
        self.align_sum = checks.choice("align_sum", align_sum, ("discounted", "mean"))
        has_term = len(self.seats) > 1 and game.horizon > 1
        self.max_correction = correction_limit(max_correction, self.has_network, has_term)
        if not has_term:
            reason = "in a game of one step" if game.horizon == 1 else "without another learner"
            self.refuse_changed(reason, alignment_coef=alignment_coef, align_sum=align_sum)
            self.unschedulable("alignment_coef")

    def surrogate_advantages(self, rollout: Rollout, advantage: Tensor) -> list[Tensor]:
        own = self.objective_advantage(rollout, advantage)
        return [own, self.aligned(rollout, own)]

    def combine(self, gradients: Sequence[Tensor]) -> tuple[Tensor, Metrics]:
        own, aligned = gradients
        return bound_correction(own, aligned, self.max_correction)

    def aligned(self, rollout: Rollout, advantage: Tensor) -> Tensor:
        """Aⁱ + β Cⁱ Σⱼ Aʲ, where Cⁱ is agent i's past advantage."""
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
