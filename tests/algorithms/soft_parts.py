"""Small learners of the reasoning family, and their networks one at a time."""

import copy

import torch

import lightning_marl as lm
from lightning_marl.functional.streams import Stream, normal
from tests.algorithms.replay_parts import Scramble

SMALL = {"hidden": (6, 5), "activation": "tanh", "num_envs": 4, "rollout_steps": 5, "batch_size": 12, "seeds": 2}
FEW = {"particles": 6, "value_particles": 3, "particle_stride": 3}
WIDTHS = (2, 1, 2)
METHODS = {
    "ddpg_om": (lm.DDPGOM, {}),
    "ddpg_tom": (lm.DDPGOM, {"theory_of_mind": True}),
    "masac": (lm.MASAC, {}),
    "masql": (lm.MASQL, FEW),
    "pr2": (lm.GR2, FEW | {"k": 0}),
    "gr2": (lm.GR2, FEW),
    "rommeo": (lm.ROMMEO, {}),
    **{name: (lm.SteinTeam, FEW | {"wiring": name}) for name in ("jsql", "gpf", "agpf", "ccf", "accf")},
}


def uneven_game():
    """Three agents whose observations and actions differ in width, with terminations and truncations."""
    return Scramble(widths=(3, 2, 3), actions=WIDTHS, discrete=False)


def build(name, game=None, **options):
    kind, usual = METHODS[name]
    return kind(game or uneven_game(), **SMALL | usual | options).double()


def ready(name, game=None, **options):
    """A learner whose networks all differ, with one round's steps and noise."""
    model = build(name, game, **options)
    generator = torch.Generator().manual_seed(0)
    for weights in model.parameters():
        weights.data += 0.3 * torch.randn(weights.shape, generator=generator)
    batch = model.collector.collect()
    model.buffer.add(model.buffer.rows.pack(batch, model.stored_rewards(batch)))
    return model, *model.draw(Stream(model.seeds, "test", dtype=torch.float64))


def one_round(name, **options):
    """The learner before and after a round, and that round's steps, noise and metrics."""
    model, steps, noise = ready(name, **options)
    before = copy.deepcopy(model)
    return before, model, steps, noise, model.learn(steps, noise, 1)


def alone(network, row, seed=1):
    """One network of a stack as a function of vectors, computed without the stack's own code."""

    def forward(*inputs):
        x, rest = torch.cat(inputs), network.weights[seed, row]
        for layer in network.layers:
            matrix, offset, rest = rest.tensor_split([size := layer.inputs * layer.outputs, size + layer.outputs])
            x = x @ matrix.view(layer.inputs, layer.outputs) + offset
            x = x.tanh() if layer.activation else x
        return x

    return forward


def exists(*seats):
    return torch.tensor([float(k < WIDTHS[seat]) for seat in seats for k in range(max(WIDTHS))], dtype=torch.float64)


def others_of(seat):
    return [other for other in range(len(WIDTHS)) if other != seat]


class Head:
    """A squashed Gaussian from `torch.distributions`, over the components that exist."""

    def __init__(self, raw, mask):
        mean, log_scale = raw.chunk(2)
        self.normal, self.mask = torch.distributions.Normal(mean, log_scale.clamp(-20, 2).exp() + 0.01), mask
        self.penalty = (mean[mask > 0].square().mean() + log_scale.clamp(-20, 2)[mask > 0].square().mean()) / 2

    def draw(self, uniform):
        return (self.normal.loc + self.normal.scale * normal(uniform)).tanh() * self.mask

    def log(self, action):
        return ((self.normal.log_prob(action.atanh()) - (1 - action.square()).log()) * self.mask).sum()
