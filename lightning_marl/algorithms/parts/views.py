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


class ExtraInputs(NamedTuple):
    """A critic may see `all_agents`' observations and the `clock`; both networks may see reward `traces`."""

    all_agents: bool
    clock: bool
    traces: bool


class ExtendedRollout(Rollout):
    """A rollout whose networks also get `ExtraInputs`."""

    def __init__(
        self,
        batch: TensorDictBase,
        seats: tuple[int, ...],
        collector: Collector,
        processes: Processes,
        extra: ExtraInputs,
    ) -> None:
        super().__init__(batch, seats, collector, processes)
        self._game, self._extra = collector.game, extra

    def _samples(self, step: TensorDictBase) -> Samples:
        samples, seats, extra = super()._samples(step), self._seats, self._extra
        observed, columns = samples.inputs, []
        if extra.all_agents:
            everyone = Samples(step, tuple(range(self._game.num_agents)), self._table)
            observed = own_first(everyone.inputs.transpose(1, 2), seats, 2).transpose(1, 2).flatten(3)
        if extra.traces:
            columns.append(step[(*memory_key(seats), REWARD_TRACES)].flatten(1, 2).transpose(1, 2))
            samples.inputs = _extended(samples.inputs, columns)
        if extra.clock:
            elapsed = step["step_count"].flatten(1, 2)[:, None].to(observed.dtype) / self._game.horizon
            columns.append((2 * elapsed - 1).expand(-1, len(seats), -1, -1))
        if extra.all_agents or extra.clock:
            self._critic_inputs[samples] = _extended(observed, columns)
        return samples


def _extended(inputs: Tensor, columns: list[Tensor]) -> Tensor:
    return torch.cat([inputs.flatten(3), *columns], -1) if columns else inputs
