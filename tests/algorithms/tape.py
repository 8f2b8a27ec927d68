"""Recording the chance that enters an update, so that one process can replay what several saw."""

from contextlib import contextmanager
from dataclasses import astuple
from unittest.mock import patch

import torch
from tensordict import pad

from lightning_marl.algorithms.copg import PROBE_ENVS
from lightning_marl.algorithms.off_policy import OffPolicy
from lightning_marl.data.collector import Collector
from lightning_marl.data.replay_buffer import Transitions
from lightning_marl.networks.layers import Dropout


@contextmanager
def recording():
    """Yields lists of every batch collected (a second one in an iteration too), replay draw and dropout mask."""
    tape = {"batches": [], "draws": [], "masks": []}
    real_collect, real_draw, real_drop = Collector.collect, OffPolicy.draw, Dropout.__call__

    def collect(self, policies=None):
        batch = real_collect(self, policies)
        if self.num_envs != PROBE_ENVS:  # CoPG's check of the game enters no update
            tape["batches"].append(batch)
        return batch.clone()

    def draw(self, stream):
        steps, noise = real_draw(self, stream)
        tape["draws"].append((*astuple(steps), noise.clone()))
        return steps, noise

    def drop(self, x):
        tape["masks"].append(real_drop(self, torch.ones_like(x)))
        return x * tape["masks"][-1]

    with _replacing(collect, draw, drop):
        yield tape


@contextmanager
def replaying(tapes):
    """Serves the tapes' entries joined along their sample axes, and demands that all are used."""
    batches, draws, masks = (zip(*(tape[kind] for tape in tapes), strict=True) for kind in tapes[0])

    def collect(self, policies=None):
        parts = next(batches)
        steps = max(part.shape[2] for part in parts)
        return torch.cat([pad(part, [0, 0, 0, 0, 0, steps - part.shape[2]]) for part in parts], 1)

    def draw(self, stream):
        *steps, noise = (None if parts[0] is None else torch.cat(parts, 2) for parts in zip(*next(draws), strict=True))
        return Transitions(*steps), noise

    def drop(self, x):
        parts = next(masks)
        (sample_axis,) = (axis for axis in range(x.ndim) if parts[0].shape[axis] != x.shape[axis])
        return x * torch.cat(parts, sample_axis)

    with _replacing(collect, draw, drop):
        yield
    assert not [*batches, *draws, *masks]


@contextmanager
def _replacing(collect, draw, drop):
    with (
        patch.object(Collector, "collect", collect),
        patch.object(OffPolicy, "draw", draw),
        patch.object(Dropout, "__call__", drop),
    ):
        yield
