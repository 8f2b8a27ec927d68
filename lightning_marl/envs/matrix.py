"""Two-player matrix games, played once or repeatedly."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from lightning_marl import checks
from lightning_marl.envs.drawing import Board
from lightning_marl.envs.game import Discrete, Finite, Game, Image, Outcome, State
from lightning_marl.errors import IdleOptionError, OptionError

Name = Literal["prisoners_dilemma", "matching_pennies", "rock_paper_scissors", "stag_hunt", "chicken"]
Mix = tuple[float, ...]
FIRST, SECOND, EVEN = (1.0, 0.0), (0.0, 1.0), (0.5, 0.5)
MAX_MOVES = 64
MAX_REPORTED_STATES = 10


@dataclass(frozen=True)
class NamedGame:
    """The row player's payoffs of a game that is zero-sum or else symmetric, and its one-shot equilibria."""

    moves: tuple[str, ...]
    row: list[list[float]]
    equilibria: list[tuple[Mix, Mix]]
    zero_sum: bool = False

    def payoffs(self) -> Tensor:
        row = torch.tensor(self.row, dtype=torch.get_default_dtype())
        return torch.stack([row, -row if self.zero_sum else row.T], -1)


GAMES: dict[str, NamedGame] = {
    "prisoners_dilemma": NamedGame(("cooperate", "defect"), [[-1, -3], [0, -2]], [(SECOND, SECOND)]),
    "matching_pennies": NamedGame(("heads", "tails"), [[1, -1], [-1, 1]], [(EVEN, EVEN)], zero_sum=True),
    "rock_paper_scissors": NamedGame(
        ("rock", "paper", "scissors"),
        [[0, -1, 1], [1, 0, -1], [-1, 1, 0]],
        [((1 / 3,) * 3, (1 / 3,) * 3)],
        zero_sum=True,
    ),
    "stag_hunt": NamedGame(("stag", "hare"), [[4, 1], [3, 2]], [(FIRST, FIRST), (SECOND, SECOND), (EVEN, EVEN)]),
    "chicken": NamedGame(
        ("swerve", "straight"), [[0, -1], [1, -100]], [(FIRST, SECOND), (SECOND, FIRST), ((0.99, 0.01), (0.99, 0.01))]
    ),
}


