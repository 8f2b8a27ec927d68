"""Each method's losses against its equations, written for one seed, agent and sample at a time."""

from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from lightning_marl.functional.stein import sampler_loss
from lightning_marl.functional.streams import normal
from tests.algorithms.soft_parts import Head, alone, exists, first_gradient, one_round, others_of, uneven_game
from tests.toys import Uniform

every_seat = pytest.mark.parametrize("seat", [0, 1])
ALPHA, GAMMA, ROWS, STRIDE = 0.7, 0.9, 12, 3


def rows_of(steps, seat):
    """Seed 1's samples as one agent sees them."""
    circle = [seat, *others_of(seat)]
    for k in range(steps.actions.shape[2]):
        now, following, action = (x[1, :, k] for x in (steps.observations, steps.next_observations, steps.actions))
        row = SimpleNamespace(
            k=k, o=now[seat], o2=following[seat], s=now[circle].flatten(), s2=following[circle].flatten()
        )
        row.a, row.b, row.joint = action[seat], action[others_of(seat)].flatten(), action.flatten()
        row.rewards, row.goes_on = steps.rewards[1, :, k], 1 - steps.terminations[1, 0, k].item()
        yield row


def by_use(noise, seat, *uses):
    """Seed 1's noise for one seat."""
    return {use: x[1, seat] for use, x in zip(uses, noise, strict=True)}


def mean(values):
    return torch.stack(list(values)).mean()


def check(found, values):
    assert_close(found.detach(), mean(values).detach())


def squared_error(q, reward, row, next_value):
    return (q[0] - reward - GAMMA * row.goes_on * next_value) ** 2


def soft_value(values, mask):
    return ALPHA * (mean((value / ALPHA).exp() for value in values) * 2 ** mask.sum()).log()


def thinned(rows):
    """The rows that a sampler learns from in the first round."""
    return list(rows)[1::STRIDE]


def vectors(noise, row, count):
    """A thinned row's part of the noise."""
    return noise.unflatten(0, (-1, count))[row.k // STRIDE]


def check_step(found, losses, network, optimizer, seat):
    """The loss that a network reported, and the gradient that it followed."""
    losses = list(losses)
    check(found[1, seat], losses)
    (gradient,) = torch.autograd.grad(mean(losses), network.weights)
    assert_close(first_gradient(optimizer)[1, seat], gradient[1, seat])


def stein(particles, q, mask):
    def log_density(actions):
        return torch.stack([q(action)[0] for action in actions]) / ALPHA

    return sampler_loss(torch.stack(particles), log_density, 3, "pre_tanh", mask)


@every_seat
@pytest.mark.parametrize("critic", ["all", "own"])
def test_masac(seat, critic):
    old, new, steps, noise, found = one_round("masac", alpha=ALPHA, critic=critic, grad_clip=None)
    *for_others, for_next, for_actor = (x[1] for x in noise)
    assert len(for_others) == (critic == "all")

    def twins(network, state, seen, a, b):
        return [alone(network, row)(*((state, a, b) if critic == "all" else (seen, a))) for row in (seat, seat + 3)]

    def critic_loss(row):
        heads = [Head(alone(old.actor, i)(steps.next_observations[1, i, row.k]), exists(i)) for i in range(3)]
        drawn = torch.stack([heads[i].draw((for_next if i == seat else noise[0][1])[i, row.k]) for i in range(3)])
        least = min(twins(old.target_critic, row.s2, row.o2, drawn[seat], drawn[others_of(seat)].flatten()))[0]
        value = least - ALPHA * heads[seat].log(drawn[seat])
        return sum(
            squared_error(q, row.rewards[seat], row, value) for q in twins(old.critic, row.s, row.o, row.a, row.b)
        )

    def actor_loss(row):
        head = Head(alone(old.actor, seat)(row.o), exists(seat))
        a = head.draw(for_actor[seat, row.k])
        return ALPHA * head.log(a) - min(twins(new.critic, row.s, row.o, a, row.b))[0] + 1e-3 * head.penalty

    assert 0 < steps.terminations[1, 0].sum() < ROWS
    check(found["loss/critic"][1, seat], map(critic_loss, rows_of(steps, seat)))
    check_step(found["loss/actor"], map(actor_loss, rows_of(steps, seat)), old.actor, new.actor_optimizer, seat)


@every_seat
def test_masql(seat):
    old, new, steps, noise, found = one_round("masql", alpha=ALPHA, grad_clip=None)
    noise, mask = by_use(noise, seat, "bootstrap", "sampler"), exists(seat, *others_of(seat))

    def critic_loss(row):
        points = (2 * noise["bootstrap"].view(ROWS, 3, 6)[row.k] - 1) * mask
        value = soft_value([alone(old.target_critic, seat)(row.o2, point) for point in points], mask)
        return squared_error(alone(old.critic, seat)(row.o, row.a, row.b), row.rewards[seat], row, value)

    def sampler(row):
        particles = [alone(old.actor, seat)(row.o, normal(xi)) * mask for xi in vectors(noise["sampler"], row, 6)]
        return stein(particles, lambda joint: alone(new.critic, seat)(row.o, joint), mask)

    check(found["loss/critic"][1, seat], map(critic_loss, rows_of(steps, seat)))
    check_step(found["loss/sampler"], map(sampler, thinned(rows_of(steps, seat))), old.actor, new.actor_optimizer, seat)


def plain_chains(actor, model, seat, o, noise, depths):
    """The chains of those depths, spelt out."""
    own, theirs, blocks = exists(seat), exists(*others_of(seat)), iter(noise.split(4))

    def pi(*b):
        return alone(actor, seat)(o, *b).tanh() * own

    def rho(a, xi):
        return (alone(model, seat)(o, a, normal(xi)).tanh() * theirs).detach()

    for depth in depths:
        if depth == 0:
            yield [pi()]
            continue
        start, xis = 2 * next(blocks) - 1, [next(blocks) for _ in range(depth // 2)]
        chain = [start * theirs, pi(start * theirs)] if depth % 2 else [start[:2] * own]
        for xi in reversed(xis):
            chain += [reply := rho(chain[-1], xi), pi(reply)]
        yield chain


PUBLISHED = {"opponent_objective": "own", "reply_value": "soft", "logit_coef": 0}


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"k": 0}, {0: 1}),
        ({"k": 0, "search_actions": 3}, {0: 1}),
        ({"k": 1, "rho_input": "replay", "reply_value": "soft"}, {1: 1}),
        ({"k": 2, "opponents": [Uniform(uneven_game(), [2])]}, {2: 1}),
        ({"k": 3, "mixture": True, "opponent_objective": "own"}, {1: 8 / 17, 2: 6 / 17, 3: 3 / 17}),
        ({"k": 4, **PUBLISHED}, {4: 1}),
    ],
)
def test_gr2(options, weights):
    options = {"logit_coef": 0.1} | options
    played = one_round("gr2", alpha=ALPHA, grad_clip=None, **options)
    jumps = [jump for seat in (0, 1) for jump in check_gr2(*played, seat, options, weights)]
    assert set(jumps) == ({False, True} if "search_actions" in options else set())


