"""Novelty scores for transitions (x, u, x′), each `[seed, module, sample, feature]`."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from lightning_marl.functional.capacity import require_memory
from lightning_marl.functional.processes import Processes
from lightning_marl.functional.streams import Stream, mask_logits, normal
from lightning_marl.networks.dense import mlp

# A count-min sketch: a key's count is the least of its entries in tables of these prime sizes.
PRIMES = (999931, 999953, 999959, 999961, 999979, 999983)
Losses = dict[str, Tensor]


class Curiosity(nn.Module, ABC):
    @abstractmethod
    def forward(self, x: Tensor, u: Tensor, next_x: Tensor, present: Tensor | None = None) -> tuple[Tensor, Losses]:
        """One score per transition, and the losses `[seed, module]` that train the module where `present`."""

    def visit(self, x: Tensor, processes: Processes) -> None:
        """Called once with every frame that is collected."""


def _means(losses: Losses, present: Tensor | None) -> Losses:
    return {name: (loss if present is None else loss * present).mean(-1) for name, loss in losses.items()}


class ICM(Curiosity):
    """The error of a forward model, in features learned by predicting the action (Pathak et al. 2017).

    Args:
        components: `[module, agent, action]`, true for the entries of u that exist.
    """

    def __init__(
        self, features: int, components: Tensor, discrete: bool, hidden: int, embedding_size: int, stream: Stream
    ) -> None:
        super().__init__()
        modules, actions = len(components), components[0].numel()
        self.encoder = mlp(features, (hidden, hidden), embedding_size, modules, stream)
        self.inverse_model = mlp(2 * embedding_size, (hidden,), actions, modules, stream)
        self.forward_model = mlp(embedding_size + actions, (hidden,), embedding_size, modules, stream)
        self._components: Tensor = nn.Buffer(components[:, None], persistent=False)
        self._discrete = discrete

    def forward(self, x: Tensor, u: Tensor, next_x: Tensor, present: Tensor | None = None) -> tuple[Tensor, Losses]:
        now, following = self.encoder(torch.cat([x, next_x], 2)).chunk(2, 2)
        # The forward loss reaches the encoder too, as nothing else would bound the features and with them the bonus.
        predicted = self.forward_model(torch.cat([now, u], -1))
        error = (predicted - following).square().sum(-1) / 2
        by_agent = self._components.shape[2:]
        guess = self.inverse_model(torch.cat([now, following], -1)).unflatten(-1, by_agent)
        played = u.unflatten(-1, by_agent)
        if self._discrete:
            inverse = -played * mask_logits(guess, self._components).log_softmax(-1)
        else:
            inverse = (guess - played).square() * self._components
        return error.detach(), _means({"icm_forward": error, "icm_inverse": inverse.sum((-2, -1))}, present)


class RND(Curiosity):
    """The error in predicting a fixed random network's view of the next input (Burda et al. 2018)."""

    def __init__(self, features: int, modules: int, hidden: int, embedding_size: int, stream: Stream) -> None:
        super().__init__()
        self.fixed = mlp(features, (hidden, hidden), embedding_size, modules, stream).requires_grad_(False)
        self.predictor = mlp(features, (hidden, hidden), embedding_size, modules, stream)

    def forward(self, x: Tensor, u: Tensor, next_x: Tensor, present: Tensor | None = None) -> tuple[Tensor, Losses]:
        error = (self.predictor(next_x) - self.fixed(next_x)).square().sum(-1)
        return error.detach(), _means({"rnd": error}, present)


class HashCounts(Curiosity):
    """1 / max(1, decay √n), where n counts visits to inputs with the same random sign bits (Tang et al. 2017)."""

    def __init__(self, features: int, modules: int, bits: int, decay: float, stream: Stream) -> None:
        super().__init__()
        self.decay = decay
        self.projection: Tensor = nn.Buffer(normal(stream.uniform(modules, features, bits)))
        require_memory("cpu", 4, counts=stream.size * modules * sum(PRIMES))
        self.counts: Tensor = nn.Buffer(torch.zeros(len(self.projection), modules, sum(PRIMES), dtype=torch.int32))
        self._powers: Tensor = nn.Buffer(2 ** torch.arange(bits), persistent=False)
        self._primes: Tensor = nn.Buffer(torch.tensor(PRIMES), persistent=False)

    def forward(self, x: Tensor, u: Tensor, next_x: Tensor, present: Tensor | None = None) -> tuple[Tensor, Losses]:
        visits = self.counts.gather(2, self._entries(self._keys(x))).unflatten(2, (-1, len(PRIMES))).amin(-1)
        return 1 / (self.decay * visits.to(x.dtype).sqrt()).clamp_min(1), {}

    def visit(self, x: Tensor, processes: Processes) -> None:
        entries = self._entries(processes.concatenate(self._keys(x), 2))
        self.counts.scatter_add_(2, entries, torch.ones_like(entries, dtype=torch.int32))

    def _keys(self, x: Tensor) -> Tensor:
        return ((x @ self.projection > 0) * self._powers).sum(-1)

    def _entries(self, keys: Tensor) -> Tensor:
        return (keys[..., None] % self._primes + self._primes.cumsum(0) - self._primes).flatten(2)
