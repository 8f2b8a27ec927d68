"""LOLA that differentiates through the others' learning on fresh batches (Foerster et al. 2018)."""

from typing import Annotated, Any

import torch
from pydantic import Field
from tensordict import TensorDictBase, pad
from torch import Tensor

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.gda import GDA
from lightning_marl.algorithms.parts.correction import MaxCorrection, bound_correction, correction_limit
from lightning_marl.algorithms.parts.rollout import Rollout
from lightning_marl.envs.game import Game
from lightning_marl.functional.surrogates import dice_coefficients
from lightning_marl.options import NonNegative, validated


class LOLADiCE(GDA):
    """Each agent imagines the others learning against it, and ascends its return against what they would become.

    What agent i imagines is its world. Worlds stand side by side along the seed axis: `[world × seed, agent, ...]`.

    Args:
        lookahead_steps: the gradient steps that an agent imagines the others taking; 0 is a naive learner.
        lookahead_lr: the learning rate of those steps.
        max_correction: the shaping term's greatest length, as a multiple of the agent's own gradient's. Null is
            the published method, and `auto` is 0.5 for a network and null for a table or a linear policy.
    """

    schedulable = (*GDA.schedulable, "lookahead_lr")

    @validated
    def __init__(
        self,
        game: Game,
        *,
        lookahead_steps: Annotated[int, Field(ge=0, le=100)] = 1,
        lookahead_lr: NonNegative = 0.3,
        max_correction: MaxCorrection = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(game, exact=False, share_weights=False, rollout_steps=None, **kwargs)
        self.lookahead_steps = lookahead_steps if len(self.seats) > 1 else 0
        self.lookahead_lr = lookahead_lr
        self.max_correction = correction_limit(max_correction, self.has_network)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if len(self.seats) == 1:
            unused |= dict.fromkeys(("lookahead_steps", "lookahead_lr", "max_correction"), "no other agent learns")
        elif not self.lookahead_steps:
            unused |= dict.fromkeys(("lookahead_lr", "max_correction"), "lookahead_steps is 0")
        return unused

    def own_gradient(self, rollout: Rollout, advantage: Tensor) -> tuple[Tensor, Metrics]:
        naive, metrics = super().own_gradient(rollout, advantage)
        if not self.lookahead_steps:
            return naive, metrics
        gradient, terms = bound_correction(naive, self._through_lookahead(rollout, advantage), self.max_correction)
        return gradient, metrics | terms

    def _through_lookahead(self, rollout: Rollout, advantage: Tensor) -> Tensor:
        """Each agent's gradient through the steps that it imagines the others taking."""
        worlds = len(self.seats)
        real = self.actor.weights.detach().repeat(worlds, 1, 1).requires_grad_()
        own = torch.eye(worlds, device=real.device, dtype=real.dtype).repeat_interleave(len(self.seeds), 0)[..., None]
        # Until the first imagined step all worlds are the real one, so they share its batch.
        played = self.rollout(TensorDictBase.cat([rollout.batch] * worlds))
        weights, advantage = real, advantage.repeat(worlds, 1, 1, 1)
        for _ in range(self.lookahead_steps):
            log_prob, coefficients, bonus, _ = self.objective_terms(played, advantage, weights)
            grad_outputs = dice_coefficients(log_prob, coefficients), torch.ones_like(bonus)
            (local,) = torch.autograd.grad((log_prob, bonus), weights, grad_outputs, create_graph=True)
            weights = weights + self.lookahead_lr * (1 - own) * self.processes.linked_sum(local)
            played = self.rollout(self._play(weights.detach()))
            advantage = torch.cat([self.estimate(self.rollout(each))[1] for each in played.batch.chunk(worlds)])
        log_prob, coefficients, bonus, _ = self.objective_terms(played, advantage, weights, entropy_of=own[..., None])
        objective = (log_prob.sum(1, keepdim=True) * coefficients * own[..., None]).sum() + bonus
        (local,) = torch.autograd.grad(objective, real)
        return self.processes.sum((local * own).unflatten(0, (worlds, -1)).sum(0))

    def _play(self, weights: Tensor) -> TensorDictBase:
        """A fresh batch in every world."""
        batches = [self.collect(self.policy_with(world)) for world in weights.split(len(self.seeds))]
        steps = max(batch.shape[2] for batch in batches)
        return TensorDictBase.cat([pad(batch, [0, 0, 0, 0, 0, steps - batch.shape[2]]) for batch in batches])
