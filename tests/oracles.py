"""Slow, plain versions of the mathematics, which share no code with the package."""

import torch

PRISONERS = torch.tensor([[-1, -3, 0, -2], [-1, 0, -3, -2]], dtype=torch.float64)
PENNIES = torch.tensor([[1, -1, -1, 1], [-1, 1, 1, -1]], dtype=torch.float64)


class ExactDerivatives:
    """Derivatives by autograd of `objectives`: `[seed, agent, weight]` to `[seed, agent]`."""

    def __init__(self, objectives, weights):
        self.weights = weights.detach().requires_grad_()
        self.agents = range(weights.shape[1])
        values = objectives(self.weights)
        # full[i][:, j] is the gradient of agent i's objective in agent j's weights.
        self.full = [torch.autograd.grad(values[:, i].sum(), self.weights, create_graph=True)[0] for i in self.agents]
        self.gradient = torch.stack([self.full[i][:, i] for i in self.agents], 1).detach()

    def mixed(self, vector):
        return self._sum_over_others(lambda i, j: self.full[i][:, j] * vector[:, j].detach())

    def shaping(self, rate):
        rate = rate.expand_as(self.gradient)
        return self._sum_over_others(lambda i, j: self.full[j][:, j] * (rate[:, j] * self.full[i][:, j]).detach())

    def _sum_over_others(self, term):
        totals = [sum(term(i, j).sum() for j in self.agents if j != i) for i in self.agents]
        return torch.stack(
            [torch.autograd.grad(totals[i], self.weights, retain_graph=True)[0][:, i] for i in self.agents], 1
        )


def iterated_values(first_move, payoffs=PRISONERS, gamma=0.96):
    """Values `[seed, 2]` from P(move 0) `[seed, 2, 5]` after own-view CC, CD, DC, DD and at the start."""
    p, q = first_move[:, 0], first_move[:, 1, [0, 2, 1, 3, 4]]
    table = torch.stack([p * q, p * (1 - q), (1 - p) * q, (1 - p) * (1 - q)], -1)
    visits = torch.linalg.solve((torch.eye(4, dtype=p.dtype) - gamma * table[:, :4]).mT, table[:, 4])
    return visits @ payoffs.T


def dense_values(game, policy):
    """Values `[agent]` by one dense solve, differentiable in `policy` `[state, agent, action]`."""
    joint = policy[:, 0]
    for agent in range(1, policy.shape[1]):
        joint = (joint[:, :, None] * policy[:, agent, None]).flatten(1)
    states = len(joint)
    transitions = torch.tensor(game.transitions.toarray()).view(states, -1, states)
    chain = game.discount * torch.einsum("xj,xjy->xy", joint, transitions)
    reward = torch.einsum("xj,xjn->xn", joint, torch.tensor(game.reward))
    if game.horizon is None:
        value = torch.linalg.solve(torch.eye(states, dtype=joint.dtype) - chain, reward)
    else:
        value = sum(torch.linalg.matrix_power(chain, t) @ reward for t in range(game.horizon))
    return torch.tensor(game.start) @ value
