import math

import pytest
import torch

import lightning_marl as lm
from lightning_marl.errors import OptionError
from lightning_marl.evaluation.metrics import exact_metrics, sampled_metrics


@pytest.mark.parametrize(
    ("firms", "values"),
    [
        (2, (1.472927, 1.924981, 0.222927, 0.337490)),
        (3, (1.370163, 2.000000, 0.120163, 0.250000)),
        (4, (1.331461, 2.054411, 0.081461, 0.201103)),
    ],
)
def test_the_stage_games_known_values(firms, values):
    game = lm.make_game("pricing", num_agents=firms)
    found = game.bertrand_price, game.monopoly_price, game.bertrand_profit, game.monopoly_profit
    assert found == pytest.approx(values, abs=1e-6)


def test_the_grid_is_even_and_passes_both_prices():
    assert lm.Pricing().grid.tolist() == pytest.approx(torch.linspace(1.42772, 1.97019, 15).tolist(), abs=1e-5)


def test_profits_follow_logit_demand():
    game = lm.Pricing(3, prices=4, a=3.0, a0=0.5, mu=0.4, c=1.5)
    env = lm.pettingzoo_env(game)
    env.reset(seed=0)
    profits = env.step({"agent_0": 3, "agent_1": 0, "agent_2": 2})[1]
    prices = game.grid[[3, 0, 2]].tolist()
    appeal = [math.exp((3 - price) / 0.4) for price in prices]
    expected = [(p - 1.5) * x / (sum(appeal) + math.exp(0.5 / 0.4)) for p, x in zip(prices, appeal, strict=True)]
    assert list(profits.values()) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("global_reward", [False, True])
@pytest.mark.parametrize(("script", "gain"), [("bertrand", 0), ("monopoly", 1)])
def test_the_profit_gain_runs_from_bertrand_to_monopoly(script, gain, global_reward):
    game = lm.make_game("pricing", xi=0, prices=5, global_reward=global_reward)
    game.score_over(3, 0)
    players = [lm.scripted(game, script, seat) for seat in range(2)]
    assert sampled_metrics(game, players, [0], 1)["eval/profit_gain"].item() == pytest.approx(gain, abs=1e-5)
    assert (exact_metrics(game, players, 1)["exact/nash_conv"] < 1e-6) == (script == "bertrand") ^ global_reward


def test_uniform_play_is_shown_as_a_level():
    game = lm.Pricing()
    played = sampled_metrics(game, [lm.scripted(game, "uniform", seat) for seat in range(2)], [0], 64)
    level = game.levels["profit_gain"]["uniform play"]
    assert played["eval/profit_gain"].item() == pytest.approx(level, abs=0.01)
    assert level == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("options", "option"), [({"num_agents": 9}, "num_agents"), ({"a": -9}, "a"), ({"mu": 0}, "mu")]
)
def test_refusals(options, option):
    with pytest.raises(OptionError) as refusal:
        lm.make_game("pricing", **options)
    assert refusal.value.option == option
