import copy
import math

import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.data.gifts import add_gift_events
from lightning_marl.errors import OptionError
from lightning_marl.functional.returns import discounted_returns
from lightning_marl.signatures import refuse_unused
from tests.algorithms import plain_lio as plain
from tests.toys import train

SMALL = {"hidden": [6], "gift_hidden": [5], "num_envs": 5, "lr": 0.3, "epsilon": 0.3, "entropy_coef": 0.2, "seed": 3}
# With these, an update moves the gift networks by exactly minus their gradient.
BARE = {"gift_optimizer": "sgd", "gift_lr": 1.0, "cost": "joint"}
PUBLISHED = {"inner_baseline": False, "outer_baseline": False, "outer_epsilon": False}


def lio(game, **options):
    return lm.LIO(game, **options)


def room(agents=3):
    return lm.EscapeRoom(num_agents=agents, min_at_lever=1, discount=0.9)


def updated(game, **options):
    """The learner before and after one iteration, and its two batches."""
    learner = plain.with_values(lio(game, **SMALL | plain.RAW | options).double())
    before, batches, collect = copy.deepcopy(learner), [learner.collector.collect()], learner.collect
    learner.collect = lambda policy: batches.append(collect(policy)) or batches[-1]
    learner.iterate(batches[0])
    return before, learner, *batches


def weights_of(network):
    return list(network.weights.detach()[0])


def earnings(learner, gift_weights, agent, only_from=slice(None)):
    def reward(step):
        gifts = learner.gifts.max_gift * plain.shares(learner, gift_weights, step)
        return step.reward[agent] + gifts[only_from, agent].sum() - (learner.cost == "chain_rule") * gifts[agent].sum()

    return reward


def recipient_after_step(learner, first, gift_weights, giver, recipient):
    if learner.models is None:
        critic = plain.critic_of(learner, recipient)
        reward = earnings(learner, gift_weights, recipient)
        return plain.stepped(learner, weights_of(learner.actor)[recipient], first, reward, recipient, critic)
    steps = [step for episode in first for step in episode]

    def cross_entropy(model):
        logits = torch.stack([plain.forward(learner.actor, model, step.seen[recipient]) for step in steps])
        return torch.nn.functional.cross_entropy(logits, torch.tensor([step.action[recipient] for step in steps]))

    model = weights_of(learner.models)[recipient * (len(gift_weights) - 1) + giver - (giver > recipient)]
    fitted = plain.adam_stepped(model, cross_entropy, learner.option("model_lr"))
    return plain.stepped(learner, fitted, first, earnings(learner, gift_weights, recipient, giver), recipient)


def outer_loss(learner, first, second, gift_weights, giver):
    """Giver's J as a plain function of all gift weights, with both batches held fixed."""
    fixed, chain_rule = weights_of(learner.gifts.network), learner.cost == "chain_rule"
    critic = (
        plain.fitted_critic(learner, first, earnings(learner, fixed, giver), giver) if learner.actor_critic else None
    )
    reward = earnings(learner, fixed, giver) if chain_rule else lambda step: step.reward[giver]
    credit = plain.credits(learner, second, reward, giver, learner.outer_baseline, critic)
    epsilon = learner.option("epsilon") if learner.outer_epsilon else 0
    return -sum(
        plain.objective(
            learner, recipient_after_step(learner, first, gift_weights, giver, j), second, credit, j, epsilon
        )
        for j in range(len(fixed))
        if j != giver or chain_rule
    )


def slope(function, weights, agent, direction, h=1e-5):
    ends = ([w + sign * h * direction * (k == agent) for k, w in enumerate(weights)] for sign in (1, -1))
    return ((function(next(ends)) - function(next(ends))) / (2 * h)).item()


def unit_like(weights, seed):
    direction = torch.randn(weights.shape, dtype=weights.dtype, generator=torch.Generator().manual_seed(seed))
    return direction / direction.norm()


