"""What policies and critics see beyond their agent's observation."""

from typing import NamedTuple

import torch
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.algorithms.gradient.rollout import Rollout
from lightning_marl.data.batches import memory_key
from lightning_marl.data.collector import Collector
from lightning_marl.data.tabulation import Samples
from lightning_marl.data.traces import REWARD_TRACES, own_first
from lightning_marl.envs.table import state_table
from lightning_marl.functional.processes import Processes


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
        game = collector.game
        for samples, step in ((self.now, batch), (self.next, batch["next"])):
            seen, extras = samples.inputs, []
            if view.all_agents:
                everyone = Samples(step, tuple(range(game.num_agents)), state_table(game) if self._tabulated else None)
                seen = own_first(everyone.inputs, seats, 1).transpose(2, 3).flatten(3)
            if view.traces:
                extras.append(step[(*memory_key(seats), REWARD_TRACES)].flatten(1, 2).transpose(1, 2))
                samples.inputs = _extended(samples.inputs, extras)
            if view.clock:
                elapsed = step["step_count"].flatten(1, 2)[:, None].to(seen.dtype) / game.horizon
                extras.append((2 * elapsed - 1).expand(-1, len(seats), -1, -1))
            self._critic_inputs[samples] = _extended(seen, extras) if view.all_agents or view.clock else samples.inputs


def _extended(inputs: Tensor, extras: list[Tensor]) -> Tensor:
    return torch.cat([inputs.flatten(3), *extras], -1) if extras else inputs
