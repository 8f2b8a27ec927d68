from functools import partial

import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.algorithms.parts.optimisation import Optimizer
from lightning_marl.functional.streams import Stream

TORCHS = {
    "adam": partial(torch.optim.Adam, eps=1e-3),
    "rmsprop": partial(torch.optim.RMSprop, eps=1e-3, alpha=0.9),
    "sgd": torch.optim.SGD,
}


@pytest.mark.parametrize("clip", [None, 0.5])
@pytest.mark.parametrize("method", TORCHS)
def test_each_row_steps_as_under_torchs_optimiser_with_its_own_rate(method, clip):
    networks = [lm.mlp(inputs, [], 2, 3, Stream([0, 1], "test")).double() for inputs in (1, 4)]
    starts = [network.weights.detach().clone() for network in networks]
    lr = torch.tensor([[0.1, 0.02, 0], [0.3, 0.05, 0.01]], dtype=torch.float64)

    def loss(parts, step):
        return sum((3 * weights + step).sin().sum(-1) for weights in parts)

    optimizer = Optimizer(*networks, method=method, clip=clip, eps=1e-3, rms_decay=0.9)
    for step in range(5):
        optimizer.minimize(loss([network.weights for network in networks], step), lr[..., None])

    for seed, agent in torch.cartesian_prod(torch.arange(2), torch.arange(3)).tolist():
        row = [start[seed, agent].clone().requires_grad_() for start in starts]
        theirs = TORCHS[method](row, lr=lr[seed, agent].item())
        for step in range(5):
            theirs.zero_grad()
            loss(row, step).backward()
            for weights in row if clip else ():
                torch.nn.utils.clip_grad_norm_(weights, clip)
            theirs.step()
        within = 1e-6 if clip else 1e-12  # PyTorch adds 1e-6 to the norm that it clips by.
        assert_close([network.weights[seed, agent] for network in networks], row, rtol=0, atol=within)