@pytest.mark.parametrize(
    ("game", "options"),
    [
        (room(), {}),
        (room(), PUBLISHED),
        (room(), {"actor_critic": True}),
        (room(), {"decentralized": True, "model_lr": 0.05}),
        (room(), {"cost": "chain_rule"}),
        (room(), {"cost": "chain_rule", "actor_critic": True}),
        (room(2), {}),
        (lm.EscapeRoom(3, 2), {"num_envs": 12}),
        (lm.make_game("ipd_lio"), {"tabulate": False}),
        (lm.make_game("ipd", horizon=3), {"tabulate": False, "actor_critic": True}),
    ],
)
def test_each_givers_meta_gradient_matches_finite_differences(game, options):
    before, after, *batches = updated(game, **BARE | options)
    first, second = map(plain.episodes_of, batches)
    weights = weights_of(before.gifts.network)
    for giver, moved in enumerate(weights_of(after.gifts.network)):
        direction = unit_like(moved, giver)
        expected = slope(lambda w, i=giver: outer_loss(before, first, second, w, i), weights, giver, direction)
        assert abs(expected) > 1e-7
        assert ((weights[giver] - moved) @ direction).item() == pytest.approx(expected, rel=1e-6, abs=1e-10)


@pytest.mark.parametrize(("agents", "same"), [(2, True), (3, False)])
def test_one_backward_pass_of_all_losses_would_be_right_only_for_two_agents(agents, same):
    before, after, *batches = updated(room(agents), **BARE)
    first, second = map(plain.episodes_of, batches)
    weights = weights_of(before.gifts.network)
    direction = unit_like(weights[0], 0)
    pooled = slope(lambda w: sum(outer_loss(before, first, second, w, i) for i in range(agents)), weights, 0, direction)
    ours = ((weights[0] - weights_of(after.gifts.network)[0]) @ direction).item()
    assert (ours == pytest.approx(pooled, rel=1e-3)) == same


@pytest.mark.parametrize("options", [{}, PUBLISHED, {"actor_critic": True, "tau": 0.25}, {"decentralized": True}])
def test_policies_take_one_plain_step_on_the_first_batch_and_critics_one_adam_step(options):
    before, after, batch, _ = updated(room(), **options)
    first, gifts = plain.episodes_of(batch), weights_of(before.gifts.network)
    for agent, weights in enumerate(weights_of(before.actor)):
        reward, critic = earnings(before, gifts, agent), plain.critic_of(before, agent)
        assert_close(weights_of(after.actor)[agent], plain.stepped(before, weights, first, reward, agent, critic))
        if before.actor_critic:
            fitted = plain.fitted_critic(before, first, reward, agent)
            old = plain.critic_of(before, agent, "target_critic").in_units_of(fitted.std)
            for name, share in (("critic", 1), ("target_critic", 0.25)):
                found = plain.critic_of(after, agent, name)
                assert_close(found.weights, old.weights.lerp(fitted.weights, share))
                assert_close((found.mean, found.std), (old.mean.lerp(fitted.mean, share), fitted.std))


def test_the_second_batch_is_played_by_the_stepped_policies_and_the_old_gifts():
    before, after, _, second = updated(room(), lr=3.0, num_envs=64)
    before.collector.collected = 1
    with_old_policies = before.collector.collect()
    before.collector.collected = 1
    before.actor.load_state_dict(after.actor.state_dict())
    assert_close(before.collector.collect(), second)
    assert not torch.equal(with_old_policies["agents", "action"], second["agents", "action"])
    assert after.played()[1] == 2 * 64


def cost_gradient(learner, batch, per_step):
    weights = [w.requires_grad_() for w in weights_of(learner.gifts.network)]
    episodes = plain.episodes_of(batch)
    paid = [per_step(plain.shares(learner, weights, step), t) for steps in episodes for t, step in enumerate(steps)]
    return torch.stack(torch.autograd.grad(sum(paid).sum() / len(episodes), weights))[None]


@pytest.mark.parametrize(("norm", "per_step"), [("l1", lambda u, t: 0.9**t * u), ("l2", lambda u, t: u**2)])
def test_the_joint_cost_adds_its_gradient_in_shares(norm, per_step):
    before, free, batch, _ = updated(room(), **BARE)
    charged = updated(room(), **BARE, cost_coef=0.4, cost_norm=norm)[1]
    difference = free.gifts.network.weights - charged.gifts.network.weights
    assert_close(difference, 0.4 * cost_gradient(before, batch, per_step))


