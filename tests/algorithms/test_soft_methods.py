"""What the reasoning methods do beyond their losses: alignment, routing, acting, metrics and refusals."""

import copy
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.algorithms.parts.critic import Critic
from lightning_marl.algorithms.parts.optimisation import Optimizer
from lightning_marl.networks.steps import Step
from tests.algorithms.replay_parts import RAW, Scramble, Wage, advance, assert_refused, assert_unused, set_outputs
from tests.algorithms.soft_parts import METHODS, SMALL, build, one_round, scrambled, uneven_game
from tests.toys import TOY, Uniform, train

every_method = pytest.mark.parametrize("name", METHODS)


def in_raw_units(module):
    """A network's weights. Those of a critic's last layer are multiplied by its deviation."""
    if not isinstance(module, Critic):
        return module.weights.detach()
    body, head = module.network.weights.detach().tensor_split([-(SMALL["hidden"][-1] + 1)], -1)
    return torch.cat([body, head * module.std.repeat(1, module.network.copies, 1)], -1)


@pytest.mark.parametrize("agents", [3, 10])
def test_a_row_holds_every_other_agent_at_one_time(agents):
    action = (10 * torch.arange(agents)[:, None] + torch.arange(4))[None, :, :, None]
    found = Step(action, tuple(range(agents)), actions=action).others[0]
    circles = [[*range(i + 1, agents), *range(i)] for i in range(agents)]
    assert found.tolist() == [[[10 * j + t for j in circle] for t in range(4)] for circle in circles]


def test_unequal_sizes_keep_their_places():
    model, action = build("masac"), torch.tensor([[1, 2], [3, 0], [5, 6]])[None, :, None]
    found = Step(action, model.seats, actions=action).others
    assert found[0, :, 0].tolist() == [[3, 0, 5, 6], [5, 6, 1, 2], [1, 2, 3, 0]]
    assert model.others_exist[:, 0].tolist() == [[1, 0, 1, 1], [1, 1, 1, 1], [1, 1, 1, 0]]


def test_a_recent_batch_holds_the_newest_rows_also_after_the_ring_wraps():
    model = build("rommeo", buffer_size=25, updates_per_step=1)
    for _ in range(3):
        played = advance(model)[0]["agents", "action"].transpose(1, 2).flatten(1, 2)
        assert torch.equal(model.recent().actions, played[:, -12:].transpose(1, 2))


@pytest.mark.parametrize(
    ("name", "lr_option", "moved"),
    [
        *((name, "critic_lr", {"critic"}) for name in METHODS if name not in ("pr2", "gr2")),
        *((name, "critic_lr", {"critic", "others_critic"}) for name in ("pr2", "gr2")),
        ("masql", "lr", {"actor"}),
        ("ccf", "lr", {"actor", "opening"}),
        ("gr2", "lr", {"actor", "opponent_model"}),
        ("rommeo", "model_lr", {"opponent_model"}),
    ],
)
def test_a_learning_rate_moves_only_its_own_networks(name, lr_option, moved):
    old, new, *_ = one_round(name, **{"lr": 0.0, "critic_lr": 0.0, lr_option: 0.01})
    before, after = (
        {name: in_raw_units(child) for name, child in model.named_children() if list(child.parameters())}
        for model in (old, new)
    )
    changed = {name for name in after if not torch.allclose(after[name], before[name], rtol=0, atol=1e-12)}
    assert {name for name in changed if not name.startswith("target_")} == moved


@pytest.mark.parametrize(
    ("name", "options", "by_noise", "by_observation"),
    [
        ("agpf", {}, "100 110 111", "100 110 111"),
        ("gpf", {}, "100 100 100", "100 110 111"),
        ("ccf", {"rounds": 0}, "100 010 001", "100 010 001"),
        ("ccf", {}, "111 111 111", "111 111 111"),
        ("accf", {}, "111 111 111", "100 010 001"),
    ],
)
def test_what_each_team_member_needs_of_the_others(name, options, by_noise, by_observation):
    model, generator = scrambled(name, **options), torch.Generator().manual_seed(0)
    inputs = tuple(torch.rand(2, 3, 1, size, generator=generator).double() for size in (3, model.noise_size))
    slopes = torch.autograd.functional.jacobian(lambda o, xi: model.sample(Step(o, (0, 1, 2)), xi)[0, :, 0, 0], inputs)
    reads = [" ".join("".join(str(int(cell.any())) for cell in row[0]) for row in each) for each in slopes]
    assert reads == [by_observation, by_noise]


