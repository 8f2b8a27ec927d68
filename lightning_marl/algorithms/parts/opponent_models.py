"""A shaper's models of the seats that other members of a line-up play."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.algorithms.parts.optimisation import Optimizer
from lightning_marl.algorithms.parts.rollout import Rollout
from lightning_marl.functional.compiling import compiled
from lightning_marl.functional.seats import take_seats
from lightning_marl.networks.network import Network

FOR_TABLES, FOR_NETWORKS = 0.1, 0.01


class OpponentModels(nn.Module):
    """Fits the rows that a shaper's actor has for those seats to their play, by maximum likelihood.

    The shaper's update takes these rows for the others' weights, so its estimators need not know of models.
    """

    starts_afresh = True

    def __init__(self, shaper: Algorithm, steps: int, lr: float | None) -> None:
        super().__init__()
        self._shaper, self._steps = [shaper], steps  # In a list it is no child, which a checkpoint would hold twice.
        self._places = [shaper.seats.index(seat) for seat in shaper.peer_seats]
        rows = [shaper.sharing.rows[place] if shaper.sharing.is_on else place for place in self._places]
        is_model = torch.tensor([row in rows for row in range(self._actor.weights.shape[1])])
        self._is_model: Tensor = nn.Buffer(is_model[:, None], persistent=False)
        is_table = getattr(getattr(shaper, "networks", None), "kind", None) == "table"
        self.lr = (FOR_TABLES if is_table else FOR_NETWORKS) if lr is None else lr
        self.optimizer = Optimizer(self._actor)

    def fit(self, batch: TensorDictBase) -> Tensor:
        """Returns the mean negative log-likelihood of the batch, `[seed]`, before the last step."""
        rollout = Rollout(batch, self._shaper[0])
        return [self._step(rollout) for _ in range(self._steps)][-1]

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Takes back the step that the shaper's rule makes in their name."""
        weights = self._actor.weights.data
        fitted = weights.clone()
        yield
        weights.copy_(torch.where(self._is_model, fitted, weights))

    @property
    def _actor(self) -> Network:
        actor: Network = self._shaper[0].get_submodule(self._shaper[0].acting_network)  # type: ignore[assignment]
        return actor

    @compiled
    def _step(self, rollout: Rollout) -> Tensor:
        loss = -take_seats(rollout.mean(rollout.scores(self._actor)[0]), self._places, 1)
        self.optimizer.minimize(loss, self.lr * self._is_model.to(loss.dtype))
        return loss.detach().mean(1)
