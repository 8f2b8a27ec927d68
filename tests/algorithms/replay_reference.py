"""The replay methods written plainly: a torch.nn network and an Adam per agent, on unpadded vectors, in loops."""

import copy
from itertools import pairwise
from types import SimpleNamespace

import torch
from scipy import stats
from torch import nn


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

    def __init__(self, network, lr):
        self.online, self.target = network, copy.deepcopy(network)
        self.adam = torch.optim.Adam(network.parameters(), lr)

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


class Statistics:
    """Running means and variances of one agent's observations, with a slow copy. When off, it changes nothing."""

    def __init__(self, on):
        self.on, self.now, self.slow = on, (0, 1), (0, 1)

    def track(self, x):
        self.now = 0.9 * self.now[0] + 0.1 * x.mean(0), 0.9 * self.now[1] + 0.1 * x.var(0, correction=0)

    def follow(self, tau):
        self.slow = [(1 - tau) * slow + tau * now for slow, now in zip(self.slow, self.now, strict=True)]

    def __call__(self, x, slow=False):
        mean, variance = self.slow if slow else self.now
        return (x - mean) / (variance + 1e-5) ** 0.5 if self.on else x


def by_agent(game, steps, noise, seed):
    """Each agent's own part of one seed's samples."""
    agents = []
    for i, ((width,), space) in enumerate(zip(game.observation_shapes, game.action_spaces, strict=True)):
        vectors = {"o": steps.observation, "next_o": steps.next_observation}
        actions = {"a": steps.action, "legal": steps.legal, "next_legal": steps.next_legal}
        agents.append(
            SimpleNamespace(
                **{name: x[seed, i, :, :width] for name, x in vectors.items()},
                **{name: x[seed, i, :, : space.size] for name, x in actions.items() if x is not None},
                r=steps.reward[seed, i],
                ended=steps.terminated[seed, 0],
                noise=noise[seed, i, :, : space.size],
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
        self.critics = [[Trained(critic, self.options.critic_lr) for critic in twins] for twins in critics]
        self.statistics = [Statistics(self.options.input_norm == "batch") for _ in actors]
        self.rounds = 0

    def greedy(self, z, agent, mask):
        return one_hot_best(legal_only(z, getattr(agent, mask))) if self.game.discrete else z.tanh()

    def value(self, critic, i, observations, actions):
        seen = [observations[i], actions[i]] if self.options.critic == "own" else [*observations, *actions]
        return critic(torch.cat(seen, 1))[:, 0]

    def round(self, agents):
        """Returns the critics' losses, and the actors' if they moved."""
        options, slow = self.options, self.options.target_networks
        for scale, agent in zip(self.statistics, agents, strict=True):
            scale.track(agent.o)
        o = [scale(agent.o) for scale, agent in zip(self.statistics, agents, strict=True)]
        next_o = [scale(agent.next_o, slow) for scale, agent in zip(self.statistics, agents, strict=True)]
        stored, current, next_a = [agent.a for agent in agents], [], []
        for i, (actor, agent) in enumerate(zip(self.actors, agents, strict=True)):
            current.append(self.greedy(actor.online(o[i]), agent, "legal").detach())
            action = self.greedy((actor.target if slow else actor.online)(next_o[i]), agent, "next_legal")
            if options.target_noise:
                wobble = options.target_noise * torch.from_numpy(stats.norm.ppf(agent.noise))
                action = (action + wobble.clamp(-options.target_noise_clip, options.target_noise_clip)).clamp(-1, 1)
            next_a.append(action)

        critic_losses, actor_losses = [], []
        for i, (twins, agent) in enumerate(zip(self.critics, agents, strict=True)):
            values = [self.value(each.target if slow else each.online, i, next_o, next_a) for each in twins]
            y = (agent.r + options.gamma * torch.stack(values).min(0).values * ~agent.ended).detach()
            losses = [nn.functional.mse_loss(self.value(each.online, i, o, stored), y) for each in twins]
            for critic, loss in zip(twins, losses, strict=True):
                critic.step(loss, options.grad_clip)
            critic_losses.append(sum(losses).item())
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
            loss = options.logit_coef * z.square().mean() - self.value(self.critics[i][0].online, i, o, actions).mean()
            actor.step(loss, options.grad_clip)
            actor_losses.append(loss.item())
        for each in (*self.actors, *(critic for twins in self.critics for critic in twins), *self.statistics):
            each.follow(options.tau)
        return critic_losses, actor_losses


class PlainIQL:
    def __init__(self, networks, options):
        self.options = SimpleNamespace(**options)
        self.qs = [Trained(network, self.options.lr) for network in networks]
        self.statistics = [Statistics(self.options.input_norm == "batch") for _ in networks]

    def errors(self, i, agent, scale):
        """Network i's TD errors on an agent's transitions, which are standardised as that agent's."""
        q, rule, next_o = self.qs[i], self.options.targets, scale(agent.next_o)
        best = legal_only(q.online(next_o), agent.next_legal).argmax(1, keepdim=True)
        if rule == "simple":
            value = legal_only(q.target(scale(agent.next_o, slow=True)), agent.next_legal).max(1).values
        elif rule == "double":
            value = q.target(scale(agent.next_o, slow=True)).gather(1, best)[:, 0]
        elif rule == "our-double":
            value = self.qs[(i + 1) % len(self.qs)].online(next_o).gather(1, best)[:, 0]
        else:
            bests = [legal_only(each.online(next_o), agent.next_legal).max(1).values for each in self.qs]
            value = torch.stack(bests).min(0).values
        played = q.online(scale(agent.o)).gather(1, agent.a.argmax(1, keepdim=True))[:, 0]
        return played - (agent.r + self.options.gamma * value * ~agent.ended).detach()

    def round(self, agents):
        count, losses = len(agents), []
        for scale, agent in zip(self.statistics, agents, strict=True):
            scale.track(agent.o)
        for i in range(count):
            if not self.options.shared_experience:
                losses.append(self.errors(i, agents[i], self.statistics[i]).square().mean())
                continue
            # Agent j's stream is every count-th sample from j on, so the streams have indices of their own.
            share = len(agents[i].r) // count
            squares = [self.errors(i, agents[j], self.statistics[j])[j::count][:share].square() for j in range(count)]
            losses.append(squares.pop(i).mean() + self.options.shared_coef * torch.cat(squares).mean())
        for q, loss, scale in zip(self.qs, losses, self.statistics, strict=True):
            q.step(loss, self.options.grad_clip)
            q.follow(self.options.tau)
            scale.follow(self.options.tau)
        return [loss.item() for loss in losses]


def assert_same_networks(ours, plain):
    for first, second in zip(ours, plain, strict=True):
        torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=1e-9, atol=1e-10)
