from collections import Counter

import gymnasium
import lbforaging  # noqa: F401  (registers its tasks)
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lightning_marl as lm
from lightning_marl.envs.episodes import advance
from lightning_marl.envs.foraging import Foraging
from lightning_marl.errors import OptionError
from lightning_marl.evaluation.metrics import sampled_metrics
from tests.toys import Uniform

NONE, UP, DOWN, LEFT, RIGHT, LOAD = range(6)


def state_of(players, levels, foods, food_levels):
    fields = {"players": players, "levels": levels, "foods": foods, "food_levels": food_levels}
    return {name: torch.tensor(value) for name, value in (fields | {"food_total": [sum(food_levels)]}).items()}


def step(game, state, action):
    return game.step(state, torch.as_tensor(action), torch.empty(0))


def random_start(game, num_envs, seed=0):
    return game.reset(torch.rand(num_envs, game.reset_noise, generator=torch.Generator().manual_seed(seed)))


def package(game):
    sight, coop, side = "-2s" * (game.sight == 2), "-coop" * game.coop, game.grid_size
    task = f"Foraging{sight}-{side}x{side}-{game.num_agents}p-{game.num_foods}f{coop}-v3"
    return gymnasium.make(task, penalty=game.tunable["penalty"], disable_env_checker=True).unwrapped


def copy_of(env):
    foods = np.flatnonzero(env.field).tolist()
    absent = [0] * (env.max_num_food - len(foods))
    players = [int(np.ravel_multi_index(player.position, env.field.shape)) for player in env.players]
    levels = [int(player.level) for player in env.players]
    return state_of(players, levels, foods + absent, env.field.flat[foods].tolist() + absent)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"coop": True, "penalty": 0.1},
        {"grid_size": 8, "num_agents": 3, "num_foods": 3},
        {"grid_size": 8, "num_agents": 4, "num_foods": 2, "sight": 2, "coop": True},
        {"grid_size": 10, "num_agents": 5, "num_foods": 4, "sight": 2, "penalty": 0.25},
        {"num_agents": 7, "num_foods": 4},  # crowded, and with no room for every food
    ],
)
def test_plays_as_lbforaging_does(options):
    game, random, seen_so_far = Foraging(**options), np.random.default_rng(0), Counter()
    env = package(game)
    for episode in range(10):
        seen, _ = env.reset(seed=episode)
        state, count, done = copy_of(env), torch.tensor(0), False
        np.testing.assert_array_equal(game.observe(state), seen)
        while not done:
            # Agents beside a food mostly load, or few foods would be eaten.
            keen = [env.adjacent_food(*player.position) and random.random() < 0.8 for player in env.players]
            action = np.where(keen, LOAD, random.integers(6, size=game.num_agents))
            seen, rewards, done, _, _ = env.step(action)
            ours = advance(game, state, count, torch.tensor(action), torch.empty(0))
            state, count = ours.outcome.state, ours.step_count
            np.testing.assert_array_equal(game.observe(state), seen)
            np.testing.assert_allclose(ours.outcome.reward, rewards, atol=1e-7)
            assert (ours.done, ours.terminated) == (done, not env.field.any())
            seen_so_far.update({name: value.sum().item() for name, value in ours.outcome.events.items()})
            seen_so_far["shared cells"] += len(state["players"].unique()) < game.num_agents
    assert seen_so_far["eaten"]
    assert seen_so_far["failed_loads"]
    assert seen_so_far["shared cells"] or game.num_agents < 7


def test_starts_are_distributed_as_in_lbforaging():
    game = Foraging(num_agents=4, num_foods=3, grid_size=6)
    env = package(game)
    theirs = []
    for seed in range(500):
        env.reset(seed=seed)
        theirs.append(copy_of(env))
    theirs = {name: torch.stack([state[name] for state in theirs]) for name in theirs[0]}

    def features(state):
        present = state["food_levels"] > 0
        cells = (torch.eye(36)[state["foods"]] * present[..., None]).sum(1)
        return torch.cat([cells, present.sum(1, True), state["food_total"], state["levels"], state["players"]], 1)

    ours = features(random_start(game, 20_000))
    assert ((features(theirs).mean(0) - ours.mean(0)).abs() <= 4 * ours.std(0) / 500**0.5).all()


@pytest.mark.parametrize(
    ("players", "action", "after"),
    [
        ([0, 4], [UP, RIGHT], [0, 4]),  # walls
        ([11, 7], [RIGHT, DOWN], [11, 7]),  # into the food
        ([0, 2], [RIGHT, LEFT], [0, 2]),  # one target
        ([0, 1], [RIGHT, LOAD], [0, 1]),  # at a player who stays
        ([0, 1], [RIGHT, LEFT], [1, 0]),  # a swap
        ([0, 1, 3], [RIGHT, RIGHT, LEFT], [1, 1, 3]),  # onto a player who was sent back
    ],
)
def test_moves(players, action, after):
    outcome = step(Foraging(len(players)), state_of(players, [1] * len(players), [12], [2]), action)
    assert outcome.state["players"].tolist() == after


