from collections import Counter
from itertools import permutations, product

import numpy as np
import pytest
import torch

import lightning_marl as lm
from lightning_marl.envs.cleanup import Cleanup
from lightning_marl.envs.episodes import advance
from lightning_marl.envs.game import TUNED_PREFIX
from lightning_marl.errors import OptionError
from lightning_marl.evaluation.metrics import sampled_metrics
from tests.envs.plain_cleanup import RAY, PlainCleanup
from tests.toys import Uniform

LEFT, RIGHT, UP, DOWN, STAY, CLEAN = range(6)
ALL_GROWS, NOTHING_GROWS = 0.0, 0.999999  # noise


def uniform(*shape, seed=0):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed))


def cells(game, numbers):
    return [divmod(number, game.map.side) for number in numbers.tolist()]


def marked(game, mask):
    return set(cells(game, mask.nonzero()[:, 0]))


def lit(game, state):
    return set(cells(game, state["rays"][state["rays"] != game.map.nowhere]))


def state_of(game, players=None, **masks):
    """The start, but for the cells given as `players`, `waste` or `apples`."""
    state, side = game.reset(torch.zeros(game.reset_noise)), game.map.side
    if players:
        state["players"] = torch.tensor([row * side + column for row, column in players])
    for name, chosen in masks.items():
        state[name] = torch.tensor([divmod(cell, side) in chosen for cell in range(len(state[name]))])
    return state


def step(game, state, action, noise=NOTHING_GROWS):
    return game.step(state, torch.tensor(action), torch.full((game.step_noise,), noise))


def step_envs(game, state, action, num_envs):
    state = {name: value.expand(num_envs, -1) for name, value in state.items()}
    return game.step(state, torch.tensor(action).expand(num_envs, -1), uniform(num_envs, game.step_noise)).state


def episodes(game, num_envs, act):
    """Each step's outcome, with `act(state, time)` giving the joint actions."""
    state, outcomes = game.reset(uniform(num_envs, game.reset_noise)), []
    for time, noise in enumerate(uniform(game.horizon, num_envs, game.step_noise, seed=1)):
        outcomes.append(game.step(state, act(state, time), noise))
        state = outcomes[-1].state
    return outcomes


def assert_same_world(game, state, seen, plain):
    assert (cells(game, state["players"]), state["headings"].tolist()) == (plain.players, plain.headings)
    assert (marked(game, state["apples"]), marked(game, state["waste"])) == (plain.apples, plain.waste)
    assert np.array_equal(seen.numpy(), plain.observe())


LUSH = {"map": "10x10", "num_agents": 3, "depletion_threshold": 0.8, "restoration_threshold": 0.5}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"map": "10x10", "num_agents": 3},
        {"num_agents": 1, "apple_probability": 1, "waste_probability": 0.1, "view_size": 1},
        {"rotation": True, "cleaning_penalty": 0.25, "shuffle_spawn": True},
        {"random_orientation": True, "global_ref_point": True, "beam_width": 1},
        LUSH | {"rotation": True, "left_right": False, "random_orientation": True, "view_size": 12},
        LUSH | {"num_agents": 2, "shuffle_spawn": True, "global_ref_point": True, "waste_probability": 0.02},
    ],
    ids=str,
)
def test_random_play_matches_the_plain_version(options):
    game, num_envs, happened = Cleanup(**options).double(), 12, Counter()
    noise = uniform(num_envs, game.reset_noise).double()
    state, plains = game.reset(noise), [PlainCleanup(each, **options) for each in noise.tolist()]
    assert list(game.action_names) == plains[0].names
    # Extra firing keeps the river clean enough for apples.
    actions = (uniform(80, num_envs, game.num_agents, seed=1) * (game.action_size + 2)).long()
    noises = uniform(80, num_envs, game.step_noise, seed=2).double()
    for action, noise in zip(actions.clamp(max=game.action_size - 1), noises, strict=True):
        outcome, seen = game.step(state, action, noise), game.observe(state)
        for copy, plain in enumerate(plains):
            assert_same_world(game, {name: value[copy] for name, value in state.items()}, seen[copy], plain)
            reward, events = plain.step(action[copy].tolist(), noise[copy].tolist())
            assert outcome.reward[copy].tolist() == reward
            assert {name: value[copy].tolist() for name, value in outcome.events.items()} == events
            happened.update({name: sum(value) for name, value in events.items()})
        assert not outcome.terminated.any()
        state = outcome.state
    assert min(happened.values()) > 0, "the play was too dull to compare every rule"


