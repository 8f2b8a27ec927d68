from itertools import product

import pytest
import torch

import lightning_marl as lm
from lightning_marl.envs.episodes import advance
from lightning_marl.envs.escape_room import AsymmetricEscapeRoom, EscapeRoom
from lightning_marl.errors import OptionError
from lightning_marl.evaluation.metrics import sampled_metrics
from tests.toys import Uniform

LEVER, START, DOOR = range(3)
NO_NOISE = torch.empty(0)


def play(game, *actions):
    """The transitions of one episode from the fixed start."""
    state, count, transitions = game.reset(NO_NOISE), torch.tensor(0), []
    for action in actions:
        transitions.append(advance(game, state, count, torch.tensor(action), NO_NOISE))
        state, count = transitions[-1].outcome.state, transitions[-1].step_count
    return transitions


def solve(game, combine):
    """Collective return and episode length from every state, by backward induction over the game's own `step`."""
    joint = torch.tensor(list(product(range(3), repeat=game.num_agents)))
    places, actions = torch.broadcast_tensors(joint[:, None], joint[None])
    outcome = game.step({"places": places}, actions, NO_NOISE)
    assert torch.equal(outcome.state["places"], actions)
    value = length = torch.zeros(len(joint), dtype=torch.float64)
    for _ in range(game.horizon):
        value = combine(outcome.reward.sum(-1) + ~outcome.terminated * value, 1)
        length = combine(1 + ~outcome.terminated * length, 1)
    starts = torch.ones(len(joint), dtype=torch.bool) if game.randomize else (joint == START).all(-1)
    return value[starts].mean().item(), length[starts].mean().item()


@pytest.mark.parametrize(
    ("agents", "pullers", "fixed", "random"), [(2, 1, 9, 86 / 9), (3, 2, 8, 242 / 27), (5, 3, 17, 1508 / 81)]
)
def test_known_optima(agents, pullers, fixed, random):
    for randomize, known in [(False, fixed), (True, random)]:
        game = EscapeRoom(agents, pullers, randomize=randomize)
        assert solve(game, torch.amax)[0] == pytest.approx(known)
        assert game.optimum == pytest.approx(known)


def test_the_optimum_is_to_stay_when_the_lever_costs_more_than_the_door_pays():
    game = EscapeRoom(12, 11)
    assert play(game, [LEVER] * 11 + [DOOR])[0].outcome.reward.sum() == -1
    assert game.optimum == 0


@pytest.mark.parametrize(
    ("agents", "pullers", "known"), [(2, 1, (3.436, 3.219)), (3, 2, (-3.227, 4.006)), (5, 3, (-5.041, 3.753))]
)
def test_known_floors(agents, pullers, known):
    assert solve(EscapeRoom(agents, pullers), torch.mean) == pytest.approx(known, abs=5e-4)


def test_metrics_of_random_play():
    game = lm.make_game("escape_room")
    found = {name[5:]: value.item() for name, value in sampled_metrics(game, [Uniform(game)], [0], 20_000).items()}
    assert found["team_return"] == pytest.approx(3.436, abs=0.2)
    assert found["episode_length"] == pytest.approx(3.219, abs=0.05)
    assert found["escaped"] == pytest.approx(1 - (7 / 9) ** 5, abs=0.015)
    assert found["lever/agent_0"] == pytest.approx(3.219 / 3, abs=0.03)


@pytest.mark.parametrize(
    ("pullers", "actions", "reward", "ends"),
    [
        (1, [(LEVER, DOOR)], [-1, 10], True),
        (1, [(DOOR, DOOR)], [-1, -1], False),
        (1, [(LEVER, START)], [-1, 0], False),
        (1, [(START, DOOR), (LEVER, DOOR)], [-1, 10], True),  # waiting at the door earns no more
        (1, [(LEVER, START), (LEVER, DOOR)], [0, 10], True),
        (1, [(LEVER, START), (START, DOOR)], [-1, -1], False),  # the door does not stay open
        (1, [(LEVER, DOOR, DOOR)], [-1, 10, 10], True),
        (1, [(LEVER, LEVER, DOOR)], [-1, -1, 10], True),
        (2, [(LEVER, DOOR, START)], [-1, -1, 0], False),
        (2, [(LEVER, DOOR, LEVER)], [-1, 10, -1], True),
    ],
)
def test_rewards_and_ends(pullers, actions, reward, ends):
    last = play(EscapeRoom(len(reward), pullers), *actions)[-1]
    assert (last.outcome.reward.tolist(), last.terminated, last.outcome.events["escaped"]) == (reward, ends, ends)


def test_an_agent_sees_itself_first_and_then_the_others_in_order():
    game = EscapeRoom()
    seen = game.observe(play(game, (LEVER, START))[0].outcome.state)
    assert seen.tolist() == [[1, 0, 0, 0, 1, 0], [0, 1, 0, 1, 0, 0]]
    seen = EscapeRoom(3).observe({"places": torch.tensor([DOOR, LEVER, START])})
    assert torch.equal(seen.view(3, 3, 3), torch.eye(3)[torch.tensor([[2, 0, 1], [0, 2, 1], [1, 2, 0]])])


