"""PPO, continuous actions, critics' views, DiCE, Advantage Alignment and exact gradients."""

import copy

import pytest
import torch
from torch.distributions import Categorical
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.errors import OptionError
from lightning_marl.evaluation.metrics import exact_metrics
from lightning_marl.signatures import refuse_unused
from lightning_marl.training.setups import setup_from
from tests.algorithms.gradient_parts import step_of, within_update
from tests.networks import own
from tests.oracles import ExactDerivatives, iterated_values
from tests.toys import Corridor, Painters, train


def table_values(weights):
    return iterated_values(weights.unflatten(-1, (5, 2)).softmax(-1)[..., 0])


@pytest.mark.parametrize("kind", [lm.GDA, lm.PPO])
def test_each_critic_learns_at_its_own_rate(kind):
    def critics(critic_lr):
        model = kind(Corridor(), critic_lr=critic_lr, hidden=[4], num_envs=8, seeds=2).double()
        return train(model, 1).critic.network.weights

    mixed, slow, fast = critics([0.01, 0.1]), critics(0.01), critics(0.1)
    assert (slow != fast).any(-1).all()
    assert_close(mixed, torch.stack([slow[:, 0], fast[:, 1]], 1))


@pytest.mark.parametrize("options", [{"critic_lr": [0.1] * 3}, {"critic_lr": [0.1, 0.2], "share_weights": True}])
def test_critic_rates_that_do_not_fit_the_agents_are_refused(options):
    with pytest.raises(OptionError, match=r"^critic_lr "):
        lm.PPO(Corridor(), **options)


def test_ppo_equals_a_plain_loop():
    options = {"lr": 0.5, "entropy_coef": 0.1, "num_envs": 8, "rollout_steps": 3, "hidden": [4], "clip_range": 0.05}
    model = lm.PPO(Corridor(), optimizer="sgd", updates_per_step=4, minibatches=2, **options).double()
    for moment in train(model, 1).critic_optimizer.buffers():
        moment.zero_()
    batch, plain = model.collector.collect(), copy.deepcopy(model)
    seen, action = (batch["agents", name].movedim(3, 1) for name in ("observation", "action"))
    rollout = plain.observe(batch)
    value, raw, _ = plain.estimate(rollout, recentre=True)
    plain.critic.rescale(value + raw, rollout)
    actor, critic = plain.actor, plain.critic.network

    def run(network):
        return network(seen.flatten(2, 3)).unflatten(2, (8, 3))

    advantage = (raw - raw.mean((2, 3), keepdim=True)) / raw.std((2, 3), correction=0, keepdim=True)
    old = Categorical(logits=run(actor)).log_prob(action).detach()
    target = run(critic)[..., 0].detach() + raw / plain.critic.std[..., None]
    optimizers = torch.optim.SGD(actor.parameters(), 0.5), torch.optim.Adam(critic.parameters(), 0.01, eps=1e-5)
    for update in range(4):
        law, share = Categorical(logits=run(actor)), slice(update % 2, None, 2)
        ratio = (law.log_prob(action) - old).exp()
        gain = torch.min(ratio * advantage, ratio.clamp(0.95, 1.05) * advantage) + 0.1 * law.entropy()
        error = (run(critic)[..., 0] - target).square()[:, :, share]
        for optimizer, loss in zip(optimizers, (-gain[:, :, share], error), strict=True):
            optimizer.zero_grad()
            loss.mean((2, 3)).sum().backward()
            optimizer.step()
    assert model.update(batch)["optim/clipped_share"].max() > 0
    assert_close((model.actor.weights, model.critic.network.weights), (actor.weights, critic.weights))


@pytest.mark.parametrize("critic", ["own", "all"])
def test_only_a_central_critic_sees_the_other_agent(critic):
    model = lm.PPO(Corridor(), critic=critic, standardize_observations=False, num_envs=4)
    model.critic.std.fill_(1)
    batch = model.collector.collect()
    before = model.rollout(batch).values(model.critic)[0]
    batch["agents", "observation"][..., 1, :] += 1
    changed = (model.rollout(batch).values(model.critic)[0] != before).any(-1).any(-1)
    assert changed.tolist() == [[critic == "all", True]]


