"""Returns, targets and memory where agents wait, against values worked out by hand for γ = ½.

| Agent | Acts at | Reward of the turn | Steps | Next sees |
| a | 0, 3, 4 | 1 + 2/2 + 3/4, 4, 5 + 6/2 | 3, 1, 2 | 4, 5, the end |
| b | 1, 2, 5 | 20, 30 + 40/2 + 50/4, 60 | 1, 3, 1 | 3, 6, the end |
"""

from collections import Counter

import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.algorithms.parts.rollout import Rollout
from lightning_marl.algorithms.parts.transitions import Transitions
from lightning_marl.data.gifts import add_gift_events
from tests.adapters.parts import learner
from tests.adapters.turn_parts import FORMS, Rota, rota
from tests.toys import train

ACTS = torch.tensor([[1, 0, 0, 1, 1, 0], [0, 1, 1, 0, 0, 1]]).bool()
RETURNS = [3.75, 8, 8, 55, 70, 60]
# The seat, what it sees, the reward, the discount, and what it sees next unless it has terminated.
TURNS = {
    *((0, 1, 2.75, 1 / 8, 4), (0, 4, 4, 1 / 2, 5), (0, 5, 8, 1 / 4, None)),
    *((1, 2, 20, 1 / 2, 3), (1, 3, 62.5, 1 / 8, 6), (1, 6, 60, 1 / 2, None)),
}


def on_rota(algorithm, form, game=None, **options):
    return learner(algorithm, rota(form, **game or {}), **{"gamma": 0.5, "num_envs": 1} | options)


def at_actions(x):
    return x[0, :, 0, : ACTS.shape[1]][ACTS[:, : x.shape[-1]]].tolist()


def seen(step):
    """A critic whose value is the observation."""
    return step.observation[..., 0]


def replayed(model, count=400):
    return Transitions.of(model.buffer.sample(model.stream("test"), count), model)


def listed(steps):
    """Each distinct turn of a sample, with its total weight."""
    columns = steps.weights, seen(steps.now), steps.reward, steps.discount(0.5), seen(steps.next), steps.terminated
    turns = Counter()
    for seat, rows in enumerate(torch.stack(columns, -1)[0].tolist()):
        for weight, *turn, following, terminated in rows:
            turns[seat, *turn, None if terminated else following] += weight
    return +turns


@pytest.mark.parametrize("form", FORMS)
def test_a_turn_gathers_the_rewards_of_its_wait_and_bootstraps_from_the_next_turn(form):
    model = on_rota("ippo", form)
    rollout = model.rollout(model.collector.collect())
    assert torch.equal(rollout.valid[0, :, 0, :6], ACTS)
    assert at_actions(rollout.returns(rollout.reward)) == RETURNS
    errors = rollout.td_errors(rollout.reward, *rollout.values(seen))
    assert at_actions(errors) == [2.75 + 4 / 8 - 1, 4 + 5 / 2 - 4, 8 - 5, 20 + 3 / 2 - 2, 62.5 + 6 / 8 - 3, 60 - 6]
    by_gae = at_actions(rollout.advantages(errors, torch.tensor(0.5)))
    assert by_gae[:3] == [2.25 + 3.25 / 8 / 2, 2.5 + 3 / 2 / 2, 3]  # λ counts turns


@pytest.mark.parametrize(("form", "stand_in"), [("masking", 1), ("alternating", 1), ("tensors", 1), ("pausing", 0)])
def test_a_time_limit_in_a_wait_bootstraps_from_the_last_turn_unless_the_agent_has_left(form, stand_in):
    model = on_rota("ippo", form, {"horizon": 2})
    rollout = model.rollout(model.collector.collect())
    value, next_value = rollout.values(seen)
    targets = value + rollout.td_errors(rollout.reward, value, next_value)
    assert at_actions(targets) == [1 + 2 / 2 + stand_in / 4, 20 + 3 / 2]

    model = train(on_rota("iql", form, {"horizon": 2}, rollout_steps=4), 1)
    assert set(listed(replayed(model))) == {(0, 1, 2, 1 / 4, stand_in or None), (1, 2, 20, 1 / 2, 3)}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("steps", [1, 2, 4])
