"""The replay methods written plainly: a torch.nn network and an Adam per agent, on unpadded vectors, in loops."""

import copy
from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import torch
from scipy import stats
from torch import nn
from torch.testing import assert_close

ROUNDS, RESCALE_EVERY = 4, 3


def rescale_often(monkeypatch):
    """Then `ROUNDS` hold a first change of a critic's unit, rounds without one, and a second."""
    monkeypatch.setattr("lightning_marl.algorithms.off_policy.RESCALE_EVERY", RESCALE_EVERY)


def as_sequential(flat, widths, activation=nn.ReLU, inputs=slice(None), outputs=None):
    """One row of `Network.weights` as torch.nn layers, less the padded inputs and outputs."""
    parts = iter(flat.detach().clone().split([n for a, b in pairwise(widths) for n in (a * b, b)]))
    pairs = [[next(parts).view(a, b).T, next(parts)] for a, b in pairwise(widths)]
    pairs[0][0] = pairs[0][0][:, inputs]
    pairs[-1] = [each[:outputs] for each in pairs[-1]]
    layers = []
    for weight, bias in pairs:
        layers += [nn.Linear(*reversed(weight.shape)), activation()]
        layers[-2].weight, layers[-2].bias = nn.Parameter(weight.contiguous()), nn.Parameter(bias.clone())
    return nn.Sequential(*layers[:-1])


class Trained:
    """A network with its own optimiser and a target that starts as a copy."""

    def __init__(self, network, lr, eps=1e-8):
        self.online, self.target = network, copy.deepcopy(network)
        self.adam = torch.optim.Adam(network.parameters(), lr, eps=eps)

    def set_gradient(self, loss, clip):
        gradients = torch.autograd.grad(loss, list(self.online.parameters()), retain_graph=True)
        norm = torch.cat([each.flatten() for each in gradients]).norm().item()
        for weights, gradient in zip(self.online.parameters(), gradients, strict=True):
            weights.grad = gradient * (clip / norm if clip and norm > clip else 1)

    def step(self, loss, clip):
        self.set_gradient(loss, clip)
        self.adam.step()

    def follow(self, tau):
        for slow, fast in zip(self.target.parameters(), self.online.parameters(), strict=True):
            slow.data = (1 - tau) * slow.data + tau * fast.data


class PlainCritic:
    """One agent's critic or twins, in standard units: a value is mean + std × a network's output."""

    def __init__(self, networks, lr):
        self.twins = [Trained(network, lr, eps=1e-5) for network in networks]
        self.mean, self.std = {"online": 0.0, "target": 0.0}, {"online": 0.0, "target": 0.0}
        self.rounds = 0

    def values(self, x, which="online"):
        """`[twin, sample, output]`."""
        return torch.stack([self.mean[which] + self.std[which] * getattr(twin, which)(x) for twin in self.twins])

    def set_std(self, std, which):
        for twin in self.twins:
            for weights in getattr(twin, which)[-1].parameters():
                weights.data *= self.std[which] / std
        self.std[which] = std

    def fit(self, values, y, clip, weights=None):
        """One step of `values()` `[twin, sample]` towards y. Returns their squared error before it."""
        weights = torch.full_like(y, 1 / len(y)) if weights is None else weights

        def mean(x):
            return (x * weights).sum().item() / weights.sum().item()

        if self.rounds % RESCALE_EVERY == 0:
            variance, std = mean((y - mean(y)) ** 2), self.std["online"]
            for which in self.std:
                self.set_std((0.95 * std**2 + 0.05 * variance if std else variance) ** 0.5, which)
        self.rounds += 1
        loss = (weights * (values() - y) ** 2).sum().item()
        self.mean["online"] += mean(y - values().mean(0))
        for twin, value in zip(self.twins, values(), strict=True):
            twin.set_gradient((weights * ((value - y) / self.std["online"]) ** 2).sum(), clip)
        for twin in self.twins:
            twin.adam.step()
        return loss

    def follow(self, tau):
        self.mean["target"] += tau * (self.mean["online"] - self.mean["target"])
        for twin in self.twins:
            twin.follow(tau)