@pytest.mark.parametrize("policy", ["mlp", "conv"])
def test_a_central_critic_is_the_same_when_tabulated(policy):
    def build(flag):
        game = lm.make_game("coin_lola", horizon=5)
        return lm.PPO(game, critic="all", policy=policy, hidden=[8], minibatches=2, num_envs=8, tabulate=flag).double()

    assert_close(train(build(True), 2).state_dict(), train(build(False), 2).state_dict(), rtol=1e-6, atol=1e-8)


def test_a_critics_next_value_is_its_value_at_the_next_step():
    options = {"critic": "all", "critic_clock": True, "trace_decay": 0.5, "num_envs": 4}
    model = lm.GDA(lm.MatrixGame(horizon=5, memory=0), **options)
    model.actor.weights.data[..., -1] = 50
    model.critic.std.fill_(1)
    value, following = model.rollout(model.collector.collect()).values(model.critic)
    assert_close(following[..., :-1], value[..., 1:])
    assert value[0, 0, 0].unique().numel() == 5


@pytest.mark.parametrize("critic_network", ["gru", own.Recurrent])
def test_a_recurrent_critics_state_carries_across_segments_and_checkpoints_but_not_episodes(critic_network):
    def build():
        game = lm.make_game("ipd", horizon=5)
        return lm.PPO(game, critic_network=critic_network, hidden=[4], num_envs=3, rollout_steps=3, seeds=2).double()

    def outputs(model, batch):
        rollout = model.observe(batch)
        return torch.stack(rollout.values(lambda step: model.critic.network(step)[..., 0]))

    model, resumed = build(), build()
    batches = [model.collector.collect() for _ in range(3)]
    parts = [outputs(model, batches[0])]
    resumed.load_process_state(model.process_state())
    parts += [outputs(model, batch) for batch in batches[1:]]
    value, following = whole = outputs(build(), torch.cat(batches, 2))
    assert_close(torch.cat(parts, -1), whole)
    assert_close(outputs(resumed, batches[1]), parts[1])
    assert not torch.allclose(outputs(build(), batches[1]), parts[1])
    assert_close(following[..., :4], value[..., 1:5])
    assert_close(value[..., 5], value[..., 0])


@pytest.mark.parametrize(("power", "first"), [(0, 1 / 5), (0.5, 1 / 3), (1, 1 / 2)])
def test_balancing_gives_rare_states_more_weight(power, first):
    """Both always cooperate, so an episode is in the start state once and in one other state four times."""
    model = lm.GDA(lm.make_game("ipd", horizon=5), policy="table", state_balance=power, num_envs=3)
    model.actor.weights.data[..., ::2] = 50
    shares = model.rollout(model.collector.collect()).sample_weight.sum(2).flatten()
    assert shares.tolist() == pytest.approx([first, *[(1 - first) / 4] * 4])


def test_each_seat_sees_its_own_reward_trace_first():
    policy = lm.GDA(lm.CoinGame(num_agents=3), trace_decay=0.5).policy()
    memory = policy.rewarded(policy.initial_memory(1, 1), torch.tensor([[[2.0, 4, 6]]]))
    (traces,) = policy.rewarded(memory, torch.tensor([[[1.0, 0, 0]]])).values()
    assert traces[0, 0].tolist() == [[2, 2, 3], [2, 3, 2], [3, 2, 2]]


def test_scores_under_traces_are_those_of_play():
    model = lm.GDA(lm.make_game("ipd", horizon=4), trace_decay=0.9, num_envs=3)
    batch = model.collector.collect()
    last = batch[:, :, -1]
    played, _ = model.policy().probabilities(last["agents", "observation"], None, dict(last["memory", "seat_0"]))
    expected = played.gather(-1, last["agents", "action"][..., None])[..., 0].log()
    assert_close(model.rollout(batch).scores(model.actor)[0][..., -1], expected.mT)