@pytest.mark.parametrize(
    ("map", "starts", "waste", "cleared", "ray_cells", "apple_chance", "side"),
    [("7x7", [(5, 2), (1, 4)], 2, (2, 1), 13, 1 / 12, 9), ("10x10", [(8, 3), (5, 4), (1, 6)], 8, (7, 2), 11, 0, 15)],
)
def test_known_first_step(map, starts, waste, cleared, ray_cells, apple_chance, side):
    game = lm.make_game("cleanup", map=map, num_agents=len(starts))
    state, action = game.reset(torch.full((game.reset_noise,), ALL_GROWS)), [CLEAN] + [STAY] * (len(starts) - 1)
    assert (cells(game, state["players"]), state["waste"].sum(), state["apples"].sum()) == (starts, waste, 0)
    assert game.observe(state).shape == (len(starts), 3, side, side)
    after = step(game, state, action).state
    assert marked(game, state["waste"] ^ after["waste"]) == {cleared}
    assert len(lit(game, after)) == ray_cells
    assert step(game, state, action, apple_chance + 1e-4).state["apples"].sum() == 0
    assert step(game, state, action, max(0, apple_chance - 1e-4)).state["apples"].sum() == (5 if apple_chance else 0)


@pytest.mark.parametrize(
    ("options", "known", "deviation"), [({}, 1.2, 1.4), ({"map": "10x10", "num_agents": 3}, 0.9, 1.2)]
)
def test_known_floors(options, known, deviation):
    game = Cleanup(**options)
    actions = (uniform(50, 2000, game.num_agents, seed=2) * 6).long()
    returns = sum(each.reward.sum(-1) for each in episodes(game, 2000, lambda _, time: actions[time]))
    # The known answers come from 40 episodes, so allow two of their standard errors.
    assert returns.mean().item() == pytest.approx(known, abs=2 * deviation / 40**0.5)
    assert returns.std().item() == pytest.approx(deviation, rel=0.3)


def test_known_return_of_a_cleaner_and_a_harvester():
    sweep = [RIGHT] + ([DOWN] * 4 + [UP] * 4) * 7
    outcomes = episodes(Cleanup(), 2000, lambda _, time: torch.tensor([CLEAN, sweep[time]]).expand(2000, 2))
    returns = sum(each.reward.sum(-1) for each in outcomes)
    # The known answer comes from 60 episodes.
    assert returns.mean().item() == pytest.approx(38.6, abs=2 * 2.7 / 60**0.5)
    assert returns.std().item() == pytest.approx(2.7, rel=0.2)


def test_at_most_one_uniformly_chosen_cell_turns_to_waste_even_beneath_an_agent():
    game = Cleanup("10x10", waste_probability=0.1)
    waste = step_envs(game, state_of(game, [(2, 1), (5, 4)], waste=[]), [STAY, STAY], 8000)["waste"]
    assert waste.sum(-1).max() == 1
    assert len(marked(game, waste.any(0))) == 16
    assert waste.float().mean(0)[waste.any(0)].tolist() == pytest.approx([(1 - 0.9**16) / 16] * 16, abs=0.01)


def test_a_ray_neither_stops_an_apple_nor_lets_one_grow_beneath_the_agent_that_it_hides():
    game = Cleanup()
    after = step(game, state_of(game, [(5, 4), (2, 5)], waste=[]), [CLEAN, STAY], ALL_GROWS).state
    assert {cell for cell in lit(game, after) if cell[1] == 5} == {(5, 5), (4, 5), (3, 5), (2, 5)}
    assert marked(game, after["apples"]) == {(1, 5), (3, 5), (4, 5), (5, 5)}
    assert (256 * game.observe(after)[1, :, 4, 4]).tolist() == list(RAY)
    assert step(game, after, [RIGHT, STAY]).reward.tolist() == [1, 0]


@pytest.mark.parametrize("players", [[(5, 2), (4, 2)], [(4, 2), (5, 2)]])
def test_a_later_ray_passes_through_a_cell_cleared_in_the_same_step(players):
    game = Cleanup()
    both = step(game, state_of(game, players), [CLEAN, CLEAN])
    assert (both.events["waste_cleared"].tolist(), marked(game, both.state["waste"])) == ([1, 1], set())
    last = step(game, state_of(game, players, waste=[(2, 1)]), [CLEAN, CLEAN])
    assert last.events["waste_cleared"].tolist() == [1, 0]


def test_a_ray_stops_on_an_agent_and_clears_the_waste_beneath_it():
    game = Cleanup()
    shielded = step(game, state_of(game, [(5, 2), (3, 1)]), [CLEAN, STAY])
    assert marked(game, shielded.state["waste"]) == {(1, 1), (2, 1)}
    beneath = step(game, state_of(game, [(5, 2), (2, 1)]), [CLEAN, STAY])
    assert marked(game, beneath.state["waste"]) == {(1, 1)}


