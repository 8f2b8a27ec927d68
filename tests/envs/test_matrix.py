import pytest
import torch

import lightning_marl as lm
from lightning_marl.errors import OptionError


def play(env, first, second):
    observations, rewards, terminated, truncated, _ = env.step({"agent_0": first, "agent_1": second})
    seen = [int(observation.argmax()) for observation in observations.values()]
    return seen, list(rewards.values()), terminated["agent_0"], truncated["agent_0"]


@pytest.mark.parametrize(
    ("name", "moves", "rewards"),
    [
        ("pennies", (0, 0), [1, -1]),
        ("pennies", (0, 1), [-1, 1]),
        ("rps", (0, 1), [-1, 1]),
        ("rps", (0, 2), [1, -1]),
        ("matrix", (0, 1), [-3, 0]),
        ("stag_hunt", (0, 1), [1, 3]),
        ("chicken", (1, 0), [1, -1]),
        ("chicken", (1, 1), [-100, -100]),
    ],
)
def test_one_shot_games_pay_and_terminate(name, moves, rewards):
    env = lm.pettingzoo_env(name)
    env.reset()
    assert play(env, *moves) == ([0, 0], rewards, True, False)


@pytest.mark.parametrize(
    ("name", "seen", "rounds", "terminal"), [("ipd", [1, 2], 50, False), ("ipd_lio", [1, 1], 5, True)]
)
def test_repeated_games(name, seen, rounds, terminal):
    env = lm.pettingzoo_env(name)
    assert env.reset()[0]["agent_1"].tolist() == [0, 0, 0, 0, 1]
    assert [play(env, 0, 1) for _ in range(rounds - 1)] == [(seen, [-3, 0], False, False)] * (rounds - 1)
    assert play(env, 0, 1) == (seen, [-3, 0], terminal, not terminal)
    with pytest.raises(lm.ConfigError, match="call reset"):
        play(env, 0, 0)


def test_given_payoffs_replace_a_presets_game_and_may_be_rectangular():
    env = lm.pettingzoo_env("ipd", payoffs=torch.arange(12.0).view(2, 2, 3).tolist())
    assert env.reset()[1]["agent_0"]["action_mask"].tolist() == [1, 1]
    assert play(env, 1, 0)[:2] == ([3, 1], [3, 9])
    with pytest.raises(lm.ConfigError, match="agent_0's action 2"):
        play(env, 2, 0)


@pytest.mark.parametrize(
    ("options", "option"),
    [
        ({"payoffs": [[1, 2], [3, 4]]}, "payoffs"),
        ({"payoffs": [[[1, 2], [3]], [[1, 2], [3, 4]]]}, "payoffs"),
        ({"payoffs": [[[1, 2], [3, float("nan")]]] * 2}, "payoffs"),
        ({"payoffs": [[[1, 2], [3, 4]]] * 2, "name": "chicken"}, "name"),
        ({"name": "prisoner"}, "name"),
    ],
)
def test_refusals(options, option):
    with pytest.raises(OptionError) as refusal:
        lm.make_game("matrix", **options)
    assert refusal.value.option == option
