"""Two-player matrix games, played once or repeatedly, in moves or in mixed strategies."""

from collections.abc import Callable, Mapping
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from lightning_marl.envs.actions import Box, Discrete
from lightning_marl.envs.drawing import Board
from lightning_marl.envs.game import Finite, Game, Horizon, Image, Outcome, State, Strategy, constant
from lightning_marl.envs.payoffs import GAMES, Name, read_payoffs
from lightning_marl.options import Fraction, validated

MAX_REPORTED_STATES = 10
PLAYED = 255, 215, 100


class MatrixGame(Game):
    """Agent 0 picks the row and agent 1 the column. In a repeated game both see the last round.

    Args:
        name: a named game; the prisoner's dilemma if neither this nor `payoffs` is given.
        payoffs: a game of your own: two matrices of one shape, agent 0's and then agent 1's.
        horizon: the number of rounds; 1 is the one-shot game.
        terminal_horizon: whether a repeated game really ends after its last round, or is only cut off there.
        view: `own` numbers the last round by one's own move first; `shared` by agent 0's move first.
        discount: the discount of exact values, and the learners' default.
        actions: a move, or a `mixed` strategy that is paid its expected payoff: for each move but the last, its
            probability given that no earlier move is played.
        memory: how many past rounds of a repeated game are seen, 0 or 1.
    """

    @validated
    def __init__(
        self,
        name: Name | None = None,
        payoffs: list[list[list[float]]] | None = None,
        horizon: Horizon = 1,
        terminal_horizon: bool = False,
        view: Literal["own", "shared"] = "own",
        discount: Fraction = 0.96,
        actions: Literal["discrete", "mixed"] = "discrete",
        memory: Annotated[int, Field(ge=0, le=1)] = 1,
    ) -> None:
        self._remembers = memory == 1 and horizon > 1
        if not self._remembers:
            view = "own"
        named = GAMES[name or "prisoners_dilemma"]
        matrix = named.payoffs() if payoffs is None else read_payoffs(payoffs)
        rows, columns, _ = matrix.shape
        discrete = actions == "discrete"
        features = (rows * columns + 1 if discrete else rows + columns - 2) if self._remembers else 1
        moves, mixes = [Discrete(rows), Discrete(columns)], [Box(rows - 1, 0.0, 1.0), Box(columns - 1, 0.0, 1.0)]
        spaces = moves if discrete else mixes
        super().__init__(2, (features,), spaces, horizon, discount, terminal_horizon or horizon == 1)
        self.moves = [named.moves if payoffs is None else tuple(map(str, range(n))) for n in (rows, columns)]
        self.action_names = self.moves[0] if payoffs is None else ()
        self.view, self._has_own_payoffs = view, payoffs is not None
        # The known equilibria of a named one-shot game: each agent's probabilities of its moves.
        self.equilibria = named.equilibria if payoffs is None and horizon == 1 else []
        shown = ["reward_per_step/{agent}"] * (horizon > 1) + ["action_rate/{agent}/{move}"]
        firsts = [{"agent": agent, "move": moves[0]} for agent, moves in zip(self.agents, self.moves, strict=True)]
        self.headline = tuple(name.format(**first) for name in shown for first in firsts)
        self._payoffs = constant(matrix)
        self._moves = constant(torch.arange(max(rows, columns)))
        self.one_hot_observations = discrete
        if discrete:
            self.finite, self._start = Finite({"last_round": (features,)}), features - 1
            shared = torch.arange(features)
            mirrored = torch.where(shared == self._start, shared, shared % columns * rows + shared // columns)
            views = torch.stack([shared, mirrored if view == "own" else shared], 1)
            self._observations = constant(torch.eye(features)[views])
        else:
            self._equilibria = constant(self.equilibria)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self._has_own_payoffs:
            unused["name"] = "payoffs are given"
        if self.horizon == 1:
            unused |= dict.fromkeys(("view", "memory"), "the game is one-shot, unless the horizon is raised")
        elif not self._remembers:
            unused["view"] = "without memory there is no last round to see"
        return unused

    def reset(self, noise: Tensor) -> State:
        if not self.discrete:
            return {"last_round": noise.new_zeros(*noise.shape[:-1], 2, self.action_size)}
        return {"last_round": noise.new_full((*noise.shape[:-1], 1), self._start, dtype=torch.long)}

    def step(self, state: State, action: Tensor, noise: Tensor) -> Outcome:
        if not self.discrete:
            return self._step_mixed(action.clamp(-1, 1))
        rows, columns, _ = self._payoffs.shape
        # Padded moves are never played, but a state table steps through them.
        row, column = action[..., 0].clamp_max(rows - 1), action[..., 1].clamp_max(columns - 1)
        following = {"last_round": (row * columns + column)[..., None]} if self._remembers else state
        events = {"moves": (action[..., None] == self._moves).to(self.dtype)}
        return Outcome(following, self._payoffs[row, column], torch.zeros_like(row, dtype=torch.bool), events)

    def observe(self, state: State) -> Tensor:
        last_round = state["last_round"]
        if self.discrete:
            return self._observations.index_select(0, last_round.flatten()).view(*last_round.shape[:-1], 2, -1)
        if not self._remembers:
            return torch.ones_like(last_round[..., :1])
        first, second = (last_round[..., seat, : space.size] for seat, space in enumerate(self.action_spaces))
        shared = torch.cat([first, second], -1)
        return torch.stack([shared, torch.cat([second, first], -1) if self.view == "own" else shared], -2)

    def strategies(self) -> dict[str, Strategy]:
        if not self.discrete or self._payoffs.shape[:2] != (2, 2):
            return {}

        def always(move: int) -> Strategy:
            return lambda observation, seat: (self._moves == move).expand(*observation.shape[:-1], -1)

        def tit_for_tat(observation: Tensor, seat: int) -> Tensor:
            shown = observation.argmax(-1, keepdim=True)  # the first round's 4 reads as cooperation either way
            return (shown // 2 if self.view == "shared" and seat == 1 else shown) % 2 == self._moves

        constant = {"always_cooperate": always(0), "always_defect": always(1)}
        return constant | {"tit_for_tat": tit_for_tat} if self._remembers else constant

    def render(self, state: State) -> Image:
        rows, columns, _ = self._payoffs.shape
        board = Board(rows, columns)
        if not self.discrete:  # each square's area is that outcome's probability
            row, column = self._strategies(state["last_round"])
            for cell, probability in enumerate(torch.outer(row[:rows], column[:columns]).flatten().tolist()):
                board.square(cell, PLAYED, 0.9 * probability**0.5)
        elif (last_round := int(state["last_round"])) != self._start:
            board.square(last_round, PLAYED, 0.9)
        for cell, (first, second) in enumerate(self._payoffs.flatten(0, 1).tolist()):
            board.label(cell, f"{first + 0:g}, {second + 0:g}")
        return board.pixels()

    def metrics(self, totals: Mapping[str, Tensor]) -> dict[str, Tensor]:
        rates = totals["moves"] / totals["steps"][:, None, None]
        metrics = {"equilibrium_distance": totals["distance"] / totals["steps"]} if "distance" in totals else {}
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
        if self.equilibria:
            metrics["equilibrium_distance"] = _nearest(policy[:, 0], policy.new_tensor(self.equilibria))
        return metrics

    def _step_mixed(self, action: Tensor) -> Outcome:
        (rows, columns, _), mixes = self._payoffs.shape, self._strategies(action)
        joint = mixes[..., 0, :rows, None] * mixes[..., 1, None, :columns]
        reward = (joint[..., None] * self._payoffs).sum((-3, -2))
        events = {"moves": mixes} | ({"distance": _nearest(mixes, self._equilibria)} if self.equilibria else {})
        return Outcome({"last_round": action}, reward, torch.zeros_like(reward[..., 0], dtype=torch.bool), events)

    def _strategies(self, action: Tensor) -> Tensor:
        """Probabilities `[..., agent, move]`. Each move takes its share of what is left, and the last takes all."""
        shares = pad(torch.where(self.existing_actions, (action + 1) / 2, 1), (0, 1), value=1)
        return shares * pad((1 - shares[..., :-1]).cumprod(-1), (1, 0), value=1)

    def _situation(self, state: int, seat: int) -> str:
        """Names a state by the agent's own last move, then the other's."""
        if state == self._start:
            return "start"
        moves = divmod(state, len(self.moves[1]))
        return f"after_{self.moves[seat][moves[seat]]}_{self.moves[1 - seat][moves[1 - seat]]}"


def _nearest(mixes: Tensor, equilibria: Tensor) -> Tensor:
    """The distance from `[..., agent, move]` to the nearest of `[equilibrium, agent, move]`."""
    return (mixes[..., None, :, :] - equilibria).flatten(-2).square().sum(-1).sqrt().amin(-1)
