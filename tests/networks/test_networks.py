import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import conv2d, linear
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.functional.streams import Stream
from lightning_marl.networks.architectures import Networks
from lightning_marl.networks.steps import Step

pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")
SHAPE = (2, 4, 5)


def build(kind, agents=2, hidden=(6, 4), activation="tanh", outputs=5, filters=3, layout=None, **style):
    options = kind, None, None, hidden, activation, filters, False
    networks = Networks(SHAPE, lambda name: Stream([0, 1], name), *options, **style)
    return networks.policy("actor", outputs, agents, **layout or {}).double()


def inputs(*leading):
    return torch.randn(*leading, *SHAPE, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def parameters(network, seed, agent):
    parts = network.weights[seed, agent].split(network.sizes)
    return [part.view(shape) for part, shape in zip(parts, network.shapes, strict=True)]


def unrolled(network, x, first, weights=None):
    """The outputs for sequences `[seed, agent, env, time, ...]`, in which an episode begins where `first`."""
    weights = network.weights if weights is None else weights
    step = Step(x.flatten(2, 3).flatten(3), (0, 1))
    before, _ = network.states(step, first.expand(2, 1, *x.shape[2:4]), weights)
    return network.step(step.observation, before, weights=weights)[0].unflatten(2, x.shape[2:4])


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("hidden", [(), (6, 1, 4)])
@pytest.mark.parametrize(("outputs", "agents"), [(1, 2), (5, 2), (5, 1)])
def test_dense_layers_give_torchs_values_and_gradients(activation, hidden, outputs, agents):
    network, x = build("mlp", agents, hidden, activation, outputs), inputs(2, 2, 7).requires_grad_()
    own, y = parameters(network, 1, agents - 1), x[1, 1].flatten(1)
    for layer in range(0, len(own), 2):
        y = linear(getattr(y, activation)() if layer else y, own[layer].T, own[layer + 1][:, 0])

    def with_gradients(y):
        return y, torch.autograd.grad(y.sin().sum(), (x, network.weights))

    expected = with_gradients(y)
    assert_close(with_gradients(network(x)[1, 1]), expected)
    by_inputs, by_weights = torch.autograd.grad(
        network.frozen(x)[1, 1].sin().sum(), (x, network.weights), allow_unused=True
    )
    assert_close((by_inputs, by_weights), (expected[1][0], None))


def test_convolution_and_dense_layers_agree_with_torch():
    network, x = build("conv"), inputs(2, 2, 7)
    filters, bias, *dense = parameters(network, 1, 0)
    y = conv2d(x[1, 0], filters, bias).tanh().flatten(1)
    assert_close(network(x)[1, 0], linear(linear(linear(y, *dense[:2]).tanh(), *dense[2:4]).tanh(), *dense[4:]))


def torchs_lstm(from_input, bias, from_hidden):
    lstm = nn.LSTM(6, 4, batch_first=True).double()
    lstm.load_state_dict(dict(zip(lstm.state_dict(), (from_input, from_hidden, bias, 0 * bias), strict=True)))
    return lstm


def torchs_gru(*weights):
    gru = nn.GRU(6, 4, batch_first=True).double()
    gru.load_state_dict(dict(zip(gru.state_dict(), weights, strict=True)))
    return gru


@pytest.mark.parametrize(("kind", "torchs"), [("lstm", torchs_lstm), ("gru", torchs_gru)])
def test_a_recurrent_network_agrees_with_torch_and_forgets_when_an_episode_begins(kind, torchs):
    network, x = build(kind), inputs(2, 2, 3, 5)
    first, first_bias, *cell, head, head_bias = parameters(network, 0, 1)
    layer, encoded = torchs(*cell), linear(x[0, 1].flatten(2), first, first_bias).tanh()
    expected = linear(torch.cat([layer(encoded[:, :2])[0], layer(encoded[:, 2:])[0]], 1), head, head_bias)
    assert_close(unrolled(network, x, torch.arange(5) == 2)[0, 1], expected)


def test_our_lstm_cell_is_torchs():
    ours, theirs = lm.LSTMCell(5, 3).double(), nn.LSTMCell(5, 3).double()
    from_input, bias, from_hidden = ours.parameters()
    theirs.load_state_dict(dict(zip(theirs.state_dict(), (from_input, from_hidden, bias, 0 * bias), strict=True)))
    state, expected = ours.initial_state(4), None
    for x in inputs(3)[:, 0]:
        (y, state), expected = ours(x, state), theirs(x, expected)
        assert_close((y, state), (expected[0], torch.cat(expected, -1)))


def test_initial_weights_are_as_wide_as_torchs():
    first = parameters(build("mlp"), 0, 0)[0]
    assert 0.95 / 40**0.5 < first.abs().max() <= 1 / 40**0.5


def test_agents_and_seeds_share_nothing():
    network = build("mlp")
    assert len(network.weights[..., 0].unique()) == 4
    (gradient,) = torch.autograd.grad(network(inputs(2, 2, 3))[1, 0].sum(), network.weights)
    assert gradient.any(-1).tolist() == [[False, False], [True, False]]


def test_shared_weights_serve_every_agent():
    output = build("mlp", agents=1)(inputs(2, 1, 3).expand(-1, 3, -1, -1, -1, -1))
    assert torch.equal(output[:, 0], output[:, 2])


@pytest.mark.parametrize("kind", ["mlp", "conv", "lstm", "gru", "conv_lstm"])
def test_second_derivatives_match_finite_differences(kind):
    network = build(kind)

    def output(weights):
        if network.state_size:
            return unrolled(network, inputs(2, 2, 1, 3), torch.arange(3) == 0, weights)
        return network(inputs(2, 2, 3), weights=weights)

    assert torch.autograd.gradgradcheck(output, network.weights, fast_mode=True)


def test_padded_convolution_with_further_inputs_agrees_with_torch():
    network = build("conv", hidden=(), activation="relu", layout={"extra": 2, "last_bias": False}, padded=True)
    x = inputs(2, 2, 7)
    extra, (filters, bias, last) = x[..., 0, 0, :2] + 1, parameters(network, 1, 0)
    y = conv2d(x[1, 0], filters, bias, padding="same").relu().flatten(1)
    assert_close(network(x, extra)[1, 0], linear(torch.cat([y, extra[1, 0]], 1), last))


@pytest.mark.parametrize(("kind", "torch_shape"), [("mlp", (50, 40)), ("conv", (40, 2, 3, 3))])
def test_glorot_weights_are_as_wide_as_torchs_and_biases_are_zero(kind, torch_shape):
    matrix, bias, *_ = parameters(build(kind, hidden=(50,), filters=40, glorot=True), 0, 0)
    expected = nn.init.xavier_uniform_(torch.empty(torch_shape), generator=torch.Generator().manual_seed(0))
    assert matrix.abs().max().item() == pytest.approx(expected.abs().max().item(), rel=0.02)
    assert not bias.any()


def test_outputs_without_gradient_follow_every_way_of_changing_the_weights():
    network, x = build("mlp"), inputs(2, 2, 3)

    def cached_output_is_right():
        with torch.no_grad():
            cached = network(x)
        return torch.equal(cached, network(x))

    assert cached_output_is_right()
    network.load_state_dict({"weights": network.weights + 1})
    assert cached_output_is_right()
    network.float().double()
    assert cached_output_is_right()
    network = copy.deepcopy(network)
    network.weights.data.mul_(0.5)
    assert cached_output_is_right()