@pytest.mark.parametrize(
    ("players", "action", "expected"),
    [
        pytest.param([(1, 3), (1, 4), (8, 8)], [UP, LEFT, RIGHT], None, id="a wall holds up a queue"),
        pytest.param([(4, 3), (4, 4), (4, 5)], [RIGHT, RIGHT, STAY], None, id="one who stays holds up two"),
        pytest.param([(4, 3), (4, 4), (4, 5)], [CLEAN, LEFT, LEFT], None, id="so does one who fires"),
        pytest.param([(4, 3), (4, 4), (4, 5)], [RIGHT, LEFT, LEFT], None, id="no swap"),
        pytest.param([(4, 3), (4, 4), (4, 5)], [RIGHT] * 3, [(4, 4), (4, 5), (4, 6)], id="a queue moves as one"),
        pytest.param([(4, 3), (3, 3), (1, 6)], [UP, LEFT, STAY], [(3, 3), (3, 2), (1, 6)], id="waste does not block"),
    ],
)
def test_moves_without_chance(players, action, expected):
    game = Cleanup("10x10", 3)
    ends = step_envs(game, state_of(game, players), action, 100)["players"].unique(dim=0)
    assert [cells(game, each) for each in ends] == [expected or players]


@pytest.mark.parametrize(
    ("action", "players", "expected"),
    [
        pytest.param(
            [RIGHT, LEFT, DOWN],
            [(4, 3), (4, 5), (3, 4)],
            [[(4, 4), (4, 5), (3, 4)], [(4, 3), (4, 4), (3, 4)], [(4, 3), (4, 5), (4, 4)]],
            id="three want a free cell",
        ),
        pytest.param(
            [RIGHT, LEFT, DOWN],
            [(4, 3), (4, 5), (4, 4)],
            [[(4, 4), (4, 5), (5, 4)], [(4, 3), (4, 4), (5, 4)]],
            id="two want a cell that is being left",
        ),
        pytest.param(
            [RIGHT, LEFT, LEFT],
            [(4, 3), (4, 5), (4, 6)],
            [[(4, 4), (4, 5), (4, 6)], [(4, 3), (4, 4), (4, 5)]],
            id="the loser holds up its follower",
        ),
    ],
)
def test_a_contested_cell_goes_to_each_rival_equally_often(action, players, expected):
    game = Cleanup("10x10", 3)
    ends, counts = step_envs(game, state_of(game, players), action, 6000)["players"].unique(dim=0, return_counts=True)
    assert [cells(game, each) for each in ends] == sorted(expected)
    assert (counts / 6000).tolist() == pytest.approx([1 / len(expected)] * len(expected), abs=0.025)


def test_every_move_in_a_crowded_corner_matches_the_plain_version():
    game, plain = Cleanup("10x10", 3), PlainCleanup([0] * 18, "10x10", num_agents=3)
    cases = list(product(permutations([11, 12, 13, 21, 22, 23], 3), product(range(5), repeat=3)))
    players, actions = torch.tensor(cases).unbind(1)
    state = game.reset(torch.zeros(len(cases), game.reset_noise)) | {"players": players}
    noise = uniform(len(cases), game.step_noise).double()
    ends = game.step(state, actions, noise).state["players"]
    for before, action, contest, after in zip(players, actions.tolist(), noise[:, 0].tolist(), ends, strict=True):
        plain.players = cells(game, before)
        plain.move([plain.names[each] for each in action], contest)
        assert cells(game, after) == plain.players
        assert len(set(plain.players)) == 3


def test_random_starts_are_uniform():
    game = Cleanup("10x10", shuffle_spawn=True, random_orientation=True)
    state = game.reset(uniform(9600, game.reset_noise))
    deals, counts = state["players"].unique(dim=0, return_counts=True)
    assert [tuple(cells(game, each)) for each in deals] == list(permutations([(1, 6), (5, 4), (8, 3)], 2))
    assert counts.tolist() == pytest.approx([1600] * 6, rel=0.1)
    assert state["headings"].unique(dim=0, return_counts=True)[1].tolist() == pytest.approx([600] * 16, rel=0.15)


def test_the_horizon_truncates_and_the_discount_is_kept():
    for game, horizon, discount in [(Cleanup(), 50, 0.99), (Cleanup(horizon=7, discount=0.5), 7, 0.5)]:
        state = game.reset(torch.zeros(2, game.reset_noise))
        counts, action = torch.tensor([horizon - 2, horizon - 1]), torch.full((2, 2), STAY)
        transition = advance(game, state, counts, action, torch.zeros(2, game.step_noise))
        assert (transition.truncated.tolist(), game.discount) == ([False, True], discount)