def test_separate_optimisers_each_step_from_the_same_weights():
    before, free, batch, _ = updated(room(), **BARE)
    after = updated(room(), gift_lr=0.02, cost_lr=0.005)[1]
    start = before.gifts.network.weights.detach()
    gradients = start - free.gifts.network.weights.detach(), cost_gradient(before, batch, lambda u, t: 0.9**t * u)
    first_adam_steps = [rate * g / (g.abs() + 1e-8) for rate, g in zip((0.02, 0.005), gradients, strict=True)]
    assert_close(after.gifts.network.weights, start - sum(first_adam_steps), rtol=0, atol=1e-8)


def test_agents_see_what_they_paid_each_recipient_as_the_update_recomputes_it():
    before, _, batch, _ = updated(room(), max_gift=3.0)
    add_gift_events(batch, before.game, [before.policy()], None)
    for episode, recorded in zip(plain.episodes_of(batch), batch["next", "events", "gifts"][0], strict=True):
        totals = torch.zeros(3, 3, dtype=torch.float64)
        for step, paid in zip(episode, recorded, strict=False):
            assert_close(step.seen[:, 9:], totals[~torch.eye(3, dtype=torch.bool)].view(3, 2))
            assert_close(paid, 3 * plain.shares(before, weights_of(before.gifts.network), step))
            totals += paid
        assert not recorded[len(episode) :].any()


def test_the_output_for_oneself_has_no_gradient_and_no_output_has_a_bias():
    before, after, *_ = updated(room(), **BARE, cost_coef=1.0)
    moved = (after.gifts.network.weights - before.gifts.network.weights)[0, :, -15:].view(3, 5, 3).any(1)
    assert moved.tolist() == (~torch.eye(3, dtype=torch.bool)).tolist()
    assert before.gifts.network.weights.shape[-1] == (9 + 2 + 6 + 1) * 5 + 5 * 3


@pytest.mark.parametrize(("game", "options"), [(room(2), {"givers": [0]}), (lm.AsymmetricEscapeRoom(), {})])
def test_an_agent_that_cannot_give_pays_nothing_anywhere_but_still_learns(game, options):
    before, after, batch, _ = updated(game, **options)
    assert (before.gifts.network.weights != after.gifts.network.weights).any(-1).tolist() == [[True, False]]
    assert (before.actor.weights != after.actor.weights).any(-1).all()
    add_gift_events(batch, game, [after.policy()], None)
    for by_giver in (batch["next", "events", "gifts"], batch["next", "memory", "seat_0", "given"]):
        assert by_giver.sum((0, 1, 2, 4)).bool().tolist() == [True, False]


class OneStep(lm.Game):
    """Both agents lose 1 whatever they do."""

    def __init__(self):
        super().__init__(2, (1,), lm.Discrete(2), horizon=1, terminal_horizon=True)

    def reset(self, noise):
        return {"zero": noise.new_zeros(*noise.shape[:-1], 2, 1)}

    def observe(self, state):
        return state["zero"]

    def step(self, state, action, noise):
        return lm.Outcome(state, -torch.ones_like(action, dtype=self.dtype), action[..., 0] < 0)


class FirstAction(lm.Policy):
    def act(self, observation, legal, memory, noise):
        return torch.zeros_like(noise[..., 0], dtype=torch.long), memory


@pytest.mark.parametrize(("epsilon", "logit", "gradient"), [(0.0, 0.025, 0.0366), (0.5, 0.0125, 0.0185)])
def test_one_step_by_hand(epsilon, logit, gradient):
    options = {"hidden": [], "gift_hidden": [], "lr": 0.1, "entropy_coef": 0.0, "max_gift": 3.0, "num_envs": 1}
    learner = lio(OneStep(), epsilon=epsilon, **options | BARE | PUBLISHED).double()
    for network in (learner.actor, learner.gifts.network):
        network.weights.data.zero_()
    learner.collect = lambda policy: learner.collector.collect([FirstAction((0, 1))])
    learner.iterate(learner.collect(None))
    assert learner.actor.weights[0, 1].tolist() == pytest.approx([0, 0, logit, -logit])
    by_input_and_recipient = -learner.gifts.network.weights[0, 0].view(3, 2)
    assert by_input_and_recipient.flatten().tolist() == pytest.approx([0, 0, 0, gradient, 0, 0], abs=5e-5)