@every_method
def test_targets_start_as_copies_and_take_soft_updates(name):
    model = build(name, tau=0.25, updates_per_step=1)
    pairs = [(child, getattr(model, key[7:])) for key, child in model.named_children() if key.startswith("target_")]
    assert len(pairs) == {"ddpg_om": 2, "ddpg_tom": 2, "pr2": 3, "gr2": 3}.get(name, 1)
    for target, online in pairs:
        assert_close(target.state_dict(), online.state_dict(), rtol=0, atol=0)
    train(model, 1)
    before = [copy.deepcopy(target) for target, _ in pairs]
    train(model, 1)
    for old, (target, online) in zip(before, pairs, strict=True):
        assert_close(in_raw_units(target), 0.75 * in_raw_units(old) + 0.25 * in_raw_units(online))
        if isinstance(online, Critic):
            assert_close(target.mean, 0.75 * old.mean + 0.25 * online.mean)


@every_method
def test_padding_is_never_played_and_fixed_opponents_keep_their_seat(name):
    game = uneven_game()
    model = build(name, game, opponents=[Uniform(game, [0])])
    before = model.actor.weights.clone()
    action = train(model, 2).collector.collect()["agents", "action"]
    assert not action[..., 1, 1].any()
    assert action.abs().max() <= 1
    assert model.actor.weights.isfinite().all()
    assert (model.actor.weights != before).any(-1).all()


@every_method
def test_a_round_follows_the_device(name):
    model, _, steps, *_ = one_round(name)
    names = {weights: name for name, weights in model.named_parameters()}
    model.to("meta")  # Unlike a move to a GPU, this replaces the parameters.
    for optimizer in (each for each in model.children() if isinstance(each, Optimizer)):
        optimizer.weights = [model.get_parameter(names[weights]) for weights in optimizer.weights]
    steps = replace(steps, **{key: x.to("meta") for key, x in vars(steps).items() if torch.is_tensor(x)})
    steps.recent = replace(steps, recent=None)
    stream = SimpleNamespace(uniform=lambda *shape: steps.rewards.new_empty(2, *shape))  # It has no generator.
    assert all(value.is_meta for value in model.learn(steps, stream, 1).values())


@pytest.mark.parametrize("mixture", [False, True])
def test_the_trained_opponent_model_shapes_the_action(mixture):
    model, _, steps, *_ = one_round("gr2", mixture=mixture)
    before = model.target_action(steps.next, model.stream("test"))
    model.opponent_model.weights.data.neg_()
    assert (model.target_action(steps.next, model.stream("test"))[..., 0] != before[..., 0]).all()


@pytest.mark.parametrize(("name", "searches"), [("pr2", True), ("gr2", False)])
def test_by_default_only_pr2_searches_and_only_in_a_seed_whose_agents_are_paid_alike(name, searches):
    _, model, steps, *_ = one_round(name, seeds=3)
    steps.rewards[0], steps.rewards[2] = steps.rewards[0, 0].clone(), 0  # Seed 1's still differ.
    auto, always, never = (
        scrambled(name, seeds=3, search_actions=count).learn(steps, model.stream("test"), 1)["loss/actor"]
        for count in ("auto", 8, 0)
    )
    assert (always != never).all()
    assert torch.equal(auto[0], always[0] if searches else never[0])
    assert torch.equal(auto[1:], never[1:])


@pytest.mark.parametrize(("obs_value", "learns"), [(1, True), (0, False)])
def test_the_first_layer_learns_only_from_an_observation_other_than_0(obs_value, learns):
    model = train(build("pr2", lm.BeautyContest(2, obs_value=obs_value), activation="relu", hidden=[16]), 1)
    assert model.actor_optimizer.mean[..., :32].any(-1).tolist() == [[learns] * 2] * 2


def test_in_a_one_shot_game_the_opponent_model_changes_nothing():
    game = lm.BeautyContest(3)
    plain = lm.MADDPG(game, critic="actions", other_actions="buffer", **SMALL | RAW).double()
    assert_close(train(build("ddpg_om", game), 3).actor.weights, train(plain, 3).actor.weights)


def test_stored_actions_at_the_bounds_give_a_finite_prior_loss():
    model = scrambled("rommeo", updates_per_step=1).float()
    batch = model.collector.collect()
    batch["agents", "action"] = batch["agents", "action"].sign()
    assert model.update(batch)["loss/prior"].isfinite().all()


@pytest.mark.parametrize("kind", [lm.GR2, lm.MADDPG])
@pytest.mark.parametrize("reset", [True, False])
def test_noise_builds_up_over_one_shot_episodes_unless_it_is_reset(kind, reset):
    model = kind(lm.BeautyContest(2), noise=0.1, ou_sigma=0.3, ou_reset=reset, num_envs=400, rollout_steps=30)
    set_outputs(model.actor, [0.0])
    last = model.collector.collect()["agents", "action"][0, :, -1]
    assert last.std().item() == pytest.approx(0.03 if reset else 0.03 / np.sqrt(1 - 0.85**2), rel=0.1)


def test_rewards_are_scaled_before_they_are_learned():
    options = SMALL | {"critic_lr": 0.0, "lr": 0.0, "reward_scale": 0.1, "updates_per_step": 1}
    model = lm.MASAC(Wage(30.0, horizon=1, actions=lm.Box(1), terminal=True), critic="own", **options)
    set_outputs(model.critic, [1.0])
    assert_close(model.update(model.collector.collect())["loss/critic"], torch.full((2, 2), 2 * (3.0 - 1) ** 2))


