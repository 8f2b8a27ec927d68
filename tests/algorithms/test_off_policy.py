"""What reaches `learn`: which rows, from when on, and with which rewards."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from tests.algorithms.replay_parts import (
    SMALL,
    Scramble,
    Wage,
    advance,
    assert_refused,
    assert_unused,
    learner,
    set_outputs,
    small_fit,
    sources,
)
from tests.toys import Corridor, Painters, saved_state, train_and_log


@pytest.mark.parametrize(("kind", "discrete"), [(lm.IQL, True), (lm.MADDPG, False)])
def test_a_sample_is_one_whole_joint_step_as_it_was_played(kind, discrete):
    model = learner(kind, Scramble((2, 4, 3), (3, 2, 4), discrete), seeds=2, batch_size=60)
    batch, _ = advance(model, 4)
    steps, _ = model.rounds[-1]
    played = sources(batch, steps)
    assert played["next", "terminated"].any()
    assert played["next", "truncated"].any()
    action = played["agents", "action"]
    expected = {
        "actions": torch.nn.functional.one_hot(action, 4) if discrete else action,
        "rewards": played["next", "agents", "reward"][..., 0],
        "next_observations": played["next", "agents", "observation"],
        "terminations": played["next", "terminated"].expand(-1, 3),
        "legal": played["agents", "action_mask"],
        "next_legal": played["next", "agents", "action_mask"],
    }
    for name, values in expected.items():
        assert_close(getattr(steps, name)[0].transpose(0, 1), values, check_dtype=False, msg=name)


def test_pixels_are_flattened_whole():
    model = learner(lm.MADDPG, Painters(), curiosity="rnd")
    batch, _ = advance(model)
    observations = model.rounds[-1][0].observations[0].transpose(0, 1)
    assert observations.shape == (12, 2, 3 * 5 * 5)
    assert (observations[:, None] == batch["agents", "observation"].view(20, 2, -1)).flatten(2).all(-1).any(1).all()


def test_an_episodes_last_row_holds_its_own_last_observation():
    model = learner(lm.IQL, Corridor(horizon=2), epsilon=1, batch_size=60)
    advance(model, 3)
    steps, _ = model.rounds[-1]
    assert steps.next_observations[0, 0].max() == 2
    assert torch.equal(steps.next_observations[0, 0, :, 0], steps.observations[0, 0, :, 0] + steps.actions[0, 0, :, 1])


@pytest.mark.parametrize(
    ("options", "idle"),
    [({}, 0), ({"batch_size": 40}, 1), ({"batch_size": 41}, 2), ({"warmup_frames": 1}, 1), ({"warmup_frames": 41}, 3)],
)
def test_updates_wait_for_a_full_batch_and_for_the_warmup(options, idle):
    model = learner(lm.IQL, **options)
    advance(model, 4)  # of 20 frames each
    assert len(model.rounds) == 2 * (4 - idle)
    assert len({steps.reward.sum().item() for steps, _ in model.rounds}) == len(model.rounds)


def test_critics_rescale_in_the_first_round_and_then_in_one_of_ten():
    model = learner(lm.IQL, updates_per_step=7)
    advance(model, 3)
    assert [k for k, (steps, _) in enumerate(model.rounds) if steps.rescales] == [0, 10, 20]


@pytest.mark.parametrize("most", [1, 2, 5])
def test_every_round_gets_a_whole_batch_of_its_own_however_many_are_drawn_at_once(most, monkeypatch):
    monkeypatch.setattr("lightning_marl.algorithms.off_policy.MAX_DRAW", most * 12 * 3 * 3)
    model = learner(lm.IQL, updates_per_step=5)
    batch, _ = advance(model)
    assert len({steps.reward.sum().item() for steps, _ in model.rounds}) == len(model.rounds) == 5
    for steps, _ in model.rounds:
        assert_close(steps.reward[0].T, sources(batch, steps)["next", "agents", "reward"].view(12, 3))


def test_the_policy_delay_counts_rounds_across_iterations():
    model = learner(lm.MADDPG, policy_delay=3)
    assert ["loss/actor" in advance(model)[1] for _ in range(6)] == [False, True, True, False, True, True]


@pytest.mark.parametrize(
    ("policy", "frequencies"), [("random", [1 / 3] * 3), ("noop", [1, 0, 0]), ("policy", [0, 0, 1])]
)
def test_warmup_plays_its_own_policy_within_the_time_limit_and_then_hands_over(policy, frequencies):
    options = {"num_envs": 300, "warmup_frames": 3000, "warmup_policy": policy}
    model = learner(lm.IQL, Wage(horizon=4), epsilon=0, **options)
    set_outputs(model.q, [0, 0, 1])
    batch, _ = advance(model, 3)
    warmup, after = batch["agents", "action"].split([10, 5], 2)
    assert (warmup.flatten().bincount(minlength=3) / warmup.numel()).tolist() == pytest.approx(frequencies, abs=0.02)
    assert (after == 2).all()
    assert batch["next", "step_count"][0, 0, :, 0].tolist() == [t % 4 + 1 for t in range(15)]


@pytest.mark.parametrize(("low", "high", "stored"), [(-1, 1, 0), (0, 1, -1), (-1, 3, -0.5), (2, 3, -1)])
def test_a_continuous_no_op_is_the_action_nearest_zero_in_the_games_units(low, high, stored):
    model = learner(lm.MADDPG, Wage(actions=lm.Box(2, low, high)), warmup_frames=20, warmup_policy="noop")
    assert (advance(model)[0]["agents", "action"] == stored).all()
    assert (advance(model)[0]["agents", "action"] != stored).all()


def test_random_warmup_is_legal_and_fills_the_box():
    batch, _ = advance(learner(lm.IQL, warmup_frames=500, num_envs=100))
    assert batch["agents", "action_mask"].gather(-1, batch["agents", "action"][..., None]).all()
    batch, _ = advance(learner(lm.MADDPG, Scramble(actions=(1, 2, 2), discrete=False), warmup_frames=500, num_envs=100))
    actions = batch["agents", "action"][0].flatten(0, 1).flatten(1)
    assert actions.std(0).tolist() == pytest.approx([3**-0.5, 0, *[3**-0.5] * 4], abs=0.04)
    assert actions.mean().abs() < 0.04


def test_rewards_are_standardised_per_agent_over_what_the_buffer_now_holds():
    model = learner(lm.IQL, seeds=2, standardize_rewards=True, buffer_size=40)
    batch, _ = advance(model, 5)
    held = batch["next", "agents", "reward"][0, :, -10:, :, 0].flatten(0, 1).numpy()
    steps, _ = model.rounds[-1]
    raw = sources(batch, steps)["next", "agents", "reward"][..., 0].numpy()
    assert steps.reward[0].T.numpy() == pytest.approx((raw - held.mean(0)) / (held.std(0) + 1e-8))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("wage", [0, 0.1, -12345.678])
def test_constant_rewards_standardise_to_zero(wage, dtype):
    model = learner(lm.MADDPG, Wage(wage), standardize_rewards=True, buffer_size=30).to(dtype)
    advance(model, 4)
    assert not any(steps.reward.any() for steps, _ in model.rounds)
    assert all(each.isfinite().all() for each in model.parameters())


def stored_rewards(model, iterations):
    """Seed 0's, `[env, time, agent]`, and the batches."""
    batches = [model.collector.collect() for _ in range(iterations)]
    return torch.cat([model.stored_rewards(batch) for batch in batches], 2)[0], torch.cat(batches, 2)[0]


