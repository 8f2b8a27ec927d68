"""What policies and critics see beyond their agent's observation."""

from typing import NamedTuple

import torch
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.algorithms.parts.rollout import Rollout
from lightning_marl.data.batches import memory_key
from lightning_marl.data.collector import Collector
from lightning_marl.data.tabulation import Samples
from lightning_marl.functional.processes import Processes
from lightning_marl.policies.traces import REWARD_TRACES, own_first


class View(NamedTuple):
    """A critic may see `all_agents`' observations and the `clock`; both networks may see reward `traces`."""

    all_agents: bool
    clock: bool
    traces: bool


class ViewedRollout(Rollout):
    """A rollout whose networks get the inputs of a `View`."""

    def __init__(
        self, batch: TensorDictBase, seats: tuple[int, ...], collector: Collector, processes: Processes, view: View
    ) -> None:
        super().__init__(batch, seats, collector, processes)
        self._game, self._view = collector.game, view

    def _samples(self, step: TensorDictBase) -> Samples:
        samples, seats, view = super()._samples(step), self._seats, self._view
        seen, extras = samples.inputs, []
        if view.all_agents:
            everyone = Samples(step, tuple(range(self._game.num_agents)), self._table)
            seen = own_first(everyone.inputs.transpose(1, 2), seats, 2).transpose(1, 2).flatten(3)
        if view.traces:
            extras.append(step[(*memory_key(seats), REWARD_TRACES)].flatten(1, 2).transpose(1, 2))
            samples.inputs = _extended(samples.inputs, extras)
        if view.clock:
            elapsed = step["step_count"].flatten(1, 2)[:, None].to(seen.dtype) / self._game.horizon
            extras.append((2 * elapsed - 1).expand(-1, len(seats), -1, -1))
        self._critic_inputs[samples] = _extended(seen, extras) if view.all_agents or view.clock else samples.inputs
        return samples


def _extended(inputs: Tensor, extras: list[Tensor]) -> Tensor:
    return torch.cat([inputs.flatten(3), *extras], -1) if extras else inputs