@pytest.mark.parametrize(
    ("action", "rewards", "left"), [([LOAD, LOAD], [0.2, 0.4], [0, 2]), ([NONE, LOAD], [0, -0.5], [3, 2])]
)
def test_loaders_share_by_level_or_pay_the_penalty(action, rewards, left):
    outcome = step(Foraging(num_foods=2, penalty=0.5), state_of([5, 1], [1, 2], [6, 18], [3, 2]), action)
    assert outcome.reward.tolist() == pytest.approx(rewards)
    assert (outcome.state["food_levels"].tolist(), bool(outcome.terminated)) == (left, False)


def test_each_copy_follows_its_own_penalty_and_loading_nothing_is_free():
    state = {name: value.expand(2, -1) for name, value in state_of([11, 0], [1, 2], [12], [3]).items()}
    outcome = step(Foraging(), state | {"tuned/penalty": torch.tensor([[0.25], [2.0]])}, [[LOAD, LOAD]] * 2)
    assert outcome.reward.tolist() == [[-0.25, 0], [-2, 0]]


@pytest.mark.parametrize(("action", "terminated"), [(LOAD, True), (NONE, False)])
def test_the_time_limit_truncates_unless_the_last_food_goes(action, terminated):
    state = state_of([11, 0], [1, 2], [12], [1])
    last = advance(Foraging(), state, torch.tensor(49), torch.tensor([action, NONE]), torch.empty(0))
    assert (bool(last.terminated), bool(last.truncated)) == (terminated, not terminated)


def test_a_start_without_food_ends_at_once_and_pays_nothing():
    game = Foraging(num_agents=1, grid_size=3)
    outcome = step(game, game.reset(torch.full((game.reset_noise,), 0.5)), [LOAD])
    assert game.observe(outcome.state).tolist() == [[-1, -1, 0, 1, 1, 2]]
    assert (outcome.reward.item(), bool(outcome.terminated)) == (0, True)


@given(st.integers(1, 8), st.integers(1, 5), st.integers(3, 9), st.booleans(), st.integers(0, 99))
def test_starts_are_legal_and_the_team_earns_the_share_that_it_eats(players, foods, side, coop, seed):
    game, generator = Foraging(players, foods, side, coop=coop), torch.Generator().manual_seed(seed)
    state = random_start(game, 40, seed)
    present, highest = state["food_levels"] > 0, state["levels"].sort().values[:, :3].sum(1, keepdim=True)
    assert state["players"].sort().values.diff().all()
    assert (state["food_levels"] == highest if coop else state["food_levels"] <= highest)[present].all()
    assert (state["foods"][:, :, None] != state["players"][:, None])[present].all()
    assert (state["foods"].diff() >= 0).all()
    places = torch.stack([state["foods"] // side, state["foods"] % side], -1)
    assert ((places > 0) & (places < side - 1))[present].all()
    pairs = (present[:, :, None] & present[:, None]).triu(1)
    assert ((places[:, :, None] - places[:, None]).abs().sum(-1) > 2)[pairs].all()
    earned = 0
    for _ in range(12):
        outcome = step(game, state, torch.randint(8, (40, players), generator=generator).clamp_max(LOAD))
        state, earned = outcome.state, earned + outcome.reward.sum(1)
    total = state["food_total"][:, 0]
    torch.testing.assert_close(earned * total, (total - state["food_levels"].sum(1)).float())


@pytest.mark.parametrize(
    ("options", "floor", "margin"),
    [({}, 0.46, 0.02), ({"coop": True}, 0.03, 0.008), ({"grid_size": 8, "num_foods": 2, "coop": True}, 0.005, 0.005)],
)
def test_known_floors(options, floor, margin):
    game = Foraging(**options)
    found = {name[5:]: value.item() for name, value in sampled_metrics(game, [Uniform(game)], [100], 5000).items()}
    assert found["team_return"] == pytest.approx(floor, abs=margin)
    assert found["foods_eaten"] / game.num_foods == pytest.approx(found["team_return"], rel=1e-4)
    assert game.num_foods > 1 or found["cleared"] == pytest.approx(found["team_return"], rel=1e-4)


@pytest.mark.parametrize(
    ("options", "option"),
    [
        ({"num_agents": 9, "grid_size": 3}, "grid_size"),
        ({"grid_size": 2}, "grid_size"),
        ({"num_foods": 0}, "num_foods"),
        ({"sight": 6}, "sight"),
        ({"penalty": -1}, "penalty"),
        ({"coop": "maybe"}, "coop"),
    ],
)
def test_refusals(options, option):
    with pytest.raises(OptionError) as refusal:
        lm.make_game("foraging", **options)
    assert refusal.value.option == option