def test_the_policy_and_its_levels_are_reported_in_the_games_units():
    model = build("gr2", lm.BeautyContest(3), k=3)
    set_outputs(model.actor, [np.arctanh(-0.6)])
    set_outputs(model.opponent_model, [0.0, np.arctanh(0.8)])
    found = {name: value[0].item() for name, value in model.policy_metrics().items() if "agent_1" in name}
    assert found.pop("policy/agent_1/level_0/others/0") == pytest.approx(50, abs=4)
    expected = {"action": 20, "level_1/self": 20, "level_2/others": 70, "level_3/self": 20}
    assert found == pytest.approx({f"policy/agent_1/{name}/0": value for name, value in expected.items()})


def test_soft_q_learning_finds_the_soft_value_through_truncations():
    """A wage of 1 for ever, plus the entropy of two uniform actions."""
    options = {"alpha": 0.5, "gamma": 0.5, "tau": 0.2, "critic_lr": 0.02, "updates_per_step": 50, "seeds": 1}
    model = train(build("jsql", Wage(1.0, horizon=2, actions=lm.Box(1)), **options), 4)
    steps = model.recent()
    values = model.critic(steps.now, steps.actions.transpose(1, 3))
    assert values.mean().item() == pytest.approx((1 + 0.5 * 0.5 * 2 * np.log(2)) / (1 - 0.5), rel=0.02)


def test_a_team_climbs_the_narrow_hill():
    overrides = TOY | {
        "model.num_envs": 10,
        "trainer.max_steps": 100,
        "evaluation.every": 0,
        "evaluation.episodes": 200,
    }
    returns = lm.fit("accf", "max_of_three", seeds=2, overrides=overrides | {"alpha.steps": 150}).evaluate(200)
    assert (returns["eval/return/agent_0"] > 8).all()


def test_a_team_says_when_rewards_differ_and_acts_only_together():
    overrides = TOY | {"model.warmup_frames": 0, "model.batch_size": 16, "env.num_agents": 2}
    with pytest.warns(UserWarning, match="learns from their mean"):
        run = lm.fit("agpf", "beauty", overrides=overrides)
    assert any("rewards differ" in note for note in run.summary["notes"])
    with pytest.raises(lm.ConfigError, match="agent_1"):
        run.policy().act({"agent_0": [1.0]})
    pooled = lm.fit("agpf", "beauty", overrides=overrides | {"env.global_reward": True})
    assert not any("rewards differ" in note for note in pooled.summary["notes"])


@pytest.mark.parametrize(
    ("name", "options", "option"),
    [
        ("jsql", {"particles": 1}, "particles"),
        ("jsql", {"update_ratio": 0.1}, "update_ratio"),
        ("jsql", {"update_ratio": 0.9}, "update_ratio"),
        ("accf", {"rounds": 0}, "rounds"),
        ("masac", {"alpha": 0}, "alpha"),
        ("gr2", {"mixture": True, "mu": 0}, "mu"),
        ("gr2", {"aux": "maybe"}, "aux"),
    ],
)
def test_refusals(name, options, option):
    assert_refused(option, lambda: build(name, **options))


@pytest.mark.parametrize(
    ("name", "game", "cause"),
    [
        ("rommeo", Scramble((3,), (1,), discrete=False), "only one"),
        ("masac", Wage(actions=lm.Box(1, -np.inf, np.inf)), "bounded"),
        ("ddpg_om", Wage(), "discrete"),
    ],
)
def test_games_that_a_method_cannot_learn_are_refused(name, game, cause):
    with pytest.raises(lm.ConfigError, match=cause):
        build(name, game)


@pytest.mark.parametrize(
    ("name", "options", "option", "value"),
    [
        ("jsql", {}, "rounds", 2),
        ("ccf", {}, "noise_dim", 2),
        ("gr2", {}, "mu", 2),
        ("pr2", {}, "mixture", True),
        ("gr2", {"k": 1}, "aux", False),
        ("masql", {"game": lm.BeautyContest(3), "value_particles": 16}, "value_particles", 5),
        ("jsql", {"game": lm.BeautyContest(3), "value_particles": 16}, "value_particles", 5),
        ("rommeo", {"game": lm.BeautyContest(3)}, "gamma", 0.5),
        ("masac", {"game": lm.BeautyContest(3)}, "tau", 0.5),
    ],
)
def test_unused_options(name, options, option, value):
    assert_unused(partial(build, name, **options), option, value)


@pytest.mark.parametrize("name", ["gr2", "masql", "jsql"])
def test_a_stride_beyond_the_batch_keeps_one_row(name):
    one_row, beyond = (one_round(name, particle_stride=stride)[1] for stride in (SMALL["batch_size"], 100))
    assert_close(beyond.state_dict(), one_row.state_dict(), rtol=0, atol=0)
