"""Recording the randomness that enters an update, so that one process can replay what several saw."""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from tensordict import pad

from lightning_marl.algorithms.copg import PROBE_ENVS
from lightning_marl.data.collector import Collector
from lightning_marl.data.replay_buffer import ReplayBuffer
from lightning_marl.networks.dense import Dropout
from lightning_marl.networks.steps import Step


@contextmanager
def recording():
    """Yields lists of every batch collected (a second one in an iteration too), replay sample, noise and mask."""
    tape = {"batches": [], "samples": [], "noise": [], "masks": []}
    real_collect, real_sample = Collector.collect, ReplayBuffer.sample
    real_uniform, real_drop = Step.uniform, Dropout.__call__

    def collect(self, policies=None):
        batch = real_collect(self, policies)
        if self.num_envs != PROBE_ENVS:  # CoPG's check of the game enters no update
            tape["batches"].append(batch)
        return batch.clone()

    def sample(self, *arguments):
        tape["samples"].append(real_sample(self, *arguments))
        return tape["samples"][-1].clone()

    def uniform(self, *arguments):
        tape["noise"].append(real_uniform(self, *arguments))
        return tape["noise"][-1].clone()

    def drop(self, x):
        tape["masks"].append(real_drop(self, torch.ones_like(x)))
        return x * tape["masks"][-1]

    with _replacing(collect, sample, uniform, drop):
        yield tape


@contextmanager
def replaying(tapes):
    """Serves the tapes' entries joined along their sample axes, and demands that all are used."""
    batches, samples, noise, masks = (zip(*(tape[kind] for tape in tapes), strict=True) for kind in tapes[0])

    def collect(self, policies=None):
        parts = next(batches)
        steps = max(part.shape[2] for part in parts)
        return torch.cat([pad(part, [0, 0, 0, 0, 0, steps - part.shape[2]]) for part in parts], 1)

    def sample(self, stream, count, length):
        joined = torch.cat(next(samples), 1)
        assert joined.shape[1:] == (count, length)
        return joined

    def uniform(self, *arguments):
        return torch.cat(next(noise), 2)

    def drop(self, x):
        parts = next(masks)
        (sample_axis,) = (axis for axis in range(x.ndim) if parts[0].shape[axis] != x.shape[axis])
        return x * torch.cat(parts, sample_axis)

    with _replacing(collect, sample, uniform, drop):
        yield
    assert not [*batches, *samples, *noise, *masks]


@contextmanager
def _replacing(collect, sample, uniform, drop):
    with (
        patch.object(Collector, "collect", collect),
        patch.object(ReplayBuffer, "sample", sample),
        patch.object(Step, "uniform", uniform),
        patch.object(Dropout, "__call__", drop),
    ):
        yield
