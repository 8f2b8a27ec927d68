"""Naive learners: every agent ascends its own policy gradient."""

from typing import Any, Literal

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.parts.optimisation import apply_gradients
from lightning_marl.algorithms.parts.rollout import Rollout
from lightning_marl.algorithms.policy_gradient import PolicyGradient
from lightning_marl.envs.game import Game
from lightning_marl.functional.differentiable import ExactDerivatives
from lightning_marl.options import Decay, validated


class GDA(PolicyGradient):
    """Simultaneous gradient ascent.

    Args:
        optimizer: how each agent turns its gradient into a step.
        rms_decay: RMSprop's smoothing constant. It has no momentum.
    """

    @validated
    def __init__(
        self,
        game: Game,
        *,
        optimizer: Literal["sgd", "rmsprop", "adam"] = "adam",
        rms_decay: Decay = 0.99,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        # Each agent has its own learning rate, which an optimiser cannot give to the rows of one tensor. So the
        # optimiser moves this scratch tensor with a learning rate of 1, and `ascend` scales the result.
        self.direction = nn.Parameter(torch.zeros_like(self.actor.weights), requires_grad=False)
        self.optimizer: torch.optim.Optimizer
        if optimizer == "rmsprop":
            self.optimizer = torch.optim.RMSprop([self.direction], lr=1, alpha=rms_decay)
        elif optimizer == "sgd":
            self.optimizer = torch.optim.SGD([self.direction], lr=1, fused=False)
        else:
            self.optimizer = torch.optim.Adam([self.direction], lr=1, fused=True)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if not isinstance(self.optimizer, torch.optim.RMSprop):
            unused["rms_decay"] = "the optimizer is not 'rmsprop'"
        return unused

    def update(self, batch: TensorDictBase) -> Metrics:
        if self.exact is not None:
            weights = self.actor.weights.expand(-1, len(self.seats), -1)
            gradient = ExactDerivatives(self.exact_objectives, weights).gradient
            return self.ascend(gradient.sum_to_size(self.actor.weights.shape))
        rollout = self.observe(batch)
        advantage, _, critic_metrics = self.fit_critic(rollout)
        gradient, metrics = self.own_gradient(rollout, advantage)
        return critic_metrics | metrics | self.ascend(gradient)

    def own_gradient(self, rollout: Rollout, advantage: Tensor) -> tuple[Tensor, Metrics]:
        """The gradient that each agent ascends, summed over processes."""
        log_prob, coefficients, bonus, metrics = self.objective_terms(rollout, advantage)
        return self.processes.gradient((log_prob * coefficients).sum() + bonus, self.actor.weights), metrics

    def ascend(self, gradient: Tensor) -> Metrics:
        self.direction.zero_()
        apply_gradients(self.optimizer, [-gradient], lr=1.0)
        return self.take_step(gradient, self.learning_rates() * self.direction)