def test_the_sampled_update_agrees_with_the_exact_stateless_dilemma():
    """In probabilities and over 1 / (1 − γ) rounds, θ̂ = θ + β(η_C − η_D − 1) / (1 − γ), and ∇V = 2β(1, −1) / (1 − γ)².

    Here there is one round, and the weights are logits, so the chain rule supplies the other factors.
    """
    cooperation, paid = torch.tensor([0.3, 0.6]).double(), torch.tensor([[0.4, 0.1], [0.2, 0.7]]).double()
    options = {"hidden": [], "gift_hidden": [], "lr": 0.01, "entropy_coef": 0.0, "epsilon": 0.0, "max_gift": 1.0}
    learner = lio(lm.MatrixGame(), num_envs=200_000, **options | BARE | plain.RAW).double()
    logits, gift_logits = learner.actor.weights.data.zero_()[0], learner.gifts.network.weights.data.zero_()[0]
    logits[:, 0], gift_logits.view(2, 3, 2)[[0, 1], 1:, [1, 0]] = cooperation.logit(), paid.logit()
    learner.iterate(learner.collector.collect())
    # Four weights move the gap between the two logits.
    rate = 4 * 0.01 * (cooperation * (1 - cooperation)) ** 2
    moved = ((logits[:, :2] + logits[:, 2:]).softmax(1)[:, 0] - cooperation) / rate
    assert (cooperation + moved * 0.01 / (1 - 0.9)).tolist() == pytest.approx([0.15, 0.53], abs=0.002)
    ascent = (
        (gift_logits.view(2, 3, 2)[[0, 1], 1:, [1, 0]] - paid.logit()) / (paid * (1 - paid)) / rate.flip(0)[:, None]
    )
    assert (ascent * 0.01 / (1 - 0.9) ** 2).flatten().tolist() == pytest.approx([2, -2, 2, -2], abs=0.05)


