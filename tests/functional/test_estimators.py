import itertools

import pytest
import torch
from torch.testing import assert_close

from lightning_marl.functional.estimators import SampledDerivatives
from lightning_marl.functional.processes import Processes
from lightning_marl.functional.returns import Episodes
from tests.oracles import PRISONERS, ExactDerivatives, iterated_values

GAMMA = 0.96


def test_known_derivatives_of_the_prisoners_dilemma():
    exact = ExactDerivatives(lambda logits: iterated_values(logits.sigmoid()), torch.zeros(1, 2, 5).double())
    assert exact.full[0][0].flatten().tolist() == pytest.approx([-1.5] * 4 + [-0.25] + [3] * 4 + [0.5])
    columns = [exact.mixed(unit.view(1, 2, 5))[0, 0, 0].item() for unit in torch.eye(10).double()[5:]]
    assert columns == pytest.approx([0.18, -0.54, 0.18, -0.54, -0.03])


@pytest.mark.parametrize("agents", [2, 3])
@pytest.mark.parametrize("in_one_row", [False, True])
def test_over_all_trajectories_the_estimates_are_exact(agents, in_one_row):
    """Every 3-step trajectory, weighted by its probability, with an arbitrary state baseline."""
    generator, joint_actions = torch.Generator().manual_seed(agents), 2**agents

    def random(*shape):
        return torch.randn(*shape, dtype=torch.float64, generator=generator)

    payoffs = PRISONERS if agents == 2 else random(agents, joint_actions)
    joint = torch.tensor(list(itertools.product(range(joint_actions), repeat=3)))
    state = torch.cat([torch.full((len(joint), 1), joint_actions), joint[:, :-1]], 1)
    move = torch.stack([joint >> (agents - 1 - agent) & 1 for agent in range(agents)])
    discounts = GAMMA ** torch.arange(3, dtype=torch.float64)
    to_go = (payoffs[:, joint] * discounts).flip(-1).cumsum(-1).flip(-1)

    def scores(logits):
        return torch.nn.functional.logsigmoid(logits[:, :, state] * (1 - 2 * move))

    def objectives(logits):
        return (scores(logits).sum((1, 3)).exp()[:, None] * to_go[..., 0]).sum(-1)

    logits = random(2, agents, joint_actions + 1).requires_grad_()
    log_prob = scores(logits)
    probability = log_prob.detach().sum((1, 3), keepdim=True).exp()
    advantage = probability * (to_go - discounts * random(agents, joint_actions + 1)[:, state])
    episodes = Episodes()
    if in_one_row:
        log_prob, advantage = log_prob.flatten(2)[:, :, None], advantage.flatten(2)[:, :, None]
        episodes = Episodes(torch.arange(3 * len(joint)) % 3 == 2)
    sampled = SampledDerivatives(log_prob, advantage, logits, episodes, 0 * logits.sum(), Processes())
    exact, vector = ExactDerivatives(objectives, logits), random(*logits.shape)

    assert_close(sampled.gradient, exact.gradient, rtol=0, atol=1e-12)
    assert_close(sampled.mixed(vector), exact.mixed(vector), rtol=0, atol=1e-12)
    assert_close(sampled.shaping(vector.abs()), exact.shaping(vector.abs()), rtol=0, atol=1e-12)
