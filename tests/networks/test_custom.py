"""A user's own module, through `lm.stack` and the options `network` and `critic_network`."""

import math
import pickle
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.errors import OptionError
from lightning_marl.functional.streams import Stream
from lightning_marl.networks.steps import Step
from tests.algorithms.gradient_parts import step_of
from tests.networks.own import Net, Recurrent
from tests.toys import train

# PyTorch warns of an operation that it runs once per seed and agent.
pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")
SHAPE, OUTPUTS = (4, 3, 3), 5  # as in the game


def game():
    return lm.CoinGame(grid_size=3, horizon=4)


def draws(*shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def around(*layers):
    """A factory of modules that have these layers, on 6 features, between two dense ones."""
    return lambda shape, outputs: nn.Sequential(
        nn.Flatten(), nn.Linear(math.prod(shape), 6), *(layer() for layer in layers), nn.Linear(6, outputs)
    )


class Tied(nn.Module):
    """One matrix in two layers, and one layer under two names."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(6, 6), nn.Linear(6, 6)
        self.second.weight, self.third = self.first.weight, self.first

    def forward(self, x):
        return self.third(self.second(self.first(x).tanh()).tanh())


class Constants(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift, self.order = nn.Buffer(torch.arange(6.0)), nn.Buffer(torch.arange(6).flip(0))
        self.frozen = nn.Parameter(torch.arange(1.0, 7), requires_grad=False)

    def forward(self, x):
        return (x * self.frozen + self.shift)[:, self.order]


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(2, 2, 4, dropout=0, batch_first=True)

    def forward(self, x):
        return self.layer(x.unflatten(1, (3, 2))).flatten(1)


def convolutional(shape, outputs):
    return nn.Sequential(nn.Conv2d(shape[0], 2, 2), nn.GroupNorm(1, 2), nn.Flatten(), nn.Linear(8, outputs))


def lazy(shape, outputs):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(outputs))


MODULES = {
    "class": Net,
    "tied": around(Tied),
    "constants": around(Constants),
    "layer_norm": around(lambda: nn.LayerNorm(6)),
    "attention": around(Attention),
    "convolution": convolutional,
    "cells": around(lambda: nn.GRUCell(6, 6, bias=False), lambda: nn.RNNCell(6, 6)),
}


def plain_copy(factory, network, outputs=OUTPUTS, shape=SHAPE):
    """The module with the weights of seed 1 and agent 0, and its trainable parameters."""
    module = factory(shape, outputs).double()
    if factory is lazy:
        module(draws(1, *shape))
    parameters = [each for each in module.parameters() if each.requires_grad]
    nn.utils.vector_to_parameters(network.weights.detach()[1, 0], parameters)
    return module, parameters


def assert_same_with_gradients(y, network, expected, parameters):
    (ours,) = torch.autograd.grad(y.sin().sum(), network.weights)
    theirs = torch.cat([each.flatten() for each in torch.autograd.grad(expected.sin().sum(), parameters)])
    assert_close((y, ours[1, 0]), (expected, theirs))
    assert ours.any(-1).tolist() == [[False, False], [True, False]]


@pytest.mark.parametrize(
    ("name", "way"), [*((name, way) for name in MODULES for way in ("stack", "option")), ("lazy", "option")]
)
def test_outputs_and_gradients_are_those_of_the_plain_module(name, way):
    factory, x = MODULES.get(name, lazy), draws(2, 2, 5, *SHAPE)
    if way == "stack":
        network = lm.stack(lambda: factory(SHAPE, OUTPUTS), 2, Stream([0, 1], "test")).double()
    else:
        network = lm.GDA(game(), network=factory, standardize_observations=False, seeds=2).double().actor
    module, parameters = plain_copy(factory, network)
    assert_same_with_gradients(network(x)[1, 0], network, module(x[1, 0]), parameters)
    assert list(network.state_dict()) == ["weights"]
    with torch.no_grad():
        assert_close(network.eval()(x)[1, 0], module(x[1, 0]))


def test_a_critic_is_the_plain_module_on_flat_inputs():
    network = lm.GDA(game(), critic_network=Net, standardize_observations=False, seeds=2).double().critic.network
    x, (module, _) = draws(2, 2, 5, 36), plain_copy(Net, network, outputs=1, shape=(36,))
    assert_close(network(x)[1, 0], module(x[1, 0]))


def test_a_recurrent_module_starts_every_episode_from_its_learned_state():
    network = lm.GDA(game(), network=Recurrent, standardize_observations=False, seeds=2).double().actor
    x, first = draws(2, 2, 3, 5, *SHAPE), torch.tensor([True, False, False, True, False])
    module, parameters = plain_copy(Recurrent, network)
    expected, state = [], None
    for time, begins in enumerate(first):
        y, state = module(x[1, 0, :, time], module.initial_state(3) if begins else state)
        expected.append(y)
    step = Step(x.flatten(2, 3).flatten(3), (0, 1))
    before, _ = network.states(step, first.expand(2, 1, 3, 5), network.weights)
    y = network.step(step.observation, before)[0][1, 0]
    assert_same_with_gradients(y, network, torch.stack(expected, 1).flatten(0, 1), parameters)


class Drawn(Net):
    """Takes initial weights from every global generator."""

    def __init__(self, observation_shape, outputs):
        super().__init__(observation_shape, outputs)
        self.drawn = nn.Parameter(torch.tensor([random.random(), np.random.rand()]))


def global_random_state():
    return torch.get_rng_state().tolist(), pickle.dumps(np.random.get_state()), random.getstate()


@pytest.mark.parametrize("network", [Drawn, lazy, "conv_lstm"])
def test_initial_weights_depend_on_the_seed_alone_and_draw_nothing_globally(network):
    def weights(**options):
        state, model = global_random_state(), lm.GDA(game(), network=network, **{"critic_network": Net} | options)
        assert global_random_state() == state
        return model.actor.weights, model.critic.network.weights

    company = weights(seed=5, seeds=3)
    torch.rand(1), np.random.rand(), random.random()
    assert_close(weights(seed=6), [each[1:2] for each in company], rtol=0, atol=0)
    assert torch.equal(weights(seed=6, critic_network=None)[0], company[0][1:2])
    assert company[0][..., 0].unique().numel() == company[0][..., -1].unique().numel() == 6


def test_stacked_networks_start_alike_in_any_order():
    def built(*names):
        return {name: lm.stack(lambda: Drawn(SHAPE, 2), 2, Stream([3], name)).weights for name in names}

    weights = built("first", "second")
    assert_close(built("second", "first"), weights, rtol=0, atol=0)
    assert (weights["first"] != weights["second"]).all()


def as_built_in(network):
    """The weights of `Net`, whose matrices are those of the built-in `mlp` transposed."""
    parts = network.unpack(network.weights.detach(), network.weights.shape[1])
    return torch.cat([(each.mT if each.ndim == 3 else each).flatten(1) for each in parts], 1).view_as(network.weights)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (lm.MAVPG, {"rule": ["sos", "cgd"], "rms": False, "lr": 0.3, "tabulate": False}),
        (lm.MAVPG, {"rule": ["sos", "cgd"], "rms": False, "lr": 0.3, "tabulate": True}),
        (lm.MAVPG, {"rule": ["lola_full", "cgd"], "rms": False, "lr": 0.01, "exact": True}),
        (lm.LOLADiCE, {"optimizer": "sgd", "lr": 0.3}),
        (lm.LIO, {"lr": 0.3, "gift_optimizer": "sgd", "gift_lr": 1.0, "see_gifts": False}),
    ],
)
def test_second_order_methods_step_as_with_the_built_in_network_of_equal_weights(kind, options):
    common = {"hidden": [6], "activation": "tanh", "seeds": 2, "num_envs": 8, **options}
    own, usual = (kind(lm.make_game("ipd", horizon=4), network=each, **common).double() for each in (Net, None))
    usual.actor.weights.data[:] = as_built_in(own.actor)
    for _ in range(2):
        assert step_of(own).any()
    assert own.collector.tabulate == options.get("tabulate", usual.collector.tabulate)
    assert_close(own.state_dict() | {"actor.weights": as_built_in(own.actor)}, train(usual, 2).state_dict())


@pytest.mark.parametrize("name", ["tied", "attention", "convolution"])
def test_second_derivatives_match_finite_differences(name):
    network, x = lm.stack(lambda: MODULES[name](SHAPE, 2), 1, Stream([0], "test")).double(), draws(1, 2, 3, *SHAPE)
    assert torch.autograd.gradgradcheck(lambda weights: network(x, weights=weights), network.weights, fast_mode=True)


class Branch(nn.Module):
    def forward(self, x):
        return x if x.sum() > -1e9 else -x


class Noise(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)


class Forgetful(Recurrent):
    def forward(self, observation, state):
        return super().forward(observation, state)[0]


class Shrinking(Recurrent):
    def forward(self, observation, state):
        y, state = super().forward(observation, state)
        return y, state[:, :2]


@pytest.mark.parametrize("option", ["network", "critic_network"])
@pytest.mark.parametrize(
    ("network", "words"),
    [
        (lambda shape, outputs: Net(shape, 9), r"shape \[7, [15]\] as its output .* but gives \[7, 9\]"),
        (around(lambda: nn.LSTM(6, 6)), "nn.LSTM. Use lightning_marl.LSTMCell"),
        (around(lambda: nn.LSTMCell(6, 6)), "nn.LSTMCell. Use lightning_marl.LSTMCell"),
        (around(lambda: nn.GRU(6, 6)), "nn.GRU. Use nn.GRUCell"),
        (around(nn.Dropout), "nn.Dropout. .* set its p to 0"),
        (around(lambda: nn.BatchNorm1d(6)), "nn.BatchNorm1d. .* Use nn.LayerNorm"),
        (around(Branch), "no branch on a value"),
        (around(Noise), "no random numbers"),
        (around(lambda: nn.Linear(5, 6)), "failed on observations of shape"),
        (Net(SHAPE, OUTPUTS), "takes a class, or a function .* not a Net"),
        (lambda shape, outputs: nn.Flatten(), "no parameter to train"),
        (lambda: nn.Linear(1, 1), "could not be built with observation_shape"),
        (Forgetful, "must return outputs and the state"),
        (Shrinking, r"shape \[7, 4\] as its next state .* but gives \[7, 2\]"),
        ("transformer", "takes mlp, conv"),
    ],
)
def test_a_module_that_cannot_work_is_refused_when_the_algorithm_is_built(option, network, words):
    with pytest.raises(OptionError, match=words) as refusal:
        lm.PPO(game(), **{option: network})
    assert refusal.value.option == option


@pytest.mark.parametrize(("layer", "words"), [(nn.Dropout, "nn.Dropout"), (lambda: nn.GRU(6, 6), "Use nn.GRUCell")])
def test_stack_refuses_the_same_layers(layer, words):
    with pytest.raises(OptionError, match=words):
        lm.stack(lambda: around(layer)(SHAPE, 2), 2, Stream([0], "test"))