def test_gaussian_derivatives_agree_with_the_exact_ones():
    game = lm.LinearQuadratic(horizon=2, init_std=1)
    start = {"policy": "linear", "initial_gain": [0.1, -0.1], "initial_log_std": 0, "standardize_advantages": False}
    model = lm.MAVPG(game, reduction="episodes", gae_lambda=1, hidden=[], num_envs=100_000, **start).double()

    def values(weights):
        return game.value(weights[..., 0], weights[..., 1].exp())[:, None] * torch.tensor([1, -1])

    def terms(derivatives):
        return derivatives.gradient, derivatives.mixed(torch.ones_like(model.actor.weights))

    exact = terms(ExactDerivatives(values, model.actor.weights))
    for ours, true in zip(within_update(model, terms), exact, strict=True):
        assert (ours - true).norm() < 0.1 * true.norm()


@pytest.mark.parametrize(
    ("kind", "options"),
    [(lm.PPO, {"policy": "conv"}), (lm.MAVPG, {}), (lm.LOLADiCE, {}), (lm.AdvantageAlignment, {"policy": "lstm"})],
)
def test_every_method_learns_padded_continuous_actions(kind, options):
    # With wider noise the best mean lies on the border, where clipping removes half of that noise.
    model = train(kind(Painters(), hidden=[8], lr=0.01, initial_log_std=-1.0, num_envs=64, seed=100, **options), 45)
    sampled = model.collector.collect()["agents", "action"]
    assert sampled.abs().max() <= 1
    assert not sampled[..., 0, 1].any()
    greedy = model.collector.collect([model.policy(greedy=True)])["agents", "action"]
    assert (greedy[..., 0].mean((0, 1, 2)) - 0.5).abs().max() < 0.25


@pytest.mark.parametrize("steps", [1, 2])
def test_dice_follows_the_gradient_through_the_others_true_steps(steps):
    game, rate = lm.make_game("ipd", horizon=3, terminal_horizon=True), 2.0
    common = {"policy": "table", "table_std": 0.5, "optimizer": "sgd", "lr": 1.0}
    sampling = {"reduction": "episodes", "gae_lambda": 1, "standardize_advantages": False, "num_envs": 20_000}
    model = lm.LOLADiCE(game, lookahead_steps=steps, lookahead_lr=rate, **common, **sampling).double()
    truth = lm.GDA(game, exact=True, **common).double()

    def values(weights):
        return truth.exact_objectives(weights[None])[0, 0]

    expected = []
    for agent, other in ((0, 1), (1, 0)):
        weights = truth.actor.weights
        for _ in range(steps):
            (gradient,) = torch.autograd.grad(values(weights)[other], weights, create_graph=True)
            weights = weights + rate * gradient * torch.eye(2)[other, :, None]
        expected.append(torch.autograd.grad(values(weights)[agent], truth.actor.weights)[0][:, agent])
    expected = torch.stack(expected, 1)
    assert (step_of(model) - expected).norm() < 0.2 * (step_of(truth) - expected).norm()
    assert model.played()[1].item() == (1 + 2 * steps) * 20_000


@pytest.mark.parametrize(
    ("kind", "options"),
    [(lm.LOLADiCE, {"lookahead_steps": 0}), (lm.AdvantageAlignment, {"alignment_coef": 0, "updates_per_step": 1})],
)
def test_without_shaping_they_are_naive_learners(kind, options):
    ours, naive = (each(Corridor(), num_envs=8, **extra) for each, extra in ((kind, options), (lm.GDA, {})))
    assert_close(train(ours, 2).state_dict(), train(naive, 2).state_dict())