def test_known_sparse_rewards():
    model = learner(lm.IQL, Wage(horizon=12), reward_mode="sparse", sparse_every=5, rollout_steps=8)
    episode = [0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0.4]
    assert stored_rewards(model, 3)[0][0, :, 0].tolist() == pytest.approx(2 * episode)


def test_sparse_rewards_follow_each_environments_own_episodes():
    stored, batch = stored_rewards(learner(lm.IQL, Scramble(horizon=7), reward_mode="sparse", sparse_every=3), 6)
    for env, played in zip(stored, batch["next"].unbind(0), strict=True):
        owed, step = 0, 0
        for paid, reward, done in zip(env, played["agents", "reward"][..., 0], played["done"], strict=True):
            owed, step = owed + reward, step + 1
            pays = bool(done) or step % 3 == 0
            assert_close(paid, owed / 3 * pays)
            owed, step = owed * (not pays), 0 if done else step


@pytest.mark.parametrize(("mode", "learned"), [("dense", {2}), ("sparse", {0, 0.32}), ("none", {0})])
def test_the_mode_sets_what_is_learned_and_not_what_is_logged(mode, learned):
    model = learner(lm.IQL, Wage(wage=2, horizon=4), reward_mode=mode)
    assert train_and_log(model, 3)["train/return/agent_0"] == 8
    assert {reward for steps, _ in model.rounds for reward in steps.reward.flatten().tolist()} == learned


