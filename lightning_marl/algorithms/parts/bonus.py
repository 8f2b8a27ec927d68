"""Curiosity as a bonus on sampled rewards."""

import math
from typing import Literal

from torch import Tensor, nn

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.algorithms.parts.transitions import Transitions
from lightning_marl.functional.seats import side_by_side, take_seats
from lightning_marl.networks.curiosity import ICM, RND, Curiosity, HashCounts, Losses
from lightning_marl.networks.standardiser import Standardiser

CuriosityKind = Literal["none", "icm", "rnd", "count"]


class Novelty(nn.Module):
    """One curiosity module per learned seat, or if `joint` a single one on all agents' data.

    Attributes:
        latest: the scores of the latest sampled batch, for callbacks.
    """

    def __init__(
        self,
        learner: Algorithm,
        kind: CuriosityKind,
        joint: bool,
        sizes: tuple[int, int, int],
        count_decay: float,
        standardised: bool,
    ) -> None:
        super().__init__()
        game, seats, stream = learner.game, learner.seats, learner.initial_stream("curiosity")
        self.kind, self._seats, self._joint = kind, seats, joint
        self.latest: Tensor | None = None
        hidden, representation, bits = sizes
        features = math.prod(game.observation_shape) * (game.num_agents if joint else 1)
        existing = game.existing_actions
        components = existing[None] if joint else existing[list(seats), None]
        self.standardiser = Standardiser(len(learner.seeds), len(components), features) if standardised else None
        self.module: Curiosity
        if kind == "icm":
            self.module = ICM(features, components, game.discrete, hidden, representation, stream)
        elif kind == "rnd":
            self.module = RND(features, len(components), hidden, representation, stream)
        else:
            self.module = HashCounts(features, len(components), bits, count_decay, stream)

    def forward(self, steps: Transitions) -> tuple[Tensor, Losses]:
        """Scores `[seed, seat or 1, sample]`, and the module's losses."""
        x, u, next_x = self._seen(steps.observations), self._inputs(steps.actions), self._seen(steps.next_observations)
        present = None if steps.weights is None else self._inputs(steps.weights[..., None]).any(-1)
        return self.module.forward(x, u, next_x, present)

    def visit(self, steps: Transitions, visits: Tensor) -> None:
        if self.standardiser is not None:
            self.standardiser.track(
                self._inputs(steps.observations), self._inputs(visits[..., None]).amax(-1), steps.processes
            )
        self.module.visit(self._seen(steps.observations), steps.processes)

    def _seen(self, observations: Tensor) -> Tensor:
        x = self._inputs(observations)
        return x if self.standardiser is None else self.standardiser.forward(x)

    def _inputs(self, x: Tensor) -> Tensor:
        return side_by_side(x) if self._joint else take_seats(x, self._seats, axis=1)