@pytest.mark.parametrize(
    ("align_sum", "expected"),
    [("discounted", [[4, 8 + 2 * 1 * -2, 2 + 2 * 2.5 * 3], [1, -2 + 2 * 0.25 * 8, 3 + 2 * -0.375 * 2]]),
     ("mean", [[4, 8 + 2 * 4 * -2, 2 + 2 * 6 * 3], [1, -2 + 2 * 1 * 8, 3 + 2 * -0.5 * 2]])],
)  # fmt: skip
def test_aligned_advantages_by_hand(align_sum, expected):
    game = lm.MatrixGame(horizon=3, discount=0.5)
    model = lm.AdvantageAlignment(game, alignment_coef=2, align_sum=align_sum, num_envs=1)
    advantage = torch.tensor([[4.0, 8, 2], [1, -2, 3]]).view(1, 2, 1, 3)
    assert model.aligned(model.rollout(model.collector.collect()), advantage)[0, :, 0].tolist() == expected


def test_exact_lola_takes_the_closed_forms_step():
    options = {"rule": "lola_full", "policy": "table", "table_std": 1, "lr": 0.1, "lookahead_lr": 0.3, "num_envs": 1}
    model = lm.MAVPG(lm.make_game("ipd"), exact=True, seeds=2, **options).double()
    true = ExactDerivatives(table_values, model.actor.weights)
    expected = 0.1 * (true.gradient + true.mixed(0.3 * true.gradient) + true.shaping(torch.tensor(0.3).double()))
    assert_close(step_of(model), expected)


def test_exact_values_of_a_game_that_ends_are_the_reported_ones():
    model = lm.GDA(lm.make_game("ipd_lio"), exact=True, policy="table", table_std=1).double()
    reported = exact_metrics(model.game, [model.policy()], 1)
    expected = [reported[f"exact/value/agent_{seat}"].item() for seat in range(2)]
    assert model.exact_objectives(model.actor.weights[None]).flatten().tolist() == pytest.approx(expected)


def test_exact_gradients_of_shared_weights_add_up():
    def step(**options):
        return step_of(lm.GDA(lm.make_game("ipd"), exact=True, policy="table", optimizer="sgd", lr=1, **options))

    assert_close(step(share_weights=True), 2 * step()[:, :1])
    assert step()[0, 0, ::2].tolist() == pytest.approx([-1.5] * 4 + [-0.25], abs=1e-4)


@pytest.mark.parametrize(("strategy", "value"), [("tit_for_tat", -25), ("always_cooperate", 0), ("always_defect", -50)])
def test_exact_ascent_finds_the_best_reply_to_a_script(strategy, value):
    settings = {"opponents.agent_0": strategy, "model.exact": True, "env.horizon": 2, "model.num_envs": 1}
    model = train(setup_from("gda", "ipd", (), settings).model, 60)
    found = exact_metrics(model.game, [model.policy(), *model.opponents], 1)["exact/value/agent_1"]
    assert found.item() == pytest.approx(value, abs=0.3)


@pytest.mark.parametrize(
    ("kind", "game", "options", "option"),
    [
        (lm.PPO, "ipd", {"minibatches": 8}, "minibatches"),
        (lm.PPO, "ipd", {"updates_per_step": 1, "clip_range": 0.1}, "clip_range"),
        (lm.LOLADiCE, "ipd", {"lookahead_steps": 0, "lookahead_lr": 1}, "lookahead_lr"),
        (lm.AdvantageAlignment, "pennies", {"alignment_coef": 1}, "alignment_coef"),
        (lm.GDA, "spread", {"state_balance": 1}, "state_balance"),
        (lm.GDA, "lq", {"exact": True}, "exact"),
        (lm.GDA, "soccer", {"exact": True}, "exact"),
        (lm.GDA, "ipd", {"exact": True, "policy": "lstm"}, "exact"),
        (lm.GDA, "ipd", {"exact": True, "gamma": 1}, "gamma"),
        (lm.MAVPG, "ipd", {"exact": True, "gae_lambda": 1}, "gae_lambda"),
    ],
)
def test_refusals(kind, game, options, option):
    with pytest.raises(OptionError) as refusal:
        refuse_unused(kind(lm.make_game(game), **options))
    assert refusal.value.option == option