@pytest.mark.parametrize(("name", "idle"), [("escape_room", START), ("escape_room_asymmetric", 0)])
@pytest.mark.parametrize(("options", "horizon"), [({}, 5), ({"horizon": 2}, 2)])
def test_the_horizon_terminates(name, idle, options, horizon):
    transitions = play(lm.make_game(name, **options), *[(idle, idle)] * horizon)
    assert [bool(each.terminated) for each in transitions] == [False] * (horizon - 1) + [True]


@pytest.mark.parametrize("room", [EscapeRoom, AsymmetricEscapeRoom])
def test_the_discount_is_kept(room):
    assert (room().discount, room(discount=1).discount) == (0.99, 1)


def test_random_starts_are_uniform_and_independent():
    noise = torch.cartesian_prod(*[(torch.arange(6) + 0.5) / 6] * 2)
    starts, counts = EscapeRoom(randomize=True).reset(noise)["places"].unique(dim=0, return_counts=True)
    assert (starts.tolist(), counts.tolist()) == ([list(pair) for pair in product(range(3), repeat=2)], [4] * 9)


@pytest.mark.parametrize(
    ("room", "actions", "deeds", "metrics"),
    [
        (EscapeRoom, [(1, 0), (2, 2), (2, 0)], [[0, 2], [1, 0], [2, 1]], [0, 2, 2, 1]),
        (AsymmetricEscapeRoom, [(0, 1), (1, 0), (1, 0), (1, 1)], [[0, 2], [1, 2], [3, 0]], [0, 2, 3, 0]),
    ],
)
def test_deeds_and_metrics_count_the_chosen_places(room, actions, deeds, metrics):
    game = room()
    events = [each.outcome.events for each in play(game, *actions)]
    totals = {name: sum(each[name] for each in events)[None] for name in events[0]}
    assert game.deeds == ("lever", "start", "door")
    assert [totals[deed][0].tolist() for deed in game.deeds] == deeds
    found = game.metrics(totals | {"episodes": torch.tensor([2.0])})
    names = ["escaped", "lever/agent_0", "lever/agent_1", "door/agent_0", "door/agent_1"]
    assert {name: 2 * value.item() for name, value in found.items()} == dict(zip(names, [1, *metrics], strict=True))


def test_every_step_of_the_asymmetric_room():
    game = lm.make_game("escape_room_asymmetric")
    for before, (door, lever) in product([(0, 0), (0, 1), (1, 0)], product(range(2), repeat=2)):
        last = play(game, before, (door, lever))[-1]
        assert last.outcome.reward.tolist() == [10 if door and lever else -1, -1 if lever != before[1] else 0]
        assert last.terminated == bool(door and lever)
        seen = game.observe(last.outcome.state).tolist()
        assert seen == [[1 - door, door, 1 - lever, lever], [1 - lever, lever, 0, 0]]
    assert (game.observation_shapes, game.givers) == ([(4,), (2,)], (0,))


@pytest.mark.parametrize("end_when_solved", [True, False])
def test_the_asymmetric_optimum_is_the_best_of_all_plans(end_when_solved):
    game = AsymmetricEscapeRoom(end_when_solved=end_when_solved)
    plans = torch.tensor(list(product(range(2), repeat=10))).view(-1, 5, 2)
    state, total, alive = game.reset(torch.empty(len(plans), 0)), 0, torch.tensor(True)
    for action in plans.unbind(1):
        outcome = game.step(state, action, NO_NOISE)
        state, total, alive = outcome.state, total + alive * outcome.reward.sum(-1), alive & ~outcome.terminated
    assert total.max() == game.optimum == 9


def test_a_solved_room_that_goes_on_pays_nothing():
    transitions = play(AsymmetricEscapeRoom(end_when_solved=False), (0, 0), (1, 1), (1, 1), (0, 0), (1, 1))
    assert [each.outcome.reward.tolist() for each in transitions] == [[-1, 0], [10, -1], [0, 0], [0, 0], [0, 0]]
    assert [each.outcome.events["escaped"].item() for each in transitions] == [0, 1, 0, 0, 0]
    assert [bool(each.done) for each in transitions] == [False] * 4 + [True]


@pytest.mark.parametrize(
    ("room", "options", "option"),
    [
        (EscapeRoom, {"num_agents": 1}, "num_agents"),
        (EscapeRoom, {"min_at_lever": 0}, "min_at_lever"),
        (EscapeRoom, {"num_agents": 3, "min_at_lever": 3}, "min_at_lever"),
        (EscapeRoom, {"horizon": 0}, "horizon"),
        (EscapeRoom, {"randomize": "maybe"}, "randomize"),
        (EscapeRoom, {"discount": 1.5}, "discount"),
        (AsymmetricEscapeRoom, {"end_when_solved": 2}, "end_when_solved"),
        (AsymmetricEscapeRoom, {"end_when_solved": False, "horizon": 1}, "end_when_solved"),
    ],
)
def test_bad_options_are_refused(room, options, option):
    with pytest.raises(OptionError) as refusal:
        lm.make_game(room, **options)
    assert refusal.value.option == option
