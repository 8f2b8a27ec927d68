"""The family's mathematics for one seed, one agent, one episode and one step at a time."""

from dataclasses import dataclass, replace

import torch

RAW = {"standardize_observations": False, "reward_scale": 1}  # These functions read a batch as the game gave it.


def forward(network, weights, x):
    """A dense ReLU network, from its flat weights. Each matrix is followed by its bias, which the last may lack."""
    parts = weights.split(network.sizes)
    for place, (part, shape) in enumerate(zip(parts, network.shapes, strict=True)):
        x = x + part if place % 2 else (x.relu() if place else x) @ part.view(shape)
    return x


@dataclass
class Critic:
    """One agent's values: `mean` + `std` × a network's output."""

    network: torch.nn.Module
    weights: torch.Tensor
    mean: torch.Tensor
    std: torch.Tensor

    def __call__(self, x):
        return self.mean + self.std * forward(self.network, self.weights, x)[0]

    def in_units_of(self, std):
        """The same values, by a change of the last layer."""
        early, last = self.weights.tensor_split([sum(self.network.sizes[:-2])])
        return replace(self, weights=torch.cat([early, last * self.std / std]), std=std)


def critic_of(learner, agent, name="critic"):
    if not learner.actor_critic:
        return None
    critic = getattr(learner, name)
    weights = critic.network.weights.detach()[0, agent]
    return Critic(critic.network, weights, critic.mean[0, agent, 0], critic.std[0, agent, 0])


def with_values(learner):
    """A new critic values everything at 0, which would hide a wrong use of it. Its target here differs from it."""
    if learner.actor_critic:
        for critic, mean in ((learner.critic, 0.5), (learner.target_critic, -0.25)):
            critic.mean.fill_(mean)
            critic.std.fill_(2)
        learner.target_critic.network.weights.data.mul_(0.9)
    return learner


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
        context = [memory[name] for name in ("given", "reward_traces") if name in memory]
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
        values = [[critic(x[agent]) for x in (s.seen, s.following)] for s in episode]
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
    epsilon, entropy_coef, lr = map(learner.option, ("epsilon", "entropy_coef", "lr"))
    value = objective(learner, weights, episodes, credit, agent, epsilon, entropy_coef, **how)
    return weights.detach() + lr * torch.autograd.grad(value, weights)[0]


def adam_stepped(weights, loss, lr, eps=1e-8):
    """A first Adam step on `loss(weights)`."""
    weights = weights.detach().clone().requires_grad_()
    loss(weights).backward()
    torch.optim.Adam([weights], lr=lr, eps=eps).step()
    return weights.detach()


def fitted_critic(learner, episodes, reward, agent):
    """The unit follows the targets, the level takes up the mean error, and the network takes a step on the rest."""
    steps, following = [step for episode in episodes for step in episode], critic_of(learner, agent, "target_critic")
    target = torch.stack(
        [reward(s) + learner.gamma * following(s.following[agent]) * (not s.terminated) for s in steps]
    )

    def errors(critic):
        return target - torch.stack([critic(step.seen[agent]) for step in steps])

    critic = critic_of(learner, agent)
    critic = critic.in_units_of((0.95 * critic.std**2 + 0.05 * target.var(correction=0)).sqrt())
    critic = replace(critic, mean=critic.mean + errors(critic).mean())

    def loss(weights):
        return (errors(replace(critic, weights=weights)) / critic.std).square().mean()

    return replace(critic, weights=adam_stepped(critic.weights, loss, learner.option("critic_lr"), eps=1e-5))
