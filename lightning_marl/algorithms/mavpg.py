"""Policy gradients that anticipate or shape the other agents' learning.

Agent i steps by its learning rate times yᵢ. With Jⁱ its objective, η the learning rate that agents expect of each
other, gᵢ = ∇ᵢJⁱ, (Hv)ᵢ = Σ_{j≠i} ∇ᵢ∇ⱼJⁱ vⱼ and χᵢ = Σ_{j≠i} ∇ᵢ∇ⱼJʲ ηⱼ ∇ⱼJⁱ, the rules are:

    gda        y = g
    lookahead  y = g + Hηg
    lola       y = g + χ              Foerster et al. 2018
    lola_full  y = g + Hηg + χ        Letcher et al. 2019
    sos        y = g + Hηg + p χ      Letcher et al. 2019
    cgd, rcgd  y = g + Hηy            Schäfer and Anandkumar 2019; Ma et al. 2021 for more than two agents
"""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from numpy.typing import NDArray
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.parts import second_order
from lightning_marl.algorithms.parts.rollout import Rollout
from lightning_marl.algorithms.parts.second_order import MaxCorrection, SolverIterations, bound_correction
from lightning_marl.algorithms.policy_gradient import PolicyGradient
from lightning_marl.envs.game import Game
from lightning_marl.errors import OptionError
from lightning_marl.functional.compiling import compiled
from lightning_marl.functional.differentiable import ExactDerivatives
from lightning_marl.functional.estimators import SampledDerivatives
from lightning_marl.functional.rules import Derivatives, stable_share
from lightning_marl.functional.solvers import Tolerance
from lightning_marl.options import Decay, Fraction, NonNegative, validated

Rule = Literal["rcgd", "cgd", "lookahead", "lola", "lola_full", "sos", "gda"]
SOLVING, LOOKING_AHEAD, SHAPING = {"cgd", "rcgd"}, {"lookahead", "lola_full", "sos"}, {"lola", "lola_full", "sos"}


