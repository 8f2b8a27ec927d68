"""What the methods that anticipate or shape the others' learning share: scaled steps, CGD's solve, and a bound."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from lightning_marl.algorithms.base import Metrics
from lightning_marl.functional.rules import Derivatives, equilibrium, rms_scale
from lightning_marl.functional.solvers import Tolerance
from lightning_marl.options import NonNegative

MaxCorrection = NonNegative | Literal["auto"] | None
SolverIterations = Annotated[int, Field(ge=1, le=1000)]
SOLVER_OPTIONS = "solver_rtol", "solver_max_iterations", "solver_reuse"
FOR_NETWORKS = 0.5
UNSOLVED = (
    "CGD's solve missed solver_rtol and used its best iterate; see optim/solver_residual. "
    "Lower lookahead_lr or raise solver_max_iterations."
)


class RMSScale(nn.Module):
    """A factor on each weight's learning rate: 1 over its gradient's running root mean square, for `scaled` agents."""

    starts_afresh = True

    def __init__(self, weights: Tensor, scaled: list[bool], decay: float) -> None:
        super().__init__()
        self.decay, self.is_on = decay, any(scaled)
        self.mean_square: Tensor = nn.Buffer(torch.zeros_like(weights if self.is_on else weights[..., :0]))
        self._scaled: Tensor = nn.Buffer(torch.tensor(scaled).view(1, -1, 1), persistent=False)

    def forward(self, gradient: Tensor, step: int) -> Tensor:
        if not self.is_on:
            return gradient.new_ones(1, 1, 1)
        mean_square, scale = rms_scale(self.mean_square, gradient, step, self.decay, eps=1e-8)
        self.mean_square.copy_(mean_square)
        return torch.where(self._scaled, scale, 1)


class Solver(nn.Module):
    """Solves y = g + Hηy, from the last solution if it may `reuse` that."""

    starts_afresh = True
    last_solution: Tensor | None

    def __init__(self, weights: Tensor, zero_sum: bool, tolerance: Tolerance, reuse: bool) -> None:
        super().__init__()
        self.zero_sum, self.tolerance = zero_sum, tolerance
        self.register_buffer("last_solution", torch.zeros_like(weights).flatten(1) if reuse else None)

    def forward(self, derivatives: Derivatives, eta: Tensor) -> tuple[Tensor, Metrics]:
        y, solution = equilibrium(derivatives, eta, self.zero_sum, self.tolerance, self.last_solution)
        if self.last_solution is not None:
            self.last_solution.copy_(solution.x)
        sizes = {"iterations": solution.iterations, "residual": solution.residual, "rhs_norm": solution.rhs_norm}
        return y, {f"optim/solver_{name}": value for name, value in sizes.items()}

    def remarks(self, metrics: Mapping[str, NDArray[Any]], diverged: Tensor) -> list[str]:
        missed = metrics.get("optim/solver_residual", 0) > self.tolerance.rtol
        return [UNSOLVED] if (missed & ~diverged.cpu().numpy()).any() else []


def correction_limit(option: MaxCorrection, network: bool) -> float | None:
    """The option `max_correction` as a number, or None for no bound."""
    if option == "auto":
        return FOR_NETWORKS if network else None
    return option


def bound_correction(
    gradient: Tensor, direction: Tensor, limit: float | None, lr: Tensor | float = 1.0
) -> tuple[Tensor, Metrics]:
    """Returns g + d min(1, limit ‖lr g‖ / ‖lr d‖), where d = direction − g. Vectors are `[seed, agent, weight]`.

    A sampled d has a heavy tail, and one unbounded step can undo a whole run's learning.
    """
    correction = direction - gradient
    first, second = (lr * gradient).norm(dim=-1), (lr * correction).norm(dim=-1)
    if limit is not None:
        kept = torch.where(second > limit * first, limit * first / second, 1)
        direction, second = gradient + kept[..., None] * correction, kept * second
    return direction, {"optim/correction_share": torch.where(second > 0, second / (first + second), 0)}
