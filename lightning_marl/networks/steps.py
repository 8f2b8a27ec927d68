"""What networks read: the agents' observations and actions at some steps."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_marl.functional.compiling import cached
from lightning_marl.functional.seats import own_first, repeated, seated, take_seats
from lightning_marl.functional.streams import Stream

if TYPE_CHECKING:
    from lightning_marl.networks.network import Network


@dataclass
class Step:
    """Some steps as a learner's `seats` see them. Tensors are `[seed, agent or seat, sample, feature]`.

    Attributes:
        observations: every agent's, flat.
        unpack: if set, they are still bytes, and this gives their numbers. Views read the step that `unpacked` gives.
        legal: the seats' legal actions, or None if all are.
        actions: every agent's, one-hot if discrete.
        context: what the seats see beside their observations, such as traces of the rewards.
        global_state: the game's whole state, if it has one and a central critic reads it.
        clock: the share of the horizon that has passed, from −1 to 1.
        memory: gives the state in which a recurrent network with some weights meets these steps. None is a new episode.
        weights, all_legal: in replay, if agents may be absent: the seats' sample weights, and every agent's `legal`.
        standardised: what networks have seen of it, by their standardiser. Statistics must not change after that.
    """

    observations: Tensor
    seats: tuple[int, ...]
    legal: Tensor | None = None
    actions: Tensor | None = None
    context: Tensor | None = None
    clock: Tensor | None = None
    memory: Callable[["Network", Tensor], Tensor] | None = None
    weights: Tensor | None = None
    all_legal: Tensor | None = None
    unpack: Callable[[Tensor], Tensor] | None = None
    global_state: Tensor | None = None
    standardised: dict[object, Tensor] = field(default_factory=dict, init=False, repr=False)

    @cached
    def observation(self) -> Tensor:
        return self._with_context(take_seats(self.unpacked().observations, self.seats, 1))

    @cached
    def central(self) -> Tensor:
        """Every agent's observation side by side: each seat's own, then the following agents' in a circle."""
        return self.with_state(self._with_context(self._in_a_circle(self.unpacked().observations, skip_own=False)))

    @property
    def action(self) -> Tensor:
        assert self.actions is not None
        return take_seats(self.actions, self.seats, 1)

    @cached
    def others(self) -> Tensor:
        """The other agents' actions side by side, in the order of `central`."""
        assert self.actions is not None
        return self._in_a_circle(self.actions, skip_own=True)

    def with_state(self, x: Tensor) -> Tensor:
        """`x`, followed by any global state."""
        return x if self.global_state is None else torch.cat([x, self.global_state[:, :1].expand(*x.shape[:3], -1)], -1)

    def with_action(self, action: Tensor) -> "Step":
        """These steps, had the seats played `action`."""
        assert self.actions is not None
        return replace(self, actions=seated(self.actions, action, self.seats))

    def masked(self, action: Tensor) -> Tensor:
        """Continuous actions, with 0 in the components that a seat cannot play."""
        return action if self.legal is None else action * self.legal

    def without_absent(self, actions: Tensor) -> Tensor:
        """Continuous actions that end in those of `others`, with 0 for the agents that do not act."""
        if self.all_legal is None:
            return actions
        legal = self._in_a_circle(self.all_legal, skip_own=True)
        return actions * repeated(pad(legal, (actions.shape[-1] - legal.shape[-1], 0), value=True), actions.shape[2])

    def mean(self, x: Tensor) -> Tensor:
        """The weighted mean over the samples, `[seed, seat]`."""
        return (x if self.weights is None else x * self.weights).mean(-1)

    def uniform(self, stream: Stream, size: int, count: int = 1) -> Tensor:
        """`count` vectors of noise for each seat and sample. A sample's vectors follow each other on its axis."""
        return stream.uniform(len(self.seats), self.observations.shape[2] * count, size)

    def select(self, samples: slice | Tensor) -> "Step":
        names = "observations", "legal", "actions", "context", "clock", "weights", "all_legal", "global_state"
        tensors = {name: getattr(self, name) for name in names}
        step = replace(self, **{name: x[:, :, samples] for name, x in tensors.items() if x is not None})
        if (memory := self.memory) is not None:
            step.memory = lambda network, weights: memory(network, weights)[:, :, samples]
        return step

    def unpacked(self) -> "Step":
        return self if self.unpack is None else replace(self, observations=self.unpack(self.observations), unpack=None)

    def _in_a_circle(self, x: Tensor, skip_own: bool) -> Tensor:
        return own_first(x.transpose(1, 2), self.seats, 2, skip_own).flatten(3).transpose(1, 2)

    def _with_context(self, x: Tensor) -> Tensor:
        return x if self.context is None else torch.cat([x, self.context], -1)


def slices(samples: int, count: int) -> list[slice]:
    """`count` consecutive slices of nearly equal length that cover the samples."""
    return [slice(k * samples // count, (k + 1) * samples // count) for k in range(count)]


# What a network sees of a step.
View = Callable[[Step], Tensor]


def observed(step: Step, central: bool = False, clock: bool = False) -> Tensor:
    """The usual view: a seat's own observation or every agent's, and perhaps the clock."""
    x = step.central if central else step.observation
    if clock and step.clock is not None:
        return torch.cat([x, step.clock.expand(*x.shape[:3], 1)], -1)
    return x