class Statistics:
    """Standardises by all that one agent has observed so far. When off, it changes nothing."""

    def __init__(self, on):
        self.on, self.observed = on, []

    def __call__(self, x):
        observed = torch.cat(self.observed)
        return ((x - observed.mean(0)) / observed.std(0, correction=0)).clamp(-5, 5) if self.on else x


def observe(plain, game, batch, seed):
    """Show each agent's statistics a collected batch."""
    for i, (statistics, (width,)) in enumerate(zip(plain.statistics, game.observation_shapes, strict=True)):
        statistics.observed.append(batch["agents", "observation"][seed, :, :, i, :width].flatten(0, 1))


def by_agent(game, steps, draws, seed):
    """Each agent's own part of one seed's samples. A round of these methods draws noise once at most."""
    assert len(draws) <= 1
    agents = []
    for i, ((width,), space) in enumerate(zip(game.observation_shapes, game.action_spaces, strict=True)):
        vectors = {"o": steps.observations, "next_o": steps.next_observations}
        actions = {"a": steps.actions, "legal": steps.legal, "next_legal": steps.next_legal}
        actions["noise"] = draws[0] if draws else None
        agents.append(
            SimpleNamespace(
                **{name: x[seed, i, :, :width] for name, x in vectors.items()},
                **{name: x[seed, i, :, : space.size] for name, x in actions.items() if x is not None},
                r=steps.rewards[seed, i],
                ended=steps.terminations[seed, i],
            )
        )
    return agents


def legal_only(scores, legal):
    return scores.masked_fill(~legal, -torch.inf)


def one_hot_best(scores):
    return nn.functional.one_hot(scores.argmax(1), scores.shape[1]).double()


class PlainMADDPG:
    def __init__(self, game, actors, critics, options):
        self.game, self.options = game, SimpleNamespace(**options)
        self.actors = [Trained(actor, self.options.lr) for actor in actors]
        self.critics = [PlainCritic(twins, self.options.critic_lr) for twins in critics]
        self.statistics = [Statistics(self.options.input_norm == "batch") for _ in actors]
        self.rounds = 0

    def greedy(self, z, agent, mask):
        return one_hot_best(legal_only(z, getattr(agent, mask))) if self.game.discrete else z.tanh()

    def values(self, i, observations, actions, which="online"):
        seen = [observations[i], actions[i]] if self.options.critic == "own" else [*observations, *actions]
        return self.critics[i].values(torch.cat(seen, 1), which)[..., 0]

    def round(self, agents):
        """Returns the critics' losses, and the actors' if they moved."""
        options, slow = self.options, self.options.target_networks
        o = [scale(agent.o) for scale, agent in zip(self.statistics, agents, strict=True)]
        next_o = [scale(agent.next_o) for scale, agent in zip(self.statistics, agents, strict=True)]
        stored, current, next_a = [agent.a for agent in agents], [], []
        for i, (actor, agent) in enumerate(zip(self.actors, agents, strict=True)):
            current.append(self.greedy(actor.online(o[i]), agent, "legal").detach())
            action = self.greedy((actor.target if slow else actor.online)(next_o[i]), agent, "next_legal")
            if options.target_noise:
                wobble = options.target_noise * torch.from_numpy(stats.norm.ppf(agent.noise))
                action = (action + wobble.clamp(-options.target_noise_clip, options.target_noise_clip)).clamp(-1, 1)
            next_a.append(action)

        critic_losses, actor_losses = [], []
        for i, (critic, agent) in enumerate(zip(self.critics, agents, strict=True)):
            least = self.values(i, next_o, next_a, "target" if slow else "online").min(0).values
            y = (agent.r + options.gamma * least * ~agent.ended).detach()
            critic_losses.append(critic.fit(partial(self.values, i, o, stored), y, options.grad_clip))
        self.rounds += 1
        if self.rounds % options.policy_delay:
            return critic_losses, None

        for i, (actor, agent) in enumerate(zip(self.actors, agents, strict=True)):
            z, actions = actor.online(o[i]), list(current if options.other_actions == "policy" else stored)
            if self.game.discrete:
                gumbel = torch.from_numpy(stats.gumbel_r.ppf(agent.noise))
                p = ((legal_only(z, agent.legal) + gumbel) / options.gumbel_temperature).softmax(1)
                actions[i] = one_hot_best(p) + p - p.detach()
            else:
                actions[i] = z.tanh()
            loss = options.logit_coef * z.square().mean() - self.values(i, o, actions)[0].mean()
            actor.step(loss, options.grad_clip)
            actor_losses.append(loss.item())
        for each in (*self.actors, *self.critics):
            each.follow(options.tau)
        return critic_losses, actor_losses


