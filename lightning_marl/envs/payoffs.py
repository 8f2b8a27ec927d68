"""The payoffs of matrix games: named ones, and a user's own."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from lightning_marl.errors import OptionError

Mix = tuple[float, ...]
FIRST, SECOND, EVEN = (1.0, 0.0), (0.0, 1.0), (0.5, 0.5)
PLAIN = "first", "second"
MAX_PAYOFFS = 2**22
Payoffs = list[list[list[float | list[Any]]]]  # a level deeper for each agent beyond two


@dataclass(frozen=True)
class NamedGame:
    """Each player's payoffs, by row and column, and the one-shot equilibria."""

    moves: tuple[str, ...]
    row: list[list[float]]
    equilibria: list[tuple[Mix, Mix]]
    column: list[list[float]] | Literal["symmetric", "zero_sum"] = "symmetric"

    def payoffs(self) -> Tensor:
        row = torch.tensor(self.row, dtype=torch.get_default_dtype())
        if isinstance(self.column, list):
            return torch.stack([row, row.new_tensor(self.column)])
        return torch.stack([row, -row if self.column == "zero_sum" else row.T])


GAMES: dict[str, NamedGame] = {
    "prisoners_dilemma": NamedGame(("cooperate", "defect"), [[-1, -3], [0, -2]], [(SECOND, SECOND)]),
    "matching_pennies": NamedGame(("heads", "tails"), [[1, -1], [-1, 1]], [(EVEN, EVEN)], "zero_sum"),
    "rock_paper_scissors": NamedGame(
        ("rock", "paper", "scissors"), [[0, -1, 1], [1, 0, -1], [-1, 1, 0]], [((1 / 3,) * 3, (1 / 3,) * 3)], "zero_sum"
    ),
    "stag_hunt": NamedGame(("stag", "hare"), [[4, 1], [3, 2]], [(FIRST, FIRST), (SECOND, SECOND), (EVEN, EVEN)]),
    "chicken": NamedGame(
        ("swerve", "straight"), [[0, -1], [1, -100]], [(FIRST, SECOND), (SECOND, FIRST), ((0.99, 0.01), (0.99, 0.01))]
    ),
    "prisoners_dilemma_positive": NamedGame(("cooperate", "defect"), [[3, 1], [4, 2]], [(SECOND, SECOND)]),
    "hawk_dove": NamedGame(("dove", "hawk"), [[3, 2], [4, 1]], [(FIRST, SECOND), (SECOND, FIRST), (EVEN, EVEN)]),
    "harmony": NamedGame(("cooperate", "defect"), [[4, 3], [2, 1]], [(FIRST, FIRST)]),
    "coordination_0_0": NamedGame(PLAIN, [[1, -1], [-1, -1]], [(FIRST, FIRST), (SECOND, SECOND)]),
    "coordination_same_action_with_preference": NamedGame(
        PLAIN, [[2, 0], [0, 1]], [(FIRST, FIRST), (SECOND, SECOND), ((2 / 3, 1 / 3), (1 / 3, 2 / 3))], [[1, 0], [0, 2]]
    ),
    "zero_sum_nash_0_1": NamedGame(PLAIN, [[5, 2], [-1, 6]], [((0.7, 0.3), (0.4, 0.6))], "zero_sum"),
    "wolf_05_05": NamedGame(PLAIN, [[0, 3], [1, 2]], [(EVEN, EVEN)], [[3, 2], [0, 1]]),
}
if TYPE_CHECKING:  # a type checker cannot read a Literal that is computed
    Name = str
else:
    Name = Literal[*GAMES]


def read_payoffs(payoffs: Payoffs | Tensor) -> Tensor:
    """`[agent, *moves]` as `[*moves, agent]`."""
    try:
        tensors = torch.as_tensor(payoffs, dtype=torch.get_default_dtype())
    except (TypeError, ValueError) as error:
        raise OptionError(
            "payoffs", f"must be a tensor of numbers for each agent, all of one shape: {error}."
        ) from error
    if tensors.ndim < 3 or len(tensors) != tensors.ndim - 1 or min(tensors.shape) < 2:
        layout = "[2, rows, columns], or for N agents N tensors of N axes, with at least 2 moves each"
        raise OptionError("payoffs", f"must be {layout}; got shape {list(tensors.shape)}.")
    if tensors.numel() > MAX_PAYOFFS:
        raise OptionError("payoffs", f"may hold {MAX_PAYOFFS:,} numbers; got {tensors.numel():,}.")
    if not tensors.isfinite().all():
        raise OptionError("payoffs", "must all be finite.")
    return tensors.detach().movedim(0, -1).clone(memory_format=torch.contiguous_format)