def check_gr2(old, new, steps, noise, found, seat, options, weights):
    """Returns, for each row that was searched, whether the search found a better action."""
    for_others, soft = options.get("opponent_objective") != "own", options.get("reply_value") == "soft"
    tries, jumps = options.get("search_actions"), []
    uses = ["next_action", "bootstrap", *["others_action", "others_bootstrap"] * for_others]
    uses += ["model", "action", "replies", *["partners", "tries"] * (options["k"] == 0)]
    noise, own, mask = by_use(noise, seat, *uses), exists(seat), exists(*others_of(seat))
    q, rows = alone(new.critic, seat), list(rows_of(steps, seat))

    def decide(actor, model, o, chance):
        chains = list(plain_chains(actor, model, seat, o, chance, weights))
        return sum(weight * chain[-1] for weight, chain in zip(weights.values(), chains, strict=True)), chains[-1]

    def reply(learner, o, a, xi):
        return (alone(learner.opponent_model, seat)(o, a, normal(xi)).tanh() * mask).detach()

    def soft_maximum(o, a, replies):
        return ALPHA * mean((q(o, a, b) / ALPHA).exp() for b in replies).log()

    def critic_loss(row):
        a, _ = decide(old.target_actor, old.opponent_model, row.o2, noise["next_action"][row.k])
        target = alone(old.target_critic, seat)
        if soft:
            points = (2 * noise["bootstrap"].view(ROWS, 3, 4)[row.k] - 1) * mask
            value = soft_value([target(row.o2, a, b) for b in points], mask)
        else:
            value = target(row.o2, a, reply(old, row.o2, a, noise["bootstrap"][row.k]))
        return squared_error(alone(old.critic, seat)(row.o, row.a, row.b), row.rewards[seat], row, value)

    def others_critic_loss(row):
        a, _ = decide(old.target_actor, old.opponent_model, row.o2, noise["others_action"][row.k])
        b = reply(old, row.o2, a, noise["others_bootstrap"][row.k])
        value, reward = alone(old.target_others_critic, seat)(row.o2, a, b), row.rewards[others_of(seat)].mean()
        return squared_error(alone(old.others_critic, seat)(row.o, row.a, row.b), reward, row, value)

    def model_loss(row):
        xis = vectors(noise["model"], row, 6)
        particles = [alone(old.opponent_model, seat)(row.o, row.a, normal(xi)) * mask for xi in xis]
        if for_others:  # There are two of them.
            return stein(particles, lambda b: 2 * alone(new.others_critic, seat)(row.o, row.a, b), mask)
        return stein(particles, lambda b: q(row.o, row.a, b), mask)

    def search_loss(row, a, replies):
        partners = (2 * vectors(noise["partners"], row, 3) - 1) * mask
        best = max((2 * vectors(noise["tries"], row, tries) - 1) * own, key=lambda c: soft_maximum(row.o, c, partners))
        jumps.append(bool(soft_maximum(row.o, best, partners) > soft_maximum(row.o, a, partners)))
        return (a - best).square().sum() if jumps[-1] else -soft_maximum(row.o, a, [*replies, *partners])

    def actor_losses(row):
        a, c = decide(old.actor, new.opponent_model, row.o, noise["action"][row.k // STRIDE])
        asked = row.a if "rho_input" in options else a
        replies = [reply(new, row.o, asked, xi) for xi in vectors(noise["replies"], row, 3)]
        if tries:
            loss = search_loss(row, a, replies)
        else:
            loss = -soft_maximum(row.o, a, replies) if soft else -mean(q(row.o, a, b) for b in replies)
        raw = alone(old.actor, seat)(row.o, *c[-2:-1])[own > 0]
        pairs = {2: [(0, 1, 2)], 3: [(1, 2, 3)], 4: [(0, 1, 2), (2, 3, 4)]}.get(options["k"], [])
        aux = sum(q(row.o, c[low], c[b]).detach() - q(row.o, c[high], c[b]) for low, b, high in pairs)
        return loss + options["logit_coef"] * raw.square().mean(), aux + 0 * a[:1]

    check(found["loss/critic"][1, seat], map(critic_loss, rows))
    assert ("loss/others_critic" in found) == for_others
    if for_others:
        check(found["loss/others_critic"][1, seat], map(others_critic_loss, rows))
    model_losses = map(model_loss, thinned(rows))
    check_step(found["loss/opponent_model"], model_losses, old.opponent_model, new.model_optimizer, seat)
    main, aux = zip(*map(actor_losses, thinned(rows)), strict=True)
    check(found["loss/actor"][1, seat], main)
    assert ("loss/aux" in found) == (options["k"] >= 2)
    if "loss/aux" in found:
        check(found["loss/aux"][1, seat], aux)
    (gradient,) = torch.autograd.grad(mean(main) + mean(aux), old.actor.weights)
    assert_close(first_gradient(new.actor_optimizer)[1, seat], gradient[1, seat])
    return jumps


@every_seat
def test_rommeo(seat):
    old, new, steps, noise, found = one_round("rommeo", alpha=ALPHA, prior_coef=0.4, grad_clip=None)
    noise, mask = by_use(noise, seat, "bootstrap", "model", "actor"), exists(*others_of(seat))

    def terms(prior, model, critic, o, chance):
        rho = Head(alone(model, seat)(o), mask)
        b = rho.draw(chance[:4])
        pi = Head(alone(old.actor, seat)(o, b), exists(seat))
        a = pi.draw(chance[4:])
        divergence = rho.log(b) - Head(alone(prior, seat)(o), mask).log(b)
        return alone(critic, seat)(o, a, b)[0] - ALPHA * pi.log(a), divergence, rho.penalty, pi.penalty

    def critic_loss(row):
        soft_q, divergence, *_ = terms(
            old.prior, old.opponent_model, old.target_critic, row.o2, noise["bootstrap"][row.k]
        )
        return squared_error(alone(old.critic, seat)(row.o, row.a, row.b), row.rewards[seat], row, soft_q - divergence)

    def prior_loss(row):
        prior = Head(alone(old.prior, seat)(row.o), mask)
        return 0.4 * prior.penalty - prior.log(row.b.clamp(-1 + 1e-6, 1 - 1e-6))

    def model_loss(row):
        soft_q, divergence, penalty, _ = terms(new.prior, old.opponent_model, new.critic, row.o, noise["model"][row.k])
        return divergence - soft_q + 1e-3 * penalty

    def actor_loss(row):
        soft_q, *_, penalty = terms(new.prior, new.opponent_model, new.critic, row.o, noise["actor"][row.k])
        return 1e-3 * penalty - soft_q

    check(found["loss/critic"][1, seat], map(critic_loss, rows_of(steps, seat)))
    rows, recent = list(rows_of(steps, seat)), rows_of(new.recent(), seat)
    check_step(found["loss/prior"], map(prior_loss, recent), old.prior, new.prior_optimizer, seat)
    check_step(found["loss/opponent_model"], map(model_loss, rows), old.opponent_model, new.model_optimizer, seat)
    check_step(found["loss/actor"], map(actor_loss, rows), old.actor, new.actor_optimizer, seat)


@every_seat
@pytest.mark.parametrize("name", ["ddpg_om", "ddpg_tom"])
def test_ddpg_with_a_model(name, seat):
    old, new, steps, _, found = one_round(name, logit_coef=0.1, grad_clip=None)
    own, mask = exists(seat), exists(*others_of(seat))

    def predicted(model, o):
        return alone(model.opponent_model, seat)(o).tanh() * mask

    def outputs(actor, model, o):
        return alone(actor, seat)(o, *[predicted(model, o)] * (name == "ddpg_tom"))

    def critic_loss(row):
        a = outputs(old.target_actor, old, row.o2).tanh() * own
        value = alone(old.target_critic, seat)(row.o2, a, predicted(old, row.o2))
        return squared_error(alone(old.critic, seat)(row.o, row.a, row.b), row.rewards[seat], row, value)

    def actor_loss(row):
        z = outputs(old.actor, new, row.o)
        return 0.1 * z[own > 0].square().mean() - alone(new.critic, seat)(row.o, z.tanh() * own, row.b)

    rows = list(rows_of(steps, seat))
    errors = ((predicted(old, row.o) - row.b)[mask > 0] ** 2 for row in rows_of(new.recent(), seat))
    check(found["loss/critic"][1, seat], map(critic_loss, rows))
    check_step(found["loss/opponent_model"], errors, old.opponent_model, new.model_optimizer, seat)
    check_step(found["loss/actor"], map(actor_loss, rows), old.actor, new.actor_optimizer, seat)


def plain_team(model, o, xi):
    """One joint sample before its tanh, from each agent's observation and normal noise."""
    g, masks = [alone(model.actor, i % model.actor.weights.shape[1]) for i in range(3)], exists(0, 1, 2).view(3, 2)

    def first(count, values, width):
        return torch.cat([*values[:count], torch.zeros((3 - count) * width)])

    if model.wiring == "jsql":
        return g[0](*o, *xi) * masks.flatten()
    if model.wiring == "agpf":
        return torch.cat([g[i](first(i + 1, o, 3), first(i + 1, xi, 2)) * masks[i] for i in range(3)])
    if model.wiring == "gpf":
        u = []
        for i in range(3):
            u.append(g[i](first(i + 1, o, 3), first(i, u, 2), xi[0]) * masks[i])
        return torch.cat(u)
    u = xi if model.wiring == "accf" else [alone(model.opening or model.actor, i)(o[i], xi[i]) for i in range(3)]
    for _ in range(model.rounds):
        u = [g[i](o[i], *(proposal * mask for proposal, mask in zip(u, masks, strict=True))) for i in range(3)]
    return torch.cat(u) * masks.flatten()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("jsql", {}),
        ("gpf", {}),
        ("gpf", {"noise_dim": 3}),
        ("agpf", {}),
        ("ccf", {"rounds": 0}),
        ("ccf", {"rounds": 2}),
        ("accf", {}),
        ("accf", {"rounds": 2}),
    ],
)
def test_stein_teams(name, options):
    old, new, steps, noise, found = one_round(name, alpha=ALPHA, grad_clip=None, **options)
    (for_bootstrap, for_sampler), mask, rows = noise, exists(0, 1, 2), list(rows_of(steps, 0))
    assert for_sampler.shape[-1] == (options.get("noise_dim", 1) if name == "gpf" else 2)

    def critic_loss(row):
        points = (2 * for_bootstrap[1].view(3, ROWS, 3, 2)[:, row.k].transpose(0, 1).flatten(1) - 1) * mask
        value = soft_value([alone(old.target_critic, 0)(row.s2, point) for point in points], mask)
        return squared_error(alone(old.critic, 0)(row.s, row.joint), row.rewards.mean(), row, value)

    def sampler(row):
        xis = normal(torch.stack([vectors(each, row, 6) for each in for_sampler[1]], 1))
        particles = [plain_team(old, row.s.view(3, 3), xi) for xi in xis]
        return stein(particles, lambda joint: alone(new.critic, 0)(row.s, joint), mask)

    check(found["loss/critic"][1], map(critic_loss, rows))
    losses = list(map(sampler, thinned(rows)))
    check(found["loss/sampler"][1], losses)
    gradients = torch.autograd.grad(mean(losses), [each.weights for each in (old.actor, old.opening) if each])
    assert_close(first_gradient(new.actor_optimizer)[1], torch.cat(gradients, -1)[1])
