"""Policy gradients that anticipate or shape the other agents' learning."""

from collections.abc import Mapping
from typing import Annotated, Any

import torch
from numpy.typing import NDArray
from pydantic import Field
from tensordict import TensorDictBase
from torch import Tensor, nn

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.parts.correction import MaxCorrection, bound_correction, correction_limit
from lightning_marl.algorithms.policy_gradient import PolicyGradient
from lightning_marl.envs.game import Game
from lightning_marl.errors import OptionError
from lightning_marl.functional.differentiable import ExactDerivatives
from lightning_marl.functional.estimators import SampledDerivatives
from lightning_marl.functional.rules import SOLVING, Derivatives, Direction, Rule, Rules, rms_scale
from lightning_marl.functional.solvers import Tolerance
from lightning_marl.options import Decay, Fraction, NonNegative, per_agent, validated

UNSOLVED = (
    "CGD's solve missed solver_rtol and used its best iterate; see optim/solver_residual. "
    "Lower lookahead_lr or raise solver_max_iterations."
)


class MAVPG(PolicyGradient):
    """Multi-agent vanilla policy gradient with a second-order update rule.

    Args:
        rule: the update rule, or a list with one per agent. `cgd` steps to the equilibrium of the local game,
            and `rcgd` is `cgd` with `rms`. `lookahead` anticipates the others' step, `lola` shapes it,
            `lola_full` does both, and `sos` does both stably. `gda` is a naive learner.
        lookahead_lr: the learning rate that agents expect of each other; by default each one's `lr`.
        max_correction: the second-order term's greatest length, as a multiple of the agent's own gradient's. Null is
            the published method, and `auto` is 0.5 for a network and null for a table or a linear policy.
        rms: scale every weight's learning rates by its gradient's running root mean square; by default for a
            network. Rule `rcgd` always does.
        rms_decay: the smoothing constant of that mean.
        sos_a: the fraction of the look-ahead step that SOS lets shaping cancel.
        sos_b: the gradient norm below which SOS fades shaping out.
        solver_rtol: the relative residual at which CGD's linear solve stops.
        solver_max_iterations: after this many, the solve uses its best iterate.
        solver_reuse: start each solve from the last one's solution, where that is better than zero.
    """

    schedulable = (*PolicyGradient.schedulable, "lookahead_lr")
    mean_square: Tensor | None
    last_solution: Tensor | None

    @validated
    def __init__(
        self,
        game: Game,
        *,
        rule: Rule | list[Rule] = "rcgd",
        lookahead_lr: NonNegative | None = None,
        max_correction: MaxCorrection = "auto",
        rms: bool | None = None,
        rms_decay: Decay = 0.99,
        sos_a: Fraction = 0.5,
        sos_b: Fraction = 0.1,
        solver_rtol: Decay = 0.01,
        solver_max_iterations: Annotated[int, Field(ge=1, le=1000)] = 10,
        solver_reuse: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        names: list[Rule] = per_agent("rule", rule, len(self.seats))
        if rms is False and set(names) == {"rcgd"}:
            raise OptionError("rms", "cannot be false under rule 'rcgd'. Use rule 'cgd'.")
        if self.share_weights:
            raise OptionError("share_weights", "would leave no other agent's weights to react to. Use gda instead.")
        # Agents that come and go average over different steps, so their objectives no longer cancel.
        zero_sum = self.objective == "zero_sum" and not game.agents_leave
        self.rules = Rules(names, zero_sum, Tolerance(solver_rtol, solver_max_iterations), sos_a, sos_b)
        self.rms_decay = rms_decay
        has_term = len(self.seats) > 1 and set(names) != {"gda"}
        self.lookahead_lr = lookahead_lr if has_term else None
        self.max_correction = correction_limit(max_correction, self.has_network) if has_term else None

        if rms is None:
            rms = self.has_network
        scaled = [rms or name == "rcgd" for name in names]
        reuses = solver_reuse and has_term and SOLVING.intersection(names)
        zeros = torch.zeros_like(self.actor.weights)
        self.register_buffer("mean_square", zeros.clone() if any(scaled) else None)
        self.register_buffer("last_solution", zeros.flatten(1) if reuses else None)
        self._scaled: Tensor = nn.Buffer(torch.tensor(scaled).view(1, -1, 1), persistent=False)

    def unused_options(self) -> dict[str, str]:
        unused, rules = super().unused_options(), set(self.rules.names)
        of_term, of_sos = ("lookahead_lr", "max_correction"), ("sos_a", "sos_b")
        of_solver = "solver_rtol", "solver_max_iterations", "solver_reuse"
        if self.mean_square is None:
            unused["rms_decay"] = "rms is off, and no rule is 'rcgd'"
        if rules == {"gda"}:
            unused |= dict.fromkeys(of_term, "rule 'gda' has no second-order term")
        if "sos" not in rules:
            unused |= dict.fromkeys(of_sos, "no rule is 'sos'")
        if not rules & SOLVING:
            unused |= dict.fromkeys(of_solver, "no rule is 'cgd' or 'rcgd'")
        if len(self.seats) == 1:
            unused |= dict.fromkeys((*of_term, *of_sos, *of_solver), "no other agent learns")
        return unused

    def update(self, batch: TensorDictBase) -> Metrics:
        game, metrics = self._derivatives(batch)
        scale = self._scale(game.gradient)
        lr = scale * self.learning_rates()
        eta = lr if self.lookahead_lr is None else scale * self.lookahead_lr
        direction = self.rules.direction(game, eta, self.last_solution)
        if self.last_solution is not None and direction.solution is not None:
            self.last_solution.copy_(direction.solution.x)
        value, correction = bound_correction(game.gradient, direction.value, self.max_correction, lr)
        return metrics | correction | self.take_step(game.gradient, lr * value) | self._describe(direction, lr)

    def _derivatives(self, batch: TensorDictBase) -> tuple[Derivatives, Metrics]:
        if self.exact is not None:
            return ExactDerivatives(self.exact_objectives, self.actor.weights), {}
        rollout = self.observe(batch)
        advantage, _, critic_metrics = self.fit_critic(rollout)
        log_prob, coefficients, bonus, metrics = self.objective_terms(rollout, advantage)
        game = SampledDerivatives(log_prob, coefficients, self.actor.weights, rollout.episodes, bonus, self.processes)
        return game, critic_metrics | metrics

    def _scale(self, gradient: Tensor) -> Tensor:
        """The factor on each weight's learning rates."""
        if self.mean_square is None:
            return gradient.new_ones(1, 1, 1)
        mean_square, scale = rms_scale(self.mean_square, gradient, self.iteration + 1, self.rms_decay, eps=1e-8)
        self.mean_square.copy_(mean_square)
        return torch.where(self._scaled, scale, 1)

    def _describe(self, direction: Direction, lr: Tensor) -> Metrics:
        metrics = {f"optim/{name}": value for name, value in direction.metrics.items()}
        if self.mean_square is not None:
            metrics["optim/max_rate"] = lr.amax(-1)
        if (solution := direction.solution) is not None:
            metrics["optim/solver_iterations"] = solution.iterations
            metrics["optim/solver_residual"] = solution.residual
            metrics["optim/solver_rhs_norm"] = solution.rhs_norm
        return metrics

    def remarks(self, metrics: Mapping[str, NDArray[Any]]) -> list[str]:
        if self.max_correction is not None or "optim/solver_residual" not in metrics:
            return []
        missed = metrics["optim/solver_residual"] > self.rules.tolerance.rtol
        if (missed & ~self.diverged.cpu().numpy()).any():
            return [UNSOLVED]
        return []
