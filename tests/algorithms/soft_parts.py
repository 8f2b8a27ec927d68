"""Small learners of the reasoning family, and their networks one at a time."""

import copy

import torch

import lightning_marl as lm
from lightning_marl.algorithms.parts.critic import Critic
from lightning_marl.functional.streams import normal
from tests.algorithms.replay_parts import RAW, Scramble, record

SMALL = {"hidden": (6, 5), "activation": "tanh", "num_envs": 4, "rollout_steps": 5, "batch_size": 12, "seeds": 2}
SMALL |= {"seed": 1}  # whose batch holds terminations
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
    return kind(game or uneven_game(), **SMALL | RAW | usual | options).double()


def scrambled(name, game=None, **options):
    """A learner whose networks all differ, as do the units of its critics."""
    model, generator = build(name, game, **options), torch.Generator().manual_seed(0)
    for weights in model.parameters():
        weights.data += 0.3 * torch.randn(weights.shape, generator=generator)
    for critic in (each for each in model.children() if isinstance(each, Critic)):
        critic.mean.normal_(generator=generator)
        critic.std.uniform_(0.5, 2, generator=generator)
    return model


def one_round(name, **options):
    """The learner before and after its first round, and that round's steps, noise and metrics."""
    model = scrambled(name, updates_per_step=1, **options)
    before, rounds = copy.deepcopy(model), record(model)
    metrics = model.update(model.collector.collect())
    return before, model, *rounds[0], metrics


def first_gradient(optimizer):
    """That of Adam's only step so far."""
    return optimizer.mean / 0.1


def alone(network, row, seed=1):
    """One network of a stack as a function of vectors, computed without the stack's own code."""
    if isinstance(network, Critic):
        seat, output = row % network.mean.shape[1], alone(network.network, row, seed)
        return lambda *inputs: network.mean[seed, seat] + network.std[seed, seat] * output(*inputs)

    def forward(*inputs):
        x, rest = torch.cat(inputs), network.weights[seed, row]
        for outputs in SMALL["hidden"]:
            matrix, offset, rest = rest.tensor_split([size := len(x) * outputs, size + outputs])
            x = (x @ matrix.view(len(x), outputs) + offset).tanh()
        last = rest.view(len(x) + 1, -1)
        return x @ last[:-1] + last[-1]

    return forward


def exists(*seats):
    return torch.tensor([float(k < WIDTHS[seat]) for seat in seats for k in range(max(WIDTHS))], dtype=torch.float64)


def others_of(seat):
    return [[1, 2], [2, 0], [0, 1]][seat]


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