class PlainIQL:
    def __init__(self, networks, options):
        self.options = SimpleNamespace(**options)
        self.qs = [PlainCritic([network], self.options.lr) for network in networks]
        self.statistics = [Statistics(self.options.input_norm == "batch") for _ in networks]

    def values(self, i, o, which="online"):
        """Network i standardises by its own agent's statistics, whoever observed o."""
        return self.qs[i].values(self.statistics[i](o), which)[0]

    def played(self, i, agent):
        return self.values(i, agent.o).gather(1, agent.a.argmax(1, keepdim=True)).T

    def target(self, i, agent):
        rule, next_o, count = self.options.targets, agent.next_o, len(self.qs)
        best = legal_only(self.values(i, next_o), agent.next_legal).argmax(1, keepdim=True)
        if rule == "simple":
            value = legal_only(self.values(i, next_o, "target"), agent.next_legal).max(1).values
        elif rule == "double":
            value = self.values(i, next_o, "target").gather(1, best)[:, 0]
        elif rule == "our-double":
            value = self.values((i + 1) % count, next_o).gather(1, best)[:, 0]
        else:
            bests = [legal_only(self.values(j, next_o), agent.next_legal).max(1).values for j in range(count)]
            value = torch.stack(bests).min(0).values
        return (agent.r + self.options.gamma * value * ~agent.ended).detach()

    def round(self, agents):
        count, weights = len(agents), [None] * len(agents)
        if self.options.shared_experience:
            # Agent j's stream is every count-th sample from j on, so the streams have indices of their own.
            share = len(agents[0].r) // count
            streams = [{name: x[j::count][:share] for name, x in vars(agents[j]).items()} for j in range(count)]
            pooled = SimpleNamespace(**{name: torch.cat([each[name] for each in streams]) for name in streams[0]})
            # The loss is the mean over its own stream, plus shared_coef × the mean over the others'.
            weights = torch.full((count, count), self.options.shared_coef / (count - 1), dtype=torch.float64)
            agents, weights = [pooled] * count, weights.fill_diagonal_(1).repeat_interleave(share, 1) / share
        targets, losses = [self.target(i, agent) for i, agent in enumerate(agents)], []
        for i, q in enumerate(self.qs):
            losses.append(q.fit(partial(self.played, i, agents[i]), targets[i], self.options.grad_clip, weights[i]))
            q.follow(self.options.tau)
        return losses


def in_raw_units(network, critic, seed, seat):
    """Fold a critic's mean and deviation into the last layer of one of its networks."""
    mean, std = critic.mean[seed, seat], critic.std[seed, seat]
    network[-1].weight.data, network[-1].bias.data = std * network[-1].weight.data, mean + std * network[-1].bias.data
    return network


def assert_same_units(critic, seed, plain, which):
    assert_close(critic.mean[seed, :, 0].tolist(), [each.mean[which] for each in plain], rtol=1e-9, atol=1e-10)
    assert_close(critic.std[seed, :, 0].tolist(), [each.std[which] for each in plain], rtol=1e-9, atol=1e-10)


def assert_same_networks(ours, plain):
    for first, second in zip(ours, plain, strict=True):
        assert_close(first.state_dict(), second.state_dict(), rtol=1e-9, atol=1e-10)