class MatrixGame(Game):
    """Agent 0 picks the row and agent 1 the column. In a repeated game both see the last round.

    Args:
        name: a named game; the prisoner's dilemma if neither this nor `payoffs` is given.
        payoffs: a game of your own: two matrices of one shape, agent 0's and then agent 1's.
        horizon: the number of rounds; 1 is the one-shot game.
        terminal_horizon: whether a repeated game really ends after its last round, or is only cut off there.
        view: `own` numbers the last round by one's own move first; `shared` by agent 0's move first.
        discount: the discount of exact values, and the learners' default.
    """

    one_hot_observations = True

    def __init__(
        self,
        name: Name | None = None,
        payoffs: list[list[list[float]]] | None = None,
        horizon: int = 1,
        terminal_horizon: bool = False,
        view: Literal["own", "shared"] = "own",
        discount: float = 0.96,
    ) -> None:
        if name is not None and payoffs is not None:
            raise IdleOptionError("name", "has no effect when payoffs are given.")
        if horizon == 1 and view != "own":
            raise IdleOptionError("view", "has no effect in a one-shot game; raise the horizon.")
        named = GAMES[checks.choice("name", name or "prisoners_dilemma", GAMES)]
        matrix = named.payoffs() if payoffs is None else _read_payoffs(payoffs)
        rows, columns, _ = matrix.shape
        states = 1 if horizon == 1 else rows * columns + 1
        spaces = [Discrete(rows), Discrete(columns)]
        super().__init__(2, (states,), spaces, horizon, discount, terminal_horizon or horizon == 1)
        self.finite = Finite({"last_round": (states,)})
        self.moves = [named.moves if payoffs is None else tuple(map(str, range(n))) for n in (rows, columns)]
        self.view = checks.choice("view", view, ("own", "shared"))
        self._equilibria = named.equilibria if payoffs is None and horizon == 1 else []
        self._start = states - 1
        shown = ["reward_per_step/{agent}"] * (horizon > 1) + ["action_rate/{agent}/{move}"]
        firsts = [{"agent": agent, "move": moves[0]} for agent, moves in zip(self.agents, self.moves, strict=True)]
        self.headline = tuple(name.format(**first) for name in shown for first in firsts)

        shared = torch.arange(states)
        mirrored = torch.where(shared == self._start, shared, shared % columns * rows + shared // columns)
        seen = torch.stack([shared, mirrored if view == "own" else shared], 1)
        self._payoffs: Tensor = nn.Buffer(matrix, persistent=False)
        self._observations: Tensor = nn.Buffer(torch.eye(states)[seen], persistent=False)
        self._moves: Tensor = nn.Buffer(torch.arange(self.action_size), persistent=False)

    def reset(self, noise: Tensor) -> State:
        return {"last_round": noise.new_full((*noise.shape[:-1], 1), self._start, dtype=torch.long)}

    def step(self, state: State, action: Tensor, noise: Tensor) -> Outcome:
        rows, columns, _ = self._payoffs.shape
        # Padded moves are never played, but a state table steps through them.
        row, column = action[..., 0].clamp_max(rows - 1), action[..., 1].clamp_max(columns - 1)
        following = state if self.horizon == 1 else {"last_round": (row * columns + column)[..., None]}
        events = {"moves": (action[..., None] == self._moves).to(self.dtype)}
        return Outcome(following, self._payoffs[row, column], torch.zeros_like(row, dtype=torch.bool), events)

    def observe(self, state: State) -> Tensor:
        last_round = state["last_round"]
        return self._observations.index_select(0, last_round.flatten()).view(*last_round.shape[:-1], 2, -1)

    def render(self, state: State) -> Image:
        rows, columns, _ = self._payoffs.shape
        board = Board(rows, columns)
        if (last_round := int(state["last_round"])) != self._start:
            board.square(last_round, (255, 215, 100), 0.9)
        for cell, (first, second) in enumerate(self._payoffs.flatten(0, 1).tolist()):
            board.label(cell, f"{first + 0:g}, {second + 0:g}")
        return board.pixels()

    def metrics(self, totals: Mapping[str, Tensor]) -> dict[str, Tensor]:
        rates = totals["moves"] / totals["steps"][:, None, None]
        metrics = {}
        for seat, agent in enumerate(self.agents):
            metrics[f"mean_action/{agent}"] = (rates[:, seat] * self._moves).sum(1)
            metrics |= {f"action_rate/{agent}/{move}": rates[:, seat, k] for k, move in enumerate(self.moves[seat])}
        return metrics

    def policy_metrics(self, probabilities: Callable[[State], Tensor]) -> dict[str, Tensor]:
        if len(self._observations) > MAX_REPORTED_STATES:
            return {}
        policy = probabilities({"last_round": torch.arange(len(self._observations), device=self.device)[:, None]})
        metrics = {
            f"policy/{agent}/{self._situation(state, seat)}/{move}": policy[:, state, seat, k]
            for seat, agent in enumerate(self.agents)
            for state in range(policy.shape[1])
            for k, move in enumerate(self.moves[seat])
        }
        if self._equilibria:
            gaps = policy - policy.new_tensor(self._equilibria)
            metrics["equilibrium_distance"] = gaps.flatten(2).square().sum(2).sqrt().amin(1)
        return metrics

    def _situation(self, state: int, seat: int) -> str:
        """Names a state by the agent's own last move, then the other's."""
        if state == self._start:
            return "start"
        moves = divmod(state, len(self.moves[1]))
        return f"after_{self.moves[seat][moves[seat]]}_{self.moves[1 - seat][moves[1 - seat]]}"


def _read_payoffs(payoffs: list[list[list[float]]]) -> Tensor:
    try:
        matrices = torch.tensor(payoffs, dtype=torch.get_default_dtype())
    except (TypeError, ValueError) as error:
        raise OptionError("payoffs", f"must be two matrices of one shape: {error}.") from error
    if matrices.ndim != 3 or len(matrices) != 2 or not all(2 <= n <= MAX_MOVES for n in matrices.shape[1:]):
        shape = list(matrices.shape)
        raise OptionError("payoffs", f"must be [2, rows, columns] with 2 to {MAX_MOVES} moves; got shape {shape}.")
    if not matrices.isfinite().all():
        raise OptionError("payoffs", "must all be finite.")
    return matrices.movedim(0, -1).contiguous()
