"""Competitive policy gradient (Prajapat et al. 2020)."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from numpy.typing import NDArray
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.adapters.external import ExternalGame
from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.parts import second_order
from lightning_marl.algorithms.parts.objectives import Objective
from lightning_marl.algorithms.parts.peers import Peer
from lightning_marl.algorithms.parts.second_order import MaxCorrection, SolverIterations, bound_correction
from lightning_marl.algorithms.policy_gradient import PolicyGradient
from lightning_marl.data.collector import Collector
from lightning_marl.envs.game import Game
from lightning_marl.errors import ConfigError, OptionError
from lightning_marl.functional.differentiable import ExactDerivatives
from lightning_marl.functional.estimators import SampledDerivatives
from lightning_marl.functional.rules import Derivatives
from lightning_marl.functional.solvers import Tolerance
from lightning_marl.options import Decay, NonNegative, validated

PROBE_ENVS, PROBE_STEPS = 64, 200
TOLERANCE = 1e-4  # as a fraction of the largest return


class CoPG(PolicyGradient):
    """Both agents step to the equilibrium of the local bilinear game, in which one's gain is the other's loss.

    Args:
        objective: by default `zero_sum`, in a game that is so, and `general` beside a fixed seat. Give `zero_sum` to
            impose it on any other game.
        rule: `rcgd` is `cgd` with `rms`.
        lookahead_lr: the learning rate that agents expect of each other; by default each one's `lr`.
        max_correction: the second-order term's greatest length, as a multiple of the agent's own gradient's. Null is
            the published method, and `auto` is 0.5 for a network and null for a table or a linear policy.
        rms: scale every weight's learning rates by its gradient's running root mean square; by default for a network.
        solver_rtol: the relative residual at which the linear solve stops.
        solver_max_iterations: after this many, the solve uses its best iterate.
        solver_reuse: start each solve from the last one's solution, where that is better than zero.
    """

    schedulable = (*PolicyGradient.schedulable, "lookahead_lr")
    shapes_others = True

    @validated
    def __init__(
        self,
        game: Game,
        *,
        objective: Objective | None = None,
        rule: Literal["rcgd", "cgd"] = "rcgd",
        lookahead_lr: NonNegative | None = None,
        max_correction: MaxCorrection = "auto",
        rms: bool | None = None,
        solver_rtol: Decay = 0.01,
        solver_max_iterations: SolverIterations = 10,
        solver_reuse: bool = False,
        **kwargs: Any,
    ) -> None:
        has_fixed_seat = any(not isinstance(each, Peer) for each in kwargs.get("opponents", ()))
        usual: Objective = "general" if has_fixed_seat else "zero_sum"
        super().__init__(game, objective=objective or usual, optimizer="sgd", **kwargs)
        if rms is False and rule == "rcgd":
            raise OptionError("rms", "cannot be false under rule 'rcgd'. Use rule 'cgd'.")
        if self.sharing.is_on:
            raise OptionError(
                "share_weights", "would leave no other agent's weights to react to. Set it to false, or use gda."
            )
        self._assumes_zero_sum, has_term = objective is None and not self.opponents, len(self.seats) > 1
        self.lookahead_lr = self.per_seat(lookahead_lr) if has_term and lookahead_lr is not None else None
        self.max_correction = second_order.correction_limit(max_correction, self.has_network) if has_term else None
        scaled = rule == "rcgd" or (self.has_network if rms is None else rms)
        self.scale = second_order.RMSScale(self.actor.weights, [scaled], self.rms_decay)
        tolerance = Tolerance(solver_rtol, solver_max_iterations)
        reuse = solver_reuse and has_term
        self.solver = second_order.Solver(self.actor.weights, self.objectives_cancel, tolerance, reuse)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options() | {"rms_decay": "rms is off, and the rule is not 'rcgd'"}
        if self.scale.is_on:
            del unused["rms_decay"]
        if len(self.seats) == 1:
            of_term = "lookahead_lr", "max_correction", *second_order.SOLVER_OPTIONS
            unused |= dict.fromkeys(of_term, "no other agent learns")
        return unused

    def remarks(self, metrics: Mapping[str, NDArray[Any]]) -> list[str]:
        return self.solver.remarks(metrics, self.diverged) if self.max_correction is None else []

    def update(self, batch: TensorDictBase) -> Metrics:
        rollout = self.observe(batch)
        derivatives: Derivatives
        metrics: Metrics = {}
        if self.exact is not None:
            derivatives = ExactDerivatives(self.exact_objectives, self.actor.weights)
        else:
            advantage, target, metrics = self.advantages(rollout)
            self.fit_critic(rollout, target)
            weight = self.step_weights(rollout)
            log_prob, entropy, bonus = self.scores(rollout, weight)
            advantage = self.objective_advantage(rollout, advantage)
            derivatives = SampledDerivatives(
                log_prob, weight * advantage, self.actor.weights, rollout.episodes, bonus.sum(), self.processes
            )
            metrics["train/entropy"] = rollout.mean(entropy)

        # y = (I − Hη)⁻¹ g, where H holds the mixed second derivatives.
        g = derivatives.gradient
        scale = self.scale.forward(g, self.iteration + 1)
        lr = scale * self.lr
        y, solve = self.solver.forward(derivatives, lr if self.lookahead_lr is None else scale * self.lookahead_lr)
        y, correction = bound_correction(g, y, self.max_correction, lr)
        step = self.optimizer.ascend(y, lr)

        if self.scale.is_on:
            metrics["optim/max_rate"] = lr.amax(-1)
        return metrics | solve | correction | self.norms(g, step)

    def check_resources(self, processes: int, device: torch.device) -> None:
        super().check_resources(processes, device)
        # An external environment is not started for this. `iterate` checks its batches instead.
        if self._assumes_zero_sum and not isinstance(self.game, ExternalGame):
            steps = min(self.game.episode_steps, PROBE_STEPS)
            _require_zero_sum(self.game, Collector(self.game, self.players, self.seeds, PROBE_ENVS, steps).collect())

    def iterate(self, batch: TensorDictBase) -> Mapping[str, Tensor]:
        if self._assumes_zero_sum:
            _require_zero_sum(self.game, batch)
        return super().iterate(batch)


def _require_zero_sum(game: Game, batch: TensorDictBase) -> None:
    """Any constant sum is accepted, because no policy can change it."""
    ended = batch["next", "done"][..., 0] & batch["collector", "mask"]
    returns = batch["next", "agents", "episode_reward"][ended][..., 0]
    if game.horizon is None:  # Returns are then per step.
        returns = batch["next", "agents", "reward"].flatten(0, 2)[..., 0]
    if len(returns) and (totals := returns.sum(1)).max() - totals.min() > TOLERANCE * returns.abs().max():
        raise ConfigError(
            f"copg is for zero-sum games, but here the returns add up to anything from {totals.min():g} to "
            f"{totals.max():g}. Use cgd, or set model.objective to zero_sum to make the game so."
        )
