"""Independent networks for every seed and agent, evaluated together."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from lightning_marl.functional.seats import repeated
from lightning_marl.networks.sharing import Sharing
from lightning_marl.networks.standardiser import Standardiser
from lightning_marl.networks.steps import Step, View, observed, slices

PIECE = 2**22  # about so many inputs of a seed are unpacked from bytes at once


class Network(nn.Module, ABC):
    """Maps a `Step`, or inputs `[seed, agent, sample, ...]`, to outputs `[seed, agent, sample, output]`.

    All weights sit in one tensor `[seed, agent, weight]`, so an update rule sees plain vectors, and weights that are
    not yet the network's own can be passed in. Agents that share weights have one row between them.

    Attributes:
        name: under which a policy keeps the network's state.
        view: what it sees of a `Step`.
        standardiser: if set, what it sees passes through that first.
        seen: how many numbers that is.
        sharing: which row each agent uses.
        sees_identity: whether a one-hot vector that says which agent it is follows what it sees.
        extra: how many further inputs it takes, such as actions or noise.
        copies: how many networks each agent has. Every agent's first comes before any second one.
        state_size: above 0 if it is recurrent. Every episode starts with a state of zeros.
        head_size: how many of the last weights its outputs are proportional to.
    """

    name, extra, copies, state_size, head_size = "actor", 0, 1, 0, 0
    seen = 0
    sharing, sees_identity = Sharing(), False

    def __init__(self, weights: Tensor, shapes: Sequence[Sequence[int]], description: str) -> None:
        super().__init__()
        self.weights = nn.Parameter(weights)
        self.shapes, self.description = list(shapes), description
        self.sizes = [math.prod(shape) for shape in shapes]
        self.view: View = observed
        self.standardiser: Standardiser | None = None
        self._views: list[Tensor] = []

    @property
    def agents(self) -> int:
        """How many agents it is run for."""
        return len(self.sharing.rows) or self.weights.shape[1] // self.copies

    @abstractmethod
    def run(self, x: Tensor, state: Tensor | None, weights: Tensor) -> tuple[Tensor, Tensor | None]:
        """The outputs and the next state, for inputs that are ready."""

    def unroll(self, x: Tensor, state: Tensor, keep: Tensor, weights: Tensor, moves: Tensor | None = None) -> Tensor:
        """The state after each step of `x` `[seed, agent, env, time, input]`.

        `keep` is 0 where it starts anew, and `moves` is false where it stands still.
        """
        raise TypeError("a feed-forward network has no state")

    def forward(self, x: Tensor | Step, *extra: Tensor, weights: Tensor | None = None) -> Tensor:
        """An `extra` input may hold several particles for each sample, and the other inputs are then repeated."""
        weights, state = self.weights if weights is None else weights, None
        if self.state_size and isinstance(x, Step) and x.memory is not None:
            state = x.memory(self, weights)
        if not isinstance(x, Step) or extra or (count := self.pieces(x)) == 1:
            return self.step(x, state, extra, weights)[0]
        return _in_pieces(
            lambda samples: self.step(x.select(samples), _part(state, samples), (), weights)[0],
            slices(x.observations.shape[2], count),
        )

    def pieces(self, step: Step) -> int:
        """In how many pieces to read a step, so that its bytes are never all numbers at once."""
        if step.unpack is None:
            return 1
        agents, samples = step.observations.shape[1:3]
        return min(samples, 1 + agents * samples * self.seen // PIECE)

    def frozen(self, x: Tensor | Step, *extra: Tensor) -> Tensor:
        """Like `forward`, but only the inputs get a gradient."""
        return self.forward(x, *extra, weights=self.weights.detach())

    def step(
        self, x: Tensor | Step, state: Tensor | None, extra: Sequence[Tensor] = (), weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """The outputs and the next state. A state follows what the network sees, with any `extra` inputs at 0."""
        x = self._inputs(x, extra)
        if self.state_size and state is None:
            state = x.new_zeros(*x.shape[:3], self.state_size)
        if state is not None:
            state = repeated(state, x.shape[2])
        return self.run(x, state, self.weights if weights is None else weights)

    def states(
        self, step: Step, first: Tensor, weights: Tensor, start: Tensor | None = None, observes: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The states before and after each sample of `step`, whose samples are sequences of consecutive steps.

        Args:
            first: `[seed, seat or 1, sequence, time]`, true where an episode begins.
            start: the state before each sequence, `[seed, agent, sequence, state]`; by default zeros.
            observes: like `first`; false where a seat has no observation, and its state stands still.
        """
        sequences, time = first.shape[2:]
        if (count := min(sequences, self.pieces(step))) == 1:
            return self._states(step, first, weights, start, observes)

        def piece(own: slice) -> Tensor:
            steps = step.select(slice(own.start * time, own.stop * time))
            return torch.stack(
                self._states(steps, first[:, :, own], weights, _part(start, own), _part(observes, own)), -1
            )

        before, after = _in_pieces(piece, slices(sequences, count)).unbind(-1)
        return before, after

    def add_log_std(self, size: int, initial: float) -> None:
        """Append the log deviations of a Gaussian policy. They are learned, but do not depend on the input."""
        self.weights = nn.Parameter(pad(self.weights.data, (0, size), value=initial))
        self.sizes.append(size)

    def log_std(self, weights: Tensor | None = None) -> Tensor:
        """`[seed, agent, action]`."""
        return self.sharing.per_seat((self.weights if weights is None else weights)[..., -self.sizes[-1] :])

    def unpack(self, weights: Tensor, agents: int) -> list[Tensor]:
        """Each parameter as a view `[seed × agent, *shape]`."""
        own = self.weights
        is_constant = not (weights.requires_grad and torch.is_grad_enabled())
        if (
            is_constant
            and not torch.compiler.is_compiling()
            and weights.data_ptr() == own.data_ptr()
            and weights.shape == own.shape
            and own.shape[1] == agents
        ):
            # Making the views costs as much as a small product, so those of its own weights are kept.
            if not self._views or self._views[0].data_ptr() != own.data_ptr():
                with torch.inference_mode(False):
                    self._views = self._split(own.detach())
            return self._views
        if self.sharing.is_on and weights.shape[1] != agents:
            weights = self.sharing.per_seat(torch.unflatten(weights, 1, (self.copies, -1)), 2).flatten(1, 2)
        return self._split(weights if weights.shape[1] == agents else weights.expand(-1, agents, -1))

    def extra_repr(self) -> str:
        return self.description

    def _states(
        self, step: Step, first: Tensor, weights: Tensor, start: Tensor | None, observes: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        x = self._inputs(step, ()).unflatten(2, first.shape[2:])
        if start is None:
            start = x.new_zeros(*x.shape[:3], self.state_size)

        def by_row(flags: Tensor) -> Tensor:
            return flags.repeat(1, self.copies if flags.shape[1] > 1 else 1, 1, 1)[:, : x.shape[1]].expand(x.shape[:4])

        keep = by_row(~first).to(x.dtype)[..., None]
        after = self.unroll(x, start, keep, weights, None if observes is None else by_row(observes)[..., None])
        before = keep * torch.cat([start[:, :, :, None], after[:, :, :, :-1]], 3)
        return before.flatten(2, 3), after.flatten(2, 3)

    def _split(self, weights: Tensor) -> list[Tensor]:
        parts = weights.flatten(0, 1).split_with_sizes(self.sizes, -1)
        return [part.view(-1, *shape) for part, shape in zip(parts, self.shapes, strict=False)]

    def _seen(self, x: Tensor | Step) -> Tensor:
        x = self._standardised(x)
        if not self.sees_identity:
            return x
        identity = torch.eye(self.agents, device=x.device, dtype=self.weights.dtype)[:, None]
        return torch.cat([x.flatten(3), identity.expand(*x.shape[:3], -1)], -1)

    def _standardised(self, x: Tensor | Step) -> Tensor:
        if self.standardiser is None:
            return self.view(x.unpacked()) if isinstance(x, Step) else x
        if not isinstance(x, Step):
            return self.standardiser.forward(x.flatten(3))
        if self.standardiser not in x.standardised:
            x.standardised[self.standardiser] = self.standardiser.forward(self.view(x.unpacked()))
        return x.standardised[self.standardiser]

    def _inputs(self, x: Tensor | Step, extra: Sequence[Tensor]) -> Tensor:
        x = self._seen(x)
        if extra:
            samples = max(each.shape[2] for each in (x, *extra))
            x = torch.cat([repeated(each, samples) for each in (x.flatten(3), *extra)], -1)
        elif self.extra:
            x = pad(x.flatten(3), (0, self.extra))
        return self._copied(x)

    def _copied(self, x: Tensor) -> Tensor:
        return x if self.copies == 1 else torch.cat([x] * self.copies, 1)


def _in_pieces(compute: Callable[[slice], Tensor], pieces: Sequence[slice]) -> Tensor:
    """Joins the results on the axis of samples. A backward pass computes each again, so no activations are kept."""
    return torch.cat([checkpoint(compute, piece, use_reentrant=False) for piece in pieces], 2)


def _part(x: Tensor | None, piece: slice) -> Tensor | None:
    return None if x is None else x[:, :, piece]
