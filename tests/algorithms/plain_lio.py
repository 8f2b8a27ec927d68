"""The family's mathematics for one seed, one agent, one episode and one step at a time."""

from dataclasses import dataclass

import torch


def forward(network, weights, x):
    """A ReLU network of Dense layers, from its flat weights."""
    for layer in network.layers:
        matrix, weights = weights.split([layer.inputs * layer.outputs, len(weights) - layer.inputs * layer.outputs])
        x = x @ matrix.view(layer.inputs, layer.outputs)
        if layer.bias:
            x, weights = x + weights[: layer.outputs], weights[layer.outputs :]
        x = x.relu() if layer.activation else x
    return x


@dataclass
class Step:
    """`seen` and `following` are each agent's whole network input before and after."""

    seen: torch.Tensor
    following: torch.Tensor
    action: list
    reward: torch.Tensor
    terminated: bool
    memory: dict


def episodes_of(batch, seed=0):
    def inputs(step):
        memory = step.get(("memory", "seat_0"), {})
        context = [memory[name] for name in ("given", "traces") if name in memory]
        return torch.cat([step["agents", "observation"].flatten(1), *context], -1)

    return [
        [
            Step(
                inputs(step),
                inputs(step["next"]),
                step["agents", "action"].tolist(),
                step["next", "agents", "reward"][:, 0],
                bool(step["next", "terminated"]),
                dict(step["next"].get(("memory", "seat_0"), {})),
            )
            for step in episode.unbind(0)
            if step["collector", "mask"]
        ]
        for episode in batch[seed].unbind(0)
    ]


def gift_logits(learner, weights, step, giver):
    others = [action for agent, action in enumerate(step.action) if agent != giver]
    codes = torch.eye(learner.game.action_size, dtype=torch.float64)[others].flatten()
    return forward(learner.gifts.network, weights, torch.cat([step.seen[giver], codes]))


def shares(learner, weights, step):
    """`[giver, recipient]` from every giver's `weights`."""
    rows = [gift_logits(learner, own, step, giver).sigmoid() for giver, own in enumerate(weights)]
    return torch.stack(rows) * (1 - torch.eye(len(rows)))


def credits(learner, episodes, reward, agent, baseline, critic=None):
    """For each episode and step: the return of `reward(step)`, or its one-step error under `critic`."""
    table = []
    for episode in episodes:
        rewards = [reward(step) for step in episode]
        if critic is None:
            table.append([sum(learner.gamma**k * r for k, r in enumerate(rewards[t:])) for t in range(len(episode))])
            continue
        values = [[forward(learner.critic, critic, x[agent])[0] for x in (s.seen, s.following)] for s in episode]
        steps = zip(episode, rewards, values, strict=True)
        table.append([r + learner.gamma * after * (not s.terminated) - before for s, r, (before, after) in steps])
    if not baseline:
        return table

    def mean_of_others(b, t):
        others = [row[t] for other, row in enumerate(table) if other != b and t < len(row)]
        return sum(others) / len(others) if others else 0

    return [[x - mean_of_others(b, t) for t, x in enumerate(row)] for b, row in enumerate(table)]


def objective(learner, weights, episodes, credit, agent, epsilon, entropy_coef=0.0, chosen=lambda step: step.action):
    """A sum over time and a mean over episodes."""
    total = 0
    for episode, row in zip(episodes, credit, strict=True):
        for step, weight in zip(episode, row, strict=True):
            softmax = forward(learner.actor, weights, step.seen[agent]).softmax(0)
            policy = (1 - epsilon) * softmax + epsilon / len(softmax)
            total = total + policy[chosen(step)[agent]].log() * weight - entropy_coef * (policy * policy.log()).sum()
    return total / len(episodes)


def stepped(learner, weights, episodes, reward, agent, critic=None, **how):
    weights = weights.detach().requires_grad_()
    credit = credits(learner, episodes, reward, agent, learner.inner_baseline, critic)
    value = objective(learner, weights, episodes, credit, agent, learner.epsilon, learner.entropy_coef, **how)
    return weights.detach() + learner.lr * torch.autograd.grad(value, weights)[0]


def adam_stepped(weights, loss, lr):
    """A first Adam step on `loss(weights)`."""
    weights = weights.detach().clone().requires_grad_()
    loss(weights).backward()
    torch.optim.Adam([weights], lr=lr).step()
    return weights.detach()


def fitted_critic(learner, weights, episodes, reward, agent):
    def loss(online):
        def error(step):
            following = forward(learner.critic, weights, step.following[agent])[0] * (not step.terminated)
            return reward(step) + learner.gamma * following - forward(learner.critic, online, step.seen[agent])[0]

        return torch.stack([error(step) for episode in episodes for step in episode]).square().mean()

    return adam_stepped(weights, loss, learner.critic_lr)
