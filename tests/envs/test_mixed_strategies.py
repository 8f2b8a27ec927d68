import math

import pytest
import torch

import lightning_marl as lm
from lightning_marl.envs.payoffs import GAMES
from lightning_marl.errors import OptionError


def mixed(name=None, **options):
    return lm.MatrixGame(name, actions="mixed", **options)


def play(env, first, second):
    observations, rewards, terminated, truncated, _ = env.step({"agent_0": first, "agent_1": second})
    seen = [observation.tolist() for observation in observations.values()]
    return seen, list(rewards.values()), terminated["agent_0"], truncated["agent_0"]


def started(game):
    env = lm.pettingzoo_env(game)
    env.reset()
    return env


@pytest.mark.parametrize(
    ("name", "firsts", "rewards"),
    [
        ("coordination_0_0", (1, 1), [1, 1]),
        ("coordination_0_0", (0, 0), [-1, -1]),
        ("coordination_same_action_with_preference", (1, 1), [2, 1]),
        ("coordination_same_action_with_preference", (2 / 3, 1 / 3), [2 / 3, 2 / 3]),
        ("zero_sum_nash_0_1", (0.7, 0.4), [3.2, -3.2]),
        ("matching_pennies", (0.5, 0.5), [0, 0]),
        ("prisoners_dilemma_positive", (0, 0), [2, 2]),
        ("prisoners_dilemma_positive", (1, 0), [1, 4]),
        ("prisoners_dilemma", (0, 0), [-2, -2]),
        ("stag_hunt", (0.5, 0.5), [2.5, 2.5]),
        ("hawk_dove", (1, 0), [2, 4]),
        ("hawk_dove", (0.5, 0.5), [2.5, 2.5]),
        ("harmony", (1, 1), [4, 4]),
        ("wolf_05_05", (0.5, 0.5), [1.5, 1.5]),
        ("wolf_05_05", (1, 0), [3, 2]),
    ],
)
def test_strategies_earn_their_expected_payoff(name, firsts, rewards):
    seen, paid, terminated, truncated = play(started(mixed(name)), *([first] for first in firsts))
    assert (seen, terminated, truncated) == ([[1], [1]], True, False)
    assert paid == pytest.approx(rewards, abs=1e-6)


def test_later_moves_share_what_is_left():
    # (½, ½) against (0.2, 0.6, 0.2).
    game = mixed(payoffs=[[[1, 2, 4], [8, 16, 32]], [[1, 0, 0], [0, 0, 3]]])
    assert play(started(game), [0.5], [0.2, 0.75])[1] == pytest.approx([9.9, 0.4])


@pytest.mark.parametrize("name", GAMES)
def test_the_distance_to_each_listed_equilibrium_is_0(name):
    game = mixed(name)
    for mixes in game.equilibria:
        shares = torch.tensor([[mix[k] / sum(mix[k:]) for k in range(len(mix) - 1)] for mix in mixes])
        assert game.step({}, 2 * shares - 1, torch.zeros(0)).events["distance"] == pytest.approx(0, abs=1e-6)


def test_the_distance_covers_every_moves_probability():
    events = mixed("wolf_05_05").step({}, torch.tensor([[1.0], [0.0]]), torch.zeros(0)).events
    assert events["distance"] == pytest.approx(math.sqrt(0.5))


@pytest.mark.parametrize(
    ("options", "start", "seen"),
    [
        ({"view": "shared"}, [0, 0], [[0.5, -1], [0.5, -1]]),
        ({}, [0, 0], [[0.5, -1], [-1, 0.5]]),
        ({"memory": 0}, [1], [[1], [1]]),
    ],
)
def test_a_repeated_game_shows_the_last_raw_actions_and_is_truncated(options, start, seen):
    env = lm.pettingzoo_env(mixed(horizon=2, **options))
    assert env.reset()[0]["agent_1"].tolist() == start
    assert play(env, [0.75], [0.0]) == (seen, [-2.75, -0.5], False, False)
    assert play(env, [0.75], [0.0])[2:] == (False, True)


def test_moves_without_memory_have_one_state():
    assert play(started(lm.MatrixGame(horizon=3, memory=0)), 0, 1) == ([[1], [1]], [-3, 0], False, False)


@pytest.mark.parametrize(("ahead", "step"), [(0, 0.1), (0.3, 0.1), (0.1, 0.05)])
def test_gradient_steps_in_the_rotational_game_spiral_out_unless_they_look_ahead(ahead, step):
    game = mixed("wolf_05_05").double()

    def gradients(x):
        return torch.func.jacrev(lambda x: game.step({}, 2 * x[:, None] - 1, torch.zeros(0)).reward)(x).diagonal()

    x = torch.tensor([0.6, 0.45], dtype=torch.float64)
    predicted = x + ahead * gradients(x)
    facing = [torch.stack([x[0], predicted[1]]), torch.stack([predicted[0], x[1]])]
    moved = x + step * torch.stack([gradients(point)[seat] for seat, point in enumerate(facing)])
    growth = (moved - 0.5).norm() / (x - 0.5).norm()
    assert growth.item() == pytest.approx(math.hypot(1 - 4 * step * ahead, 2 * step))


@pytest.mark.parametrize(
    ("options", "option"),
    [
        ({"horizon": 5, "memory": -1}, "memory"),
        ({"memory": 0}, "memory"),
        ({"horizon": 5, "memory": 0, "view": "shared"}, "view"),
        ({"actions": "continuous"}, "actions"),
    ],
)
def test_refusals(options, option):
    with pytest.raises(OptionError) as refusal:
        lm.make_game("matrix", **options)
    assert refusal.value.option == option