@pytest.mark.parametrize("kind", [lm.IQL, lm.MADDPG])
def test_dropout_changes_training_and_never_acting(kind):
    dropped, whole = learner(kind, dropout=0.5), learner(kind)
    (first, ours), (second, theirs) = advance(dropped), advance(whole)
    assert torch.equal(first["agents", "action"], second["agents", "action"])
    assert all((ours[name] != theirs[name]).all() for name in ours)


def test_acting_uses_the_statistics_of_the_collected_frames_and_leaves_them_alone():
    model = learner(lm.IQL, input_norm="batch", hidden=(), num_envs=30)
    seen = advance(model, 2)[0]["agents", "observation"][0].flatten(0, 1)
    before = copy.deepcopy(model.state_dict())
    played = model.collector.collect([model.policy()])["agents"][0].flatten(0, 1)
    x, weights = (played["observation"] - seen.mean(0)) / seen.std(0, correction=0), model.q.network.weights[0]
    values = torch.einsum("sai,aio->sao", x, weights[:, :12].view(3, 3, 4)) + weights[:, 12:]
    assert torch.equal(played["action"], values.masked_fill(~played["action_mask"], -np.inf).argmax(-1))
    assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("kind", "options"), [(lm.MADDPG, {"policy": "lstm"}), (lm.DDPGOM, {"policy": "gru", "theory_of_mind": True})]
)
def test_a_recurrent_network_replays_the_states_that_it_acted_in(kind, options):
    sizes = {"batch_size": 48, "buffer_size": 50, "updates_per_step": 1, "seeds": 2}
    model = learner(kind, Scramble(discrete=False, horizon=4), lr=0, noise=0, **sizes | options)
    advance(model, 4)
    steps, _ = model.rounds[-1]

    def by_time(x):
        return x.unflatten(2, (-1, 4))

    def replayed(step):
        return by_time(model.act(step, torch.empty(0)).detach())

    first, played = by_time(steps.first), by_time(steps.actions)
    known = first.cummax(3).values  # A sequence at an end of the buffer may lack the start of its first episode.
    goes_on = known[..., :-1] & ~first[..., 1:]
    assert first[..., 1:].any()
    assert goes_on.double().mean() > 0.3
    assert_close(replayed(steps.now)[known], played[known], rtol=0, atol=1e-12)
    assert_close(replayed(steps.next)[:, :, :, :-1][goes_on], played[:, :, :, 1:][goes_on], rtol=0, atol=1e-12)
    assert (replayed(replace(steps.now, memory=None)) - played)[known].abs().max() > 1e-5


def test_a_run_resumed_amid_sparse_sums_after_the_warmup_equals_the_unbroken_one():
    settings = {"model.reward_mode": "sparse", "model.sparse_every": 7, "model.warmup_frames": 30}
    settings |= {"model.curiosity": "icm", "model.buffer_size": 50, "checkpoint.keep_every": 3, "env.horizon": 9}
    unbroken = small_fit("matd3", overrides=settings)
    resumed = lm.resume(unbroken.path / "checkpoints/step_3.ckpt")
    assert_close(saved_state(resumed), saved_state(unbroken), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("buffer_size", 19),
        ("buffer_size", 2**24 + 1),
        ("sparse_every", 0),
        ("curiosity_coef", -1),
        ("count_bits", 63),
        ("dropout", 1),
        ("grad_clip", 0),
        ("hidden", [8, 0]),
        ("lr", float("nan")),
    ],
)
def test_refusals(option, value):
    assert_refused(option, lambda: lm.IQL(Wage(), **SMALL | {option: value}))


def test_a_batch_must_divide_among_the_processes():
    assert_refused("batch_size", lambda: learner(lm.IQL, batch_size=13).check_resources(2, torch.device("cpu")))


@pytest.mark.parametrize(
    ("options", "option", "value"),
    [
        ({"hidden": ()}, "dropout", 0.5),
        ({"hidden": ()}, "activation", "tanh"),
        ({}, "warmup_policy", "noop"),
        ({}, "sparse_every", 2),
        ({}, "sequence_length", 2),
        ({}, "curiosity_coef", 0.5),
        ({}, "joint_curiosity", True),
        ({"curiosity": "rnd"}, "count_bits", 8),
        ({"curiosity": "count"}, "curiosity_lr", 0.1),
    ],
)
def test_unused_options(options, option, value):
    assert_unused(partial(learner, lm.IQL, **options), option, value)
