"""Opponent shaping without second derivatives (Duque et al. 2025)."""

from collections.abc import Sequence
from typing import Any, Literal

from torch import Tensor

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.parts.correction import MaxCorrection, bound_correction, correction_limit
from lightning_marl.algorithms.parts.rollout import Rollout
from lightning_marl.algorithms.ppo import PPO
from lightning_marl.envs.game import Game
from lightning_marl.functional.surrogates import discounted_past, mean_past
from lightning_marl.options import NonNegative, validated


class AdvantageAlignment(PPO):
    """An agent whose episode has gone well favours what helps the others, and otherwise what hurts them.

    Args:
        alignment_coef: β, the weight of (own past advantage) × (the others' present advantage).
        align_sum: the past is γ Σ γ^(t − k) A_k over the earlier steps k, or their `mean`.
        max_correction: the alignment term's greatest length, as a multiple of the agent's own gradient's. Null is
            the published method, and `auto` is 0.5 for a network and null for a table or a linear policy.
    """

    schedulable = (*PPO.schedulable, "alignment_coef")

    @validated
    def __init__(
        self,
        game: Game,
        *,
        alignment_coef: NonNegative = 0.3,
        align_sum: Literal["discounted", "mean"] = "discounted",
        max_correction: MaxCorrection = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        self.alignment_coef, self.align_sum = alignment_coef, align_sum
        self.max_correction = correction_limit(max_correction, self.has_network)

    def unused_options(self) -> dict[str, str]:
        unused, of_term = super().unused_options(), ("alignment_coef", "align_sum", "max_correction")
        if self.game.horizon == 1:
            unused |= dict.fromkeys(of_term, "the game has only one step")
        elif len(self.seats) == 1:
            unused |= dict.fromkeys(of_term, "no other agent learns")
        return unused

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
        # An agent's past advantage towards another counts only the steps at which that other agent acted.
        terms = (
            self._past(rollout, advantage, rollout.present.roll(offset, 1)) * advantage.roll(offset, 1)
            for offset in range(1, len(self.seats))
        )
        return advantage + self.alignment_coef * sum(terms)

    def _past(self, rollout: Rollout, advantage: Tensor, counted: Tensor | None = None) -> Tensor:
        if self.align_sum == "mean":
            return mean_past(advantage, rollout.episodes, counted)
        if counted is not None:
            advantage = advantage * counted
        return self.gamma * discounted_past(advantage, rollout.done, self.gamma)
