import math

import pytest
import torch

import lightning_marl as lm
from lightning_marl.envs.episodes import advance
from lightning_marl.errors import OptionError
from lightning_marl.evaluation.metrics import sampled_metrics
from tests.toys import Uniform


def pay(game, *numbers):
    """Rewards for numbers in the game's own units, through the wrapper that scales them."""
    env = lm.pettingzoo_env(game)
    env.reset()
    _, rewards, terminated, truncated, _ = env.step({a: [x] for a, x in zip(game.agents, numbers, strict=True)})
    assert all(terminated.values())
    assert not any(truncated.values())
    return list(rewards.values())


def stepped(game, actions):
    state = game.reset(torch.zeros(0))
    return advance(game, state, torch.tensor(0), torch.tensor(actions)[:, None], torch.zeros(0)).outcome.reward.tolist()


@pytest.mark.parametrize(
    ("reward_type", "rewards"),
    [("abs", [-8, -32]), ("sqrt", [-math.sqrt(8), -math.sqrt(32)]), ("square", [-64, -1024]), ("one", [1, 0])],
)
def test_guesses_of_20_and_60_aim_at_28(reward_type, rewards):
    assert stepped(lm.BeautyContest(2, 0.7, reward_type), [-0.6, 0.2]) == pytest.approx(rewards, rel=1e-5)


def test_the_equilibrium_above_p_1_still_costs():
    assert stepped(lm.BeautyContest(10, 1.1), [1.0] * 10) == pytest.approx([-10] * 10, rel=1e-5)


def test_the_nearest_share_the_prize():
    assert pay(lm.BeautyContest(3, 0.7, "one"), 90, 30, 30) == [0, 0.5, 0.5]


@pytest.mark.parametrize(("p", "agents"), [(0.7, 2), (0.7, 10), (1.1, 10)])
def test_best_responses_lead_to_the_nash_guess(p, agents):
    game, guesses, grid = lm.BeautyContest(agents, p), torch.full((agents,), 50.0), torch.linspace(0, 100, 10001)
    for turn in range(60 * agents):
        tried = guesses.repeat(len(grid), 1)
        tried[:, turn % agents] = grid
        guesses = tried[game.rewards(tried)[:, turn % agents].argmax()]
    assert guesses.tolist() == pytest.approx([game.nash_guess] * agents, abs=0.05)


@pytest.mark.parametrize(
    ("name", "options", "numbers", "reward"),
    [
        ("max_of_two", {}, (5, 5), 10),
        ("max_of_two", {}, (-5, -5), 0),
        ("max_of_two", {}, (0, 0), -13.333),
        ("max_of_two", {}, (-5, 5), -26.667),
        ("max_of_two", {"s1": 9}, (0, 0), -4.444),
        ("max_of_two", {"s1": 9}, (-5, 5), -8.889),
        ("max_of_three", {}, (7, 7, -3), 10),
        ("max_of_three", {}, (-5, -5, 3), 0),
        ("max_of_three", {}, (0, 0, 0), -15.733),
        ("max_of_three", {"num_agents": 5, "peak": 4}, (7, 7, -3, 7, 7), 4),
    ],
)
def test_the_hills_pay_every_agent_alike(name, options, numbers, reward):
    assert pay(lm.make_game(name, **options), *numbers) == pytest.approx([reward] * len(numbers), abs=1e-3)


def test_an_action_of_one_half_reaches_the_high_hill():
    assert stepped(lm.make_game("max_of_two"), [0.5, 0.5]) == [10, 10]


@pytest.mark.parametrize(("s1", "threshold"), [(3, 0.69), (9, 1.32)])
def test_where_the_best_partner_changes_hills(s1, threshold):
    grid = torch.linspace(-10, 10, 2001)
    partners = grid[lm.DifferentialGame(s1=s1).rewards(torch.cartesian_prod(grid, grid))[:, 0].view(2001, -1).argmax(1)]
    assert grid[partners > 0].min().item() == pytest.approx(threshold, abs=0.011)


@pytest.mark.parametrize(("s2", "share"), [(1, 0.016), (1.5, 0.028), (2, 0.040), (3, 0.064)])
def test_the_share_of_the_box_that_beats_the_low_hill(s2, share):
    grid = torch.linspace(-9.9, 9.9, 100)
    rewards = lm.make_game("max_of_three", s2=s2).rewards(torch.cartesian_prod(grid, grid, grid))
    assert (rewards[:, 0] > 0).float().mean().item() == pytest.approx(share, abs=0.001)


def test_the_surface_lets_the_other_agents_do_their_best():
    game, points, third = (
        lm.make_game("max_of_three"),
        torch.tensor([[7.0, 6], [-4, -5], [1, 2]]),
        torch.arange(-10, 11),
    )
    searched = [max(game.rewards(torch.tensor([*point, z]))[0].item() for z in third) for point in points]
    assert game.surface(points).tolist() == pytest.approx(searched)


@pytest.mark.parametrize(
    ("name", "numbers", "rewards"),
    [
        ("zero_sum", (2, -3), [-6, 6]),
        ("trigonometric", (-10, 10), [8.391, 5.440]),
        ("matching_pennies", (2.5, -1), [-3, 3]),
        ("rotational", (2, 3), [62, -55.5]),
        ("wolf", (0.5, 0.5), [1.5, 1.5]),
        ("wolf", (2, 3), [-11, 12]),
    ],
)
def test_the_games_for_two(name, numbers, rewards):
    assert pay(lm.DifferentialGame(name), *numbers) == pytest.approx(rewards, abs=1e-3)


def test_metrics_are_in_the_games_units():
    class Steady(Uniform):
        def act(self, observation, legal, memory, noise):
            return torch.tensor([[-0.6], [0.2]]).expand_as(observation), memory

    game = lm.BeautyContest(2)
    found = {name: value.item() for name, value in sampled_metrics(game, [Steady(game)], [0], 3).items()}
    names = "mean_guess", "mean_action/agent_0", "mean_action/agent_1", "episode_length"
    assert [found[f"eval/{name}"] for name in names] == pytest.approx([40, 20, 60, 1])


@pytest.mark.parametrize(("options", "seen"), [({}, 1), ({"obs_value": 0}, 0)])
def test_the_observation_is_a_constant(options, seen):
    assert lm.pettingzoo_env("beauty", **options).reset()[0]["agent_9"].tolist() == [seen]


def test_another_name_drops_the_presets_hills():
    assert pay(lm.make_game("max_of_three", name="zero_sum"), 2, 3) == pytest.approx([6, -6])


@pytest.mark.parametrize(
    ("name", "options", "option"),
    [
        ("beauty", {"num_agents": 1}, "num_agents"),
        ("beauty", {"p": -1}, "p"),
        ("beauty", {"reward_type": "squared"}, "reward_type"),
        ("differential", {"name": "mataching_pennies"}, "name"),
        ("differential", {"num_agents": 3}, "num_agents"),
        ("differential", {"s2": 2}, "s2"),
        ("max_of_two", {"s2": 0}, "s2"),
        ("max_of_two", {"high_centre": []}, "high_centre"),
        ("max_of_two", {"high_centre": [11]}, "high_centre"),
    ],
)
def test_refusals(name, options, option):
    with pytest.raises(OptionError) as refusal:
        lm.make_game(name, **options)
    assert refusal.value.option == option