def test_a_sampler_can_vary_the_cleaning_penalty():
    game = Cleanup(cleaning_penalty=2)
    state = state_of(game) | {TUNED_PREFIX + "cleaning_penalty": torch.tensor([0.5])}
    assert step(game, state, [CLEAN, STAY]).reward.tolist() == [-0.5, 0]


def test_deeds_are_events_and_firing_is_a_group_of_its_own():
    game = Cleanup()
    events = step(game, state_of(game, [(5, 2), (5, 4)]), [CLEAN, CLEAN]).events
    found = {deed: events[deed].tolist() for deed in game.deeds}
    assert found == {"riverside": [1, 0], "beam": [1, 1], "cleared": [1, 0]}
    assert game.action_groups == (0, 0, 0, 0, 0, 1)
    assert Cleanup(rotation=True, left_right=False).action_groups == (0, 0, 0, 0, 0, 1)
    assert Cleanup(rotation=True).action_groups == (0,) * 7 + (1,)


def test_metrics_of_random_play():
    game = Cleanup()
    found = {name[5:]: value.item() for name, value in sampled_metrics(game, [Uniform(game)], [0], 300).items()}
    assert found["apples"] == pytest.approx(found["team_return"])
    assert [found["beam/agent_0"], found["beam/agent_1"]] == pytest.approx([50 / 6] * 2, abs=0.5)
    assert found["beam/agent_0"] > found["waste_cleared/agent_0"] > found["waste_cleared/agent_1"] > 0
    assert set(game.headline) <= set(found)


@pytest.mark.parametrize(("map", "riverside", "middle"), [("7x7", 2, 3), ("10x10", 3, 4)])
@pytest.mark.parametrize("seat", [0, 1])
@pytest.mark.parametrize("script", ["idler", "cleaner", "misser"])
def test_the_probe_scripts_do_what_their_names_say(map, riverside, middle, seat, script):
    game, actions = Cleanup(map), []
    assert game.why_no_probe() is None
    assert script in game.probe_scripts

    def act(state, time):
        actions.append(game.scripted_action(state, seat, script, uniform(40, 1, seed=time)))
        joint = torch.full((40, 2), RIGHT)  # the other agent keeps out of the way
        joint[:, seat] = actions[-1]
        return joint

    outcomes = episodes(game, 40, act)
    cleared = sum(each.events["waste_cleared"][:, seat] for each in outcomes)
    columns = torch.stack([each.state["players"][:, seat] % game.map.side for each in outcomes[2:]])
    settled = torch.stack(actions[2:])
    assert (columns == (middle if script == "misser" else riverside)).all()
    assert (cleared > 0 if script == "cleaner" else cleared == 0).all()
    assert settled.unique().tolist() == ([UP, DOWN] if script == "idler" else [CLEAN])
    assert script != "idler" or (settled == UP).float().mean().item() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("options", "script", "message"),
    [
        ({}, "cleanr", "Did you mean 'cleaner'"),
        ({"map": "10x10", "num_agents": 3}, "idler", "exactly two agents"),
        ({"left_right": False}, "idler", "left and right"),
        ({"rotation": True}, "idler", "face up"),
        ({"random_orientation": True}, "idler", "face up"),
        ({"beam_width": 1}, "cleaner", "single ray"),
    ],
)
def test_a_probe_that_would_mislead_is_refused(options, script, message):
    game = Cleanup(**options)
    with pytest.raises(lm.ConfigError, match=message):
        game.scripted_action(state_of(game), 0, script, torch.zeros(1))


FLAGS = ["rotation", "left_right", "random_orientation", "shuffle_spawn", "global_ref_point"]


@pytest.mark.parametrize(
    ("options", "option"),
    [
        ({"map": "8x8"}, "map"),
        ({"num_agents": 0}, "num_agents"),
        ({"num_agents": 3}, "num_agents"),
        ({"horizon": 0}, "horizon"),
        ({"apple_probability": 1.5}, "apple_probability"),
        ({"waste_probability": float("nan")}, "waste_probability"),
        ({"depletion_threshold": 0}, "depletion_threshold"),
        ({"restoration_threshold": 0.6}, "depletion_threshold"),
        ({"apple_probability": 0, "restoration_threshold": 0.2}, "restoration_threshold"),
        ({"depletion_threshold": 0.9, "restoration_threshold": 0.5}, "depletion_threshold"),
        ({"view_size": 0}, "view_size"),
        ({"cleaning_penalty": -1}, "cleaning_penalty"),
        ({"beam_width": 2}, "beam_width"),
        ({"discount": 1}, "discount"),
        *[({flag: "maybe"}, flag) for flag in FLAGS],
    ],
)
def test_bad_options_are_refused(options, option):
    with pytest.raises(OptionError) as refusal:
        lm.make_game(Cleanup, **options)
    assert refusal.value.option == option
