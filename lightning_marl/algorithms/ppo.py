"""Proximal policy optimisation for every agent: IPPO, or MAPPO if the critics see all observations."""

from collections.abc import Sequence
from typing import Annotated, Any

import torch
from pydantic import Field
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.gda import GDA
from lightning_marl.algorithms.parts.rollout import Rollout
from lightning_marl.envs.game import Game
from lightning_marl.errors import OptionError
from lightning_marl.functional.surrogates import clipped_surrogate
from lightning_marl.options import Count, Positive, validated


class PPO(GDA):
    """Several steps on each batch, under PPO's clipped objective.

    Args:
        updates_per_step: steps of the policies and critics on each batch; 1 is the plain policy gradient.
        minibatches: split the parallel environments into this many groups, which the steps take in turn.
        clip_range: an action's probability gains nothing from moving by more than this fraction of itself.
    """

    @validated
    def __init__(
        self,
        game: Game,
        *,
        updates_per_step: Annotated[int, Field(ge=1, le=10_000)] = 4,
        minibatches: Count = 1,
        clip_range: Positive = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, exact=False, **kwargs)
        self.updates_per_step, self.clip_range = updates_per_step, clip_range
        self._too_many_minibatches = minibatches > min(updates_per_step, self.num_envs)
        self.minibatches = 1 if self._too_many_minibatches else minibatches

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self._too_many_minibatches:
            unused["minibatches"] = "it must be at most updates_per_step and num_envs"
        if self.updates_per_step == 1:
            unused["clip_range"] = "there is only one update per step"
        return unused

    def check_resources(self, processes: int, device: torch.device) -> None:
        super().check_resources(processes, device)
        if self.minibatches > (envs := self.num_envs // processes):
            raise OptionError("minibatches", f"must be at most the {envs} parallel environments of a process.")

    def surrogate_advantages(self, rollout: Rollout, advantage: Tensor) -> list[Tensor]:
        """The advantages of each surrogate whose gradient `combine` gets."""
        return [self.objective_advantage(rollout, advantage)]

    def combine(self, gradients: Sequence[Tensor]) -> tuple[Tensor, Metrics]:
        return gradients[0], {}

    def update(self, batch: TensorDictBase) -> Metrics:
        rollout, count = self.observe(batch), self.minibatches
        advantage, target, metrics = self.fit_critic(rollout)
        with torch.no_grad():
            old_log_prob, entropy = rollout.scores(self.actor)
        weight = count * self.step_weights(rollout)
        coefficients = [weight * each for each in self.surrogate_advantages(rollout, advantage)]
        # The environments are independent, so no shuffle is needed. Counted over all processes, environment i
        # belongs to minibatch i mod `count`.
        first = self.processes.rank * batch.shape[1]
        groups = [slice((k - first) % count, None, count) for k in range(count)]
        parts = [rollout] if count == 1 else [self.rollout(batch[:, group]) for group in groups]

        before = self.actor.weights.detach().clone()
        for update in range(self.updates_per_step):
            part, envs = parts[update % count], (slice(None), slice(None), groups[update % count])
            if update and self.critic_optimizer is not None:
                self.step_critic(part, target[envs])
            log_prob, new_entropy = part.scores(self.actor, first_order=True)
            log_ratio = (log_prob - old_log_prob[envs]).masked_fill(~part.valid, 0)
            bonus = self.entropy_coef * (weight[envs] * new_entropy).sum()
            surrogates = [clipped_surrogate(log_ratio.exp(), each[envs], self.clip_range) for each in coefficients]
            gradients = [self.processes.gradient(each.sum() + bonus, self.actor.weights) for each in surrogates]
            gradient, terms = self.combine(gradients)
            metrics |= terms | self.ascend(gradient)
        excess = log_ratio.detach().expm1()
        return metrics | {
            "train/entropy": rollout.mean(entropy),
            "optim/step_norm": (self.actor.weights.detach() - before).norm(dim=-1),
            "optim/kl": part.mean(excess - log_ratio),
            "optim/clipped_share": part.mean(excess.abs() > self.clip_range),
        }