@pytest.mark.parametrize("gamma", [0.0, 0.9, 1.0])
@pytest.mark.parametrize("steps", [1, 5, 128, 300])
def test_returns_follow_the_backward_recursion(gamma, steps):
    reward = torch.randn(2, steps, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    expected = reward.clone()
    for t in reversed(range(steps - 1)):
        expected[:, t] += gamma * expected[:, t + 1]
    assert_close(discounted_returns(reward, gamma), expected)


def test_tabulated_and_plain_updates_agree():
    listed, sampled = (
        train(lio(room(), see_gifts=False, tabulate=flag, **SMALL).double(), 3) for flag in (True, False)
    )
    assert listed.collector.tabulate
    assert_close(listed.state_dict(), sampled.state_dict())


def test_the_adaptive_cost_follows_each_seeds_collective_return():
    learner = lio(room(2), **SMALL, seeds=6, cost="joint", cost_coef=0, adapt_cost_every=2).double()
    learner.collector.batches = 8
    weight, last = torch.zeros(6).double(), torch.zeros(6).double()
    for _ in range(4):
        learner.iterate(learner.collector.collect())
        assert_close(learner.adaptive_cost.weight, weight)
        learner.iterate(learner.collector.collect())
        now = learner.adaptive_cost.last_return.clone()
        weight, last = (weight + torch.where(now > last, 2 / 8, -2 / 8)).clamp(0, 1), now
        assert_close(learner.adaptive_cost.weight, weight)
    assert len(weight.unique()) > 1
    assert last.max() <= 9


def test_an_adaptive_cost_is_charged_like_a_fixed_one():
    fixed, adaptive = (updated(room(), **BARE, cost_coef=0.5, adapt_cost_every=every)[1] for every in (0, 9))
    assert_close(adaptive.gifts.state_dict(), fixed.gifts.state_dict())


def test_gifts_go_only_between_learners_when_an_opponent_is_fixed():
    learner = train(lio(room(), opponents=[FirstAction([1])], **SMALL).double(), 2)
    batch = learner.collector.collect()
    add_gift_events(batch, learner.game, [learner.policy(), *learner.opponents], None)
    assert batch["next", "events", "gifts"].sum((0, 1, 2)).nonzero().tolist() == [[0, 2], [2, 0]]


def test_cleanups_givers_see_only_whether_the_other_fired():
    def gifts_by_action(**options):
        learner = lio(lm.Cleanup(), policy="conv", **options)
        seen = learner.game.observe(learner.game.reset(torch.zeros(1, 6, learner.game.reset_noise)))
        actions = torch.stack([torch.zeros(6, dtype=torch.long), torch.arange(6)], -1)[None]
        return learner.policy().pay(seen, {}, actions)[0, :, 0, 1].detach().round(decimals=5)

    assert gifts_by_action().unique_consecutive(return_counts=True)[1].tolist() == [5, 1]
    assert len(gifts_by_action(group_actions=False).unique()) == 6
    with pytest.raises(OptionError, match="group_actions"):
        gifts_by_action(group_actions="maybe")


def test_both_batches_explore_and_evaluation_does_not():
    learner = lio(OneStep(), hidden=[], gift_hidden=[], epsilon=0.5, num_envs=2000, lr=0.0)
    learner.actor.weights.data[:] = torch.tensor([0.0, 0.0, 50.0, 0.0])  # all but certain of action 0
    batches, collect = [learner.collector.collect()], learner.collect
    learner.collect = lambda policy: batches.append(collect(policy)) or batches[-1]
    learner.iterate(batches[0])
    batches.append(learner.collector.collect([learner.policy()]))
    assert [batch["agents", "action"].float().mean() for batch in batches] == pytest.approx([0.25, 0.25, 0], abs=0.025)


def test_a_seed_that_diverges_is_frozen_and_leaves_the_other_alone():
    options = SMALL | {"decentralized": True, "cost": "joint", "adapt_cost_every": 1, "adapt_cost_by": 0.25}
    alone, pair = lio(room(), **options).double(), lio(room(), seeds=2, **options).double()
    pair.actor.weights.data[1] *= 1e200
    start = copy.deepcopy(pair.state_dict())
    state = train(pair, 3).state_dict()
    assert pair.diverged.tolist() == [False, True]
    for name, expected in train(alone, 3).state_dict().items():
        assert_close(state[name][:1], expected)
        assert name == "diverged" or torch.equal(state[name][1], start[name][1])


def test_extreme_logits_and_illegal_actions_stay_finite():
    uneven = lm.MatrixGame(payoffs=[[[1, 0, 2], [0, 3, 1]], [[2, 1, 0], [0, 1, 3]]], horizon=3)
    for options in ({}, PUBLISHED, {"epsilon": 0.0}, {"epsilon": 1.0}):
        learner = lio(uneven, **SMALL | options)
        learner.actor.weights.data *= 300
        batch = train(learner, 2).collector.collect()
        assert not learner.diverged.any()
        assert batch["agents", "action"][..., 0].max() < 2


@pytest.mark.parametrize(
    ("options", "option"),
    [
        ({"cost": "chain_rule", "cost_lr": 0.1}, "cost_lr"),
        ({"cost_coef": 0.1}, "cost_coef"),
        ({"cost_norm": "l2"}, "cost_norm"),
        ({"adapt_cost_every": 5}, "adapt_cost_every"),
        ({"cost": "joint", "adapt_cost_by": 0.1}, "adapt_cost_by"),
        ({"cost": "joint", "adapt_cost_every": 5, "cost_coef": 2.0}, "cost_coef"),
        ({"model_lr": 0.1}, "model_lr"),
        ({"tau": 0.1}, "tau"),
        ({"group_actions": False}, "group_actions"),
        ({"conv_filters": 3}, "conv_filters"),
        ({"policy": "conv"}, "policy"),
        ({"tabulate": True}, "tabulate"),
        ({"decentralized": True, "actor_critic": True}, "decentralized"),
        ({"decentralized": True, "cost": "chain_rule"}, "cost"),
        ({"givers": [3]}, "givers"),
        ({"givers": 0}, "givers"),
        ({"tabulate": "maybe", "see_gifts": False}, "tabulate"),
        ({"hidden": [], "gift_hidden": [], "activation": "tanh"}, "activation"),
        ({"givers": []}, "givers"),
        ({"givers": [1], "opponents": [FirstAction([1])]}, "givers"),
        ({"max_gift": 0}, "max_gift"),
        ({"gift_lr": math.nan}, "gift_lr"),
    ],
)
def test_options_that_cannot_act_are_refused(options, option):
    with pytest.raises(OptionError) as refusal:
        refuse_unused(lio(room(), **options))
    assert refusal.value.option == option


def test_gifts_need_two_learners():
    with pytest.raises(lm.ConfigError, match="two or more"):
        lio(room(), opponents=[FirstAction([0, 1])])