def test_each_turn_is_learned_from_once_wherever_the_batches_end(form, steps):
    model, learned = on_rota("ippo", form, rollout_steps=steps), []
    for _ in range(12 // steps):
        rollout = model.observe(model.collector.collect())
        value, next_value = rollout.values(seen)
        targets = value + rollout.td_errors(rollout.reward, value, next_value)
        learned += torch.stack([value, targets], -1)[rollout.valid].tolist()
    assert sorted(learned) == sorted(2 * [[now, r + discount * (after or 0)] for _, now, r, discount, after in TURNS])


@pytest.mark.parametrize("form", FORMS)
def test_replay_holds_whole_turns_and_draws_them_equally_often(form):
    model = train(on_rota("iql", form, rollout_steps=2, buffer_size=12), 9)  # The ring has wrapped.
    turns = listed(replayed(model, 6000))
    assert set(turns) == TURNS
    assert list(turns.values()) == pytest.approx([1000] * 6, rel=0.15)


def test_replay_leaves_out_a_turn_whose_action_has_been_overwritten():
    model = train(on_rota("iql", "tensors", rollout_steps=2, buffer_size=5), 3)
    assert set(listed(replayed(model))) == TURNS - {(0, 1, 2.75, 1 / 8, 4)}


def test_a_replayed_turn_holds_the_others_rewards_over_the_same_steps():
    steps = replayed(train(on_rota("iql", "tensors", rollout_steps=6), 1))
    others = steps.rewards.sum(1, keepdim=True) - steps.rewards
    assert_close(others[:, 0][steps.weights[:, 0] > 0], 10 * steps.rewards[:, 0][steps.weights[:, 0] > 0])


@pytest.mark.parametrize(("algorithm", "policy"), [("ippo", "gru"), ("iql", "mlp")])
def test_a_resumed_run_finishes_the_turns_that_were_open(algorithm, policy):
    whole, resumed = (on_rota(algorithm, "tensors", rollout_steps=2, policy=policy) for _ in range(2))
    train(whole, 4)
    resumed.load_state_dict(whole.state_dict())
    resumed.collector.load_state_dict(whole.collector.state_dict())
    resumed.load_process_state(whole.process_state())
    resumed.iteration = whole.iteration
    for model in (whole, resumed):
        train(model, 1)
    assert_close(resumed.own_state(), whole.own_state(), rtol=0, atol=0)


def test_a_tabulated_game_of_turns_learns_as_the_game_itself():
    plain, tabulated = (train(on_rota("ippo", "tensors", tabulate=flag).double(), 2) for flag in (False, True))
    assert_close(tabulated.actor.weights, plain.actor.weights)


@pytest.mark.parametrize(("form", "watches"), [("alternating", False), ("pausing", False), ("masking", True)])
def test_memory_follows_what_an_agent_observes_in_play_in_rollouts_and_in_replay(form, watches):
    model = on_rota("ippo", form, policy="gru", rollout_steps=8, standardize_observations=False)
    batch = model.collector.collect()
    kept = batch["memory", "seat_0", "actor"][:, 0].transpose(1, 2)
    state = None
    for observed in [1, 2, 3, 4] if watches else [1, 4]:
        state = model.actor.step(torch.full((1, 2, 1, 1), float(observed)), state)[1]
    assert_close(kept[0, 0, 4], state[0, 0, 0])
    assert_close(model.rollout(batch).now.memory(model.actor, model.actor.weights), kept)

    model = on_rota("iql", form, policy="gru", rollout_steps=6, input_norm="none", batch_size=12)
    batch, network = model.collector.collect(), model.q.network
    model.buffer.add(batch, batch["next", "agents", "reward"][..., 0], True, 0.5)
    kept, steps = batch["memory", "seat_0", network.name][0, 0, :, 0], Transitions.of(model.buffer.newest(1, 6), model)
    # The first turn of `a` ends with step 2.
    before, after = (step.memory(network, network.weights)[0, 0, 2] for step in (steps.now, steps.next))
    assert_close((before, after), (kept[0], kept[3]))
    assert after.any()


def test_a_giver_that_waits_is_credited_with_the_return_ahead():
    model = learner("lio", Rota(), gamma=0.5, num_envs=1)
    played = Rollout(model.collector.collect(), model)
    credit = model.credit(played, played.reward, baseline=False)
    assert at_actions(credit) == RETURNS
    ahead = torch.tensor([2 + 3 / 2 + 8 / 4, 3 + 8 / 2, 6])
    assert_close(credit[0, 0, 0, [1, 2, 5]], ahead - ahead.mean())


def test_a_gift_in_a_wait_counts_for_the_last_action_and_keeps_its_gradient():
    model = learner("lio", Rota(), gamma=0.5, num_envs=1)
    played = Rollout(model.collector.collect(), model)
    gifts = torch.zeros_like(played.reward, requires_grad=True)
    (slope,) = torch.autograd.grad(model.credit(played, gifts, baseline=False)[0, 1, 0, 2], gifts)
    assert slope[0, 1, 0, :6].tolist() == [0, 0, 1, 1 / 2, 1 / 4, 1 / 8]


@pytest.mark.parametrize(
    ("algorithm", "form", "pays_while_waiting"),
    [
        ("lio", "masking", True),
        ("lio", "alternating", False),
        ("gift_continuous", "pausing", False),
        ("gift_discrete", "masking", False),
        ("gift_discrete", "alternating", False),
    ],
)
def test_a_giver_pays_only_where_it_can_decide(algorithm, form, pays_while_waiting):
    model = on_rota(algorithm, form, num_envs=16, see_gifts=True, standardize_observations=False)
    batch = model.collector.collect()
    add_gift_events(batch, model.game, model.players(), None)
    paid = batch["next", "events", "gifts"][0].sum(-1)
    assert torch.equal(paid.any(0).T, ACTS | pays_while_waiting)
    assert_close(batch["next", "memory", "seat_0", "given"][0, :, -1, :, 0], paid.sum(1))
    given = model.update(batch)["train/given"] / model.reward_unit.unit[0]
    assert_close(given[0], paid.sum(1).mean(0))


@pytest.mark.parametrize("algorithm", ["masql", "gr2", "rommeo"])
def test_no_value_depends_on_the_imagined_action_of_one_who_waits(algorithm):
    model = train(on_rota(algorithm, "tensors", {"continuous": True}, rollout_steps=6, activation="tanh"), 1)
    model.critic.std.fill_(1)
    steps = replayed(model, 20)
    imagined = torch.zeros_like(steps.now.others, requires_grad=True)
    (slope,) = torch.autograd.grad(model.critic(steps.now, steps.now.action, imagined).sum(), imagined)
    assert torch.equal(slope != 0, steps.legal.flip(1))


def test_the_checker_accepts_a_game_of_turns():
    lm.check_game(Rota())
