"""Proximal policy optimisation for every agent: IPPO, or MAPPO if the critics see all observations."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl import checks
from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.gda import GDA
from lightning_marl.algorithms.parts.rollout import Rollout
from lightning_marl.envs.game import Game
from lightning_marl.errors import IdleOptionError, OptionError
from lightning_marl.functional.surrogates import clipped_surrogate

MAX_UPDATES = 10_000


class PPO(GDA):
    """Several steps on each batch, under PPO's clipped objective.

    Args:
        updates_per_step: steps of the policies and critics on each batch; 1 is the plain policy gradient.
        minibatches: the copies of the game are dealt into so many shares, and the steps take these in turn.
        clip_range: an action's probability gains nothing from moving by more than this share of itself.
    """

    def __init__(
        self, game: Game, *, updates_per_step: int = 4, minibatches: int = 1, clip_range: float = 0.2, **kwargs: Any
    ) -> None:
        super().__init__(game, exact=False, **kwargs)
        self.updates_per_step = checks.count("updates_per_step", updates_per_step, high=MAX_UPDATES)
        self.minibatches = checks.count("minibatches", minibatches)
        self.clip_range = checks.positive("clip_range", clip_range)
        if minibatches > min(updates_per_step, self.num_envs):
            raise IdleOptionError("minibatches", "must be at most updates_per_step and num_envs, or some go unused.")
        if updates_per_step == 1:
            self.refuse_changed("with one update per step", clip_range=clip_range)

    def check_resources(self, processes: int, device: torch.device) -> None:
        super().check_resources(processes, device)
        if self.minibatches > self.num_envs // processes:
            raise OptionError("minibatches", f"must be at most the {self.num_envs // processes} copies of a process.")

    def surrogate_advantages(self, rollout: Rollout, advantage: Tensor) -> list[Tensor]:
        """The advantages of each surrogate whose gradient `combine` gets."""
        return [self.objective_advantage(rollout, advantage)]

    def combine(self, gradients: Sequence[Tensor]) -> tuple[Tensor, Metrics]:
        return gradients[0], {}

    def update(self, batch: TensorDictBase) -> Metrics:
        rollout, count = self.observe(batch), self.minibatches
        with self.window.timing("critic"):
            advantage, target, metrics = self.fit_critic(rollout)
        with torch.no_grad():
            played, entropy = rollout.scores(self.actor)
        weight = count * self.step_weights(rollout)
        coefficients = [weight * each for each in self.surrogate_advantages(rollout, advantage)]
        # Copies are independent, so dealing them out needs no shuffle. The deal runs on through the processes.
        first = self.processes.rank * batch.shape[1]
        shares = [slice((k - first) % count, None, count) for k in range(count)]
        parts = [rollout] if count == 1 else [self.rollout(batch[:, share]) for share in shares]

        before = self.actor.weights.detach().clone()
        for update in range(self.updates_per_step):
            part, copies = parts[update % count], (slice(None), slice(None), shares[update % count])
            if update and self.critic_optimizer is not None:
                with self.window.timing("critic"):
                    self.step_critic(part, target[copies])
            with self.window.timing("policy"):
                log_prob, spread = part.scores(self.actor, first_order=True)
                change = (log_prob - played[copies]).masked_fill(~part.valid, 0)
                bonus, gradients = self.entropy_coef * (weight[copies] * spread).sum(), []
                for each in coefficients:
                    objective = clipped_surrogate(change.exp(), each[copies], self.clip_range).sum() + bonus
                    (local,) = torch.autograd.grad(objective, self.actor.weights, retain_graph=True)
                    gradients.append(self.processes.sum(local))
                gradient, terms = self.combine(gradients)
                metrics |= terms | self.ascend(gradient)
        excess = change.detach().expm1()
        return metrics | {
            "train/entropy": rollout.mean(entropy),
            "optim/step_norm": (self.actor.weights.detach() - before).norm(dim=-1),
            "optim/kl": part.mean(excess - change),
            "optim/clipped_share": part.mean(excess.abs() > self.clip_range),
        }