class MAVPG(PolicyGradient):
    """Multi-agent vanilla policy gradient with a second-order update rule.

    A team that shares weights is one player, whose objective is the mean of its members'.

    Args:
        rule: the update rule, or a list with one per agent. `cgd` steps to the equilibrium of the local game,
            and `rcgd` is `cgd` with `rms`. `lookahead` anticipates the others' step, `lola` shapes it,
            `lola_full` does both, and `sos` does both stably. `gda` is a naive learner.
        lookahead_lr: the learning rate that agents expect of each other; by default each one's `lr`.
        max_correction: the second-order term's greatest length, as a multiple of the agent's own gradient's. Null is
            the published method, and `auto` is 0.5 for a network and null for a table or a linear policy.
        rms: scale every weight's learning rates by its gradient's running root mean square; by default for a
            network. Rule `rcgd` always does.
        sos_a: the fraction of the look-ahead step that SOS lets shaping cancel.
        sos_b: the gradient norm below which SOS fades shaping out.
        solver_rtol: the relative residual at which CGD's linear solve stops.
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
        rule: Rule | list[Rule] = "rcgd",
        lookahead_lr: NonNegative | None = None,
        max_correction: MaxCorrection = "auto",
        rms: bool | None = None,
        sos_a: Fraction = 0.5,
        sos_b: Fraction = 0.1,
        solver_rtol: Decay = 0.01,
        solver_max_iterations: SolverIterations = 10,
        solver_reuse: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, optimizer="sgd", **kwargs)
        self.rules: list[Rule] = self.per_row("rule", rule)
        if rms is False and set(self.rules) == {"rcgd"}:
            raise OptionError("rms", "cannot be false under rule 'rcgd'. Use rule 'cgd'.")
        if self.sharing.is_on and self.sharing.count == 1:
            raise OptionError(
                "share_weights", "would leave no other agent's weights to react to. Set it to false, or use gda."
            )
        has_term = len(self.seats) > 1 and set(self.rules) != {"gda"}
        self.lookahead_lr = self.per_seat(lookahead_lr) if has_term and lookahead_lr is not None else None
        self.max_correction = second_order.correction_limit(max_correction, self.has_network) if has_term else None
        self.sos_a, self.sos_b = sos_a, sos_b
        scaled = [name == "rcgd" or (self.has_network if rms is None else rms) for name in self.rules]
        self.scale = second_order.RMSScale(self.actor.weights, scaled, self.rms_decay)
        reuse = solver_reuse and has_term and bool(SOLVING.intersection(self.rules))
        tolerance = Tolerance(solver_rtol, solver_max_iterations)
        self.solver = second_order.Solver(self.actor.weights, self.objectives_cancel, tolerance, reuse)

    def unused_options(self) -> dict[str, str]:
        unused, rules = super().unused_options() | {"rms_decay": "rms is off, and no rule is 'rcgd'"}, set(self.rules)
        of_term, of_sos = ("lookahead_lr", "max_correction"), ("sos_a", "sos_b")
        if self.scale.is_on:
            del unused["rms_decay"]
        if rules == {"gda"}:
            unused |= dict.fromkeys(of_term, "rule 'gda' has no second-order term")
        if "sos" not in rules:
            unused |= dict.fromkeys(of_sos, "no rule is 'sos'")
        if not rules & SOLVING:
            unused |= dict.fromkeys(second_order.SOLVER_OPTIONS, "no rule is 'cgd' or 'rcgd'")
        if len(self.seats) == 1:
            unused |= dict.fromkeys((*of_term, *of_sos, *second_order.SOLVER_OPTIONS), "no other agent learns")
        return unused

    def remarks(self, metrics: Mapping[str, NDArray[Any]]) -> list[str]:
        return self.solver.remarks(metrics, self.diverged) if self.max_correction is None else []

    def update(self, batch: TensorDictBase) -> Metrics:
        # A solve stops when it has converged, which no graph can hold. Around it, the pieces are compiled.
        learn = self.learn if SOLVING.intersection(self.rules) else compiled(self.learn)
        return learn(self.observe(batch))

    def learn(self, rollout: Rollout) -> Metrics:
        derivatives: Derivatives
        metrics: Metrics = {}
        if self.exact is not None:
            derivatives = ExactDerivatives(lambda x: self.sharing.mean(self.exact_objectives(x), 2), self.actor.weights)
        else:
            derivatives, metrics = self.sampled_derivatives(rollout)

        g = derivatives.gradient
        scale = self.scale.forward(g, self.iteration + 1)  # 1 / RMS(g) for each weight, or else 1
        lr = scale * self.lr
        eta = lr if self.lookahead_lr is None else scale * self.lookahead_lr
        y, terms = self.direction(derivatives, eta)
        y, correction = bound_correction(g, y, self.max_correction, lr)  # ‖lr (y − g)‖ ≤ c ‖lr g‖
        step = self.optimizer.ascend(y, lr)  # θ ← θ + lr y

        if self.scale.is_on:
            metrics["optim/max_rate"] = lr.amax(-1)
        return metrics | terms | correction | self.norms(g, step)

    def sampled_derivatives(self, rollout: Rollout) -> tuple[Derivatives, Metrics]:
        advantage, target, metrics = self.advantages(rollout)  # by GAE
        self.fit_critic(rollout, target)  # one step of Adam on (V − target)²

        # With ℓ = log π(a | o) and c its sum over earlier steps, gᵢ = ∇ᵢ Σₜ (Aⁱ ℓᵢ + the entropy bonus), and
        # ∇ᵢ∇ⱼJⁱ = ∇ᵢ∇ⱼ Σₜ Aⁱ (ℓᵢ ℓⱼ + ℓᵢ cⱼ + cᵢ ℓⱼ). Aⁱ is the advantage in i's own, zero-sum or team objective.
        weight = self.step_weights(rollout)
        log_prob, entropy, bonus = self.scores(rollout, weight)
        advantage = self.objective_advantage(rollout, advantage)
        log_prob, advantage = self.sharing.total(log_prob), self.sharing.mean(weight * advantage)
        derivatives = SampledDerivatives(
            log_prob, advantage, self.actor.weights, rollout.episodes, bonus.sum(), self.processes
        )
        return derivatives, metrics | {"train/entropy": rollout.mean(entropy)}

    def direction(self, derivatives: Derivatives, eta: Tensor) -> tuple[Tensor, Metrics]:
        return direction(self.rules, derivatives, eta, self.solver, self.sos_a, self.sos_b)


def direction(
    rules: list[Rule], derivatives: Derivatives, eta: Tensor, solver: second_order.Solver, sos_a: float, sos_b: float
) -> tuple[Tensor, Metrics]:
    """y, `[seed, agent, weight]`. Each agent takes the direction that it would if all followed its rule."""
    g, used = derivatives.gradient, set(rules)
    y, metrics = {"gda": g}, {}
    if used & LOOKING_AHEAD:
        lookahead = derivatives.mixed(eta * g)  # Hηg
        y["lookahead"], metrics["optim/lookahead_norm"] = g + lookahead, lookahead.norm(dim=-1)
    if used & SHAPING:
        shaping = derivatives.shaping(eta)  # χ
        y["lola"], metrics["optim/shaping_norm"] = g + shaping, shaping.norm(dim=-1)
    if "lola_full" in used:
        y["lola_full"] = g + lookahead + shaping
    if "sos" in used:
        # With ξ = g + Hηg, p is the least of 1, −a ‖ξ‖² / ⟨χ, ξ⟩ if that is positive, and ‖g‖² if ‖g‖ < b.
        p = metrics["optim/sos_p"] = stable_share(g, g + lookahead, shaping, sos_a, sos_b)
        y["sos"] = g + lookahead + p[:, None, None] * shaping
    if used & SOLVING:
        y["cgd"], solve = solver.forward(derivatives, eta)  # y = (I − Hη)⁻¹ g
        y["rcgd"], metrics = y["cgd"], metrics | solve
    return torch.stack([y[rule][:, agent] for agent, rule in enumerate(rules)], 1), metrics
