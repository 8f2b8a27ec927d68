import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lightning_marl.functional.streams import Stream
from lightning_marl.networks.architectures import Architecture
from lightning_marl.networks.layers import Bypass, Convolution, Dense
from lightning_marl.networks.network import Network

SHAPE = (2, 4, 5)


def build(kind, agents=2):
    return Architecture(kind, SHAPE, (6, 4), "tanh", 3).policy(5, agents, Stream([0, 1], "test")).double()


def inputs(*leading):
    return torch.randn(*leading, *SHAPE, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def matrices(network, seed, agent):
    shapes = [shape for layer in network.layers for shape in layer.shapes]
    parts = network.weights[seed, agent].split([rows * columns for rows, columns in shapes])
    return [part.view(shape[::-1] if shape[1] == 1 else shape) for part, shape in zip(parts, shapes, strict=True)]


def test_convolution_and_dense_layers_agree_with_torch():
    network, x = build("conv"), inputs(2, 2, 7)
    filters, bias, *dense = matrices(network, 1, 0)
    y = nn.functional.conv2d(x[1, 0], filters.T.view(3, 2, 3, 3), bias[0]).tanh().flatten(1)
    y = ((y @ dense[0] + dense[1]).tanh() @ dense[2] + dense[3]).tanh() @ dense[4] + dense[5]
    assert_close(network(x)[1, 0], y)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize(("kind", "hidden"), [("mlp", ()), ("mlp", (6, 1, 4)), ("conv", (4,))])
@pytest.mark.parametrize(("outputs", "agents"), [(1, 2), (5, 2), (5, 1)])
def test_first_order_gives_the_values_and_gradients_of_autograd(activation, kind, hidden, outputs, agents):
    network = Architecture(kind, SHAPE, hidden, activation, 3).policy(outputs, agents, Stream([0, 1], "test")).double()
    x, frozen = inputs(2, 2, 7).requires_grad_(), 2 * network.weights.detach()

    def results(run):
        y = run(x)
        by_weights = torch.autograd.grad(run(x.detach()).sin().sum(), network.weights)
        by_inputs = torch.autograd.grad(run(x, frozen).sin().sum(), x)
        return y, torch.autograd.grad(y.sin().sum(), (x, network.weights)), by_weights, by_inputs

    assert_close(results(network.first_order), results(network.forward))


def test_first_order_refuses_a_second_derivative_and_weights_that_have_moved():
    network = build("mlp")
    loss = network.first_order(inputs(2, 2, 7)).square().sum()
    (gradient,) = torch.autograd.grad(loss, network.weights, create_graph=True)
    with pytest.raises(RuntimeError, match="twice"):
        gradient.sum().backward()
    network.weights.detach().add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_lstm_agrees_with_torch_and_forgets_after_done():
    network, x = build("lstm"), inputs(2, 2, 3, 5)
    first, first_bias, to_gates, bias, recurrent, head, head_bias = matrices(network, 0, 1)
    weights = {
        "weight_ih_l0": to_gates.T,
        "weight_hh_l0": recurrent.T,
        "bias_ih_l0": bias[0],
        "bias_hh_l0": 0 * bias[0],
    }
    lstm = nn.LSTM(6, 4, batch_first=True).double()
    lstm.load_state_dict(weights)
    encoded = (x[0, 1].flatten(2) @ first + first_bias).tanh()
    expected = torch.cat([lstm(encoded[:, :2])[0], lstm(encoded[:, 2:])[0]], 1) @ head + head_bias
    done = (torch.arange(5) == 1).expand(2, 1, 3, 5)
    assert_close(network.unroll(x, torch.zeros(2, 2, 3, 8).double(), done)[0][0, 1], expected)


def test_initial_weights_are_as_wide_as_torchs():
    first = matrices(build("mlp"), 0, 0)[0]
    assert 0.95 / 40**0.5 < first.abs().max() <= 1 / 40**0.5


def test_agents_and_seeds_share_nothing():
    network = build("mlp")
    assert len(network.weights[..., 0].unique()) == 4
    (gradient,) = torch.autograd.grad(network(inputs(2, 2, 3))[1, 0].sum(), network.weights)
    assert gradient.any(-1).tolist() == [[False, False], [True, False]]


def test_shared_weights_serve_every_agent():
    output = build("mlp", agents=1)(inputs(2, 1, 3).expand(-1, 3, -1, -1, -1, -1))
    assert torch.equal(output[:, 0], output[:, 2])


@pytest.mark.parametrize("kind", ["mlp", "conv", "lstm", "conv_lstm"])
def test_second_derivatives_match_finite_differences(kind):
    network = build(kind)

    def output(weights):
        if "lstm" in kind:
            return network.unroll(inputs(2, 2, 1, 3), torch.zeros(2, 2, 1, 8).double(), weights=weights)[0]
        return network(inputs(2, 2, 3), weights)

    assert torch.autograd.gradgradcheck(output, network.weights, fast_mode=True)


def test_padded_convolution_with_a_bypass_agrees_with_torch():
    convolution = Convolution(18, 3, "relu", plane=SHAPE[1:], padded=True)
    layers = [Bypass(convolution, 2), Dense(convolution.size + 2, 4, bias=False)]
    network, x = Network(layers, 2, Stream([0, 1], "test")).double(), inputs(2, 2, 7)
    extra = x[..., 0, 0, :2] + 1
    filters, bias, last = matrices(network, 1, 0)
    y = nn.functional.conv2d(x[1, 0], filters.T.view(3, 2, 3, 3), bias[0], padding="same").relu().flatten(1)
    assert_close(network(torch.cat([x.flatten(3), extra], -1))[1, 0], torch.cat([y, extra[1, 0]], 1) @ last)


@pytest.mark.parametrize(
    ("layer", "torch_shape"),
    [(Dense(30, 50, glorot=True), (50, 30)), (Convolution(27, 40, glorot=True, plane=(5, 5)), (40, 3, 3, 3))],
)
def test_glorot_weights_are_as_wide_as_torchs_and_biases_are_zero(layer, torch_shape):
    matrix, bias = matrices(Network([layer], 1, Stream([0], "test")), 0, 0)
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
