import random
from dataclasses import replace

import numpy as np
import pyspiel
import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.envs.table import state_table
from lightning_marl.evaluation.metrics import exact_metrics, sampled_metrics
from lightning_marl.functional.exact import total_reward
from tests.toys import Fixed


def uniform(game):
    return [lm.scripted(game, "uniform", seat) for seat in range(2)]


def record_open_spiel(rng):
    """One game: where the ball began, and for each step the actions, who moved first, and what followed."""
    state = pyspiel.load_game("markov_soccer").new_initial_state()
    start = rng.randrange(2)
    state.apply_action(state.chance_outcomes()[start][0])
    steps = []
    while not state.is_terminal():
        actions, first = [rng.randrange(5), rng.randrange(5)], rng.randrange(2)
        state.apply_actions(actions)
        state.apply_action(first)
        steps.append((actions, first, state.observation_tensor(0), state.returns(), state.is_terminal()))
    return start, steps


def test_matches_open_spiel_move_for_move():
    rng, game = random.Random(0), lm.Soccer("planes")
    starts, games = zip(*(record_open_spiel(rng) for _ in range(300)), strict=True)
    assert sum(map(len, games)) > 25_000
    state, playing = game.reset((torch.tensor(starts)[:, None] + 0.5) / 2), list(games)
    for t in range(max(map(len, games))):
        actions, first, planes, returns, ended = map(torch.tensor, zip(*(steps[t] for steps in playing), strict=True))
        outcome = game.step(state, actions, (first[:, None] + 0.5) / 2)
        assert torch.equal(game.observe(outcome.state).flatten(2), planes[:, None].expand(-1, 2, -1))
        assert torch.equal(outcome.reward, returns)
        assert torch.equal(outcome.terminated, ended)
        state = {name: value[~ended] for name, value in outcome.state.items()}
        playing = [steps for steps in playing if len(steps) > t + 1]


def test_a_goalless_game_lasts_as_long_as_open_spiels():
    state, steps = pyspiel.load_game("markov_soccer").new_initial_state(), 0
    state.apply_action(2)
    while not state.is_terminal():
        state.apply_actions([4, 4])
        state.apply_action(0)
        steps += 1
    assert steps == lm.Soccer().horizon


def test_the_first_and_the_last_observation():
    game, half = lm.Soccer(), lm.Soccer("partial")
    start = game.reset(torch.zeros(1))
    assert game.observe(start).tolist() == [
        [1, -1, -1, 0, 3, -1, 3, 0, -3, 0, -3, 1],
        [-1, 0, 1, -1, -3, 0, -3, 1, 3, -1, 3, 0],
    ]
    assert half.observe(start).tolist() == [[1, -1, 3, -1, 3, 0], [-1, 0, -3, 0, -3, 1]]
    before_the_goal = {"players": torch.tensor([9, 0]), "ball": torch.tensor([2])}
    scored = game.step(before_the_goal, torch.tensor([3, 4]), torch.zeros(1)).state
    assert game.observe(scored)[0].tolist() == [0, 0, 5, 1.5, -1, -0.5, -1, 0.5, 0, 1, 0, 2]


def test_every_state_in_play_looks_different():
    table = state_table(lm.Soccer())
    seen = table.observations[table.states["ball"][:, 0] < 4]
    assert len(seen) == len(seen[:, 0].unique(dim=0)) == len(seen[:, 1].unique(dim=0)) == 1444


@pytest.mark.parametrize(("horizon", "wins"), [(999, 0.5), (100, 0.3038)])
def test_known_figures_of_uniform_play(horizon, wins):
    game = lm.Soccer(horizon=horizon)
    exact = {name: value.item() for name, value in exact_metrics(game, uniform(game), 1).items()}
    assert [exact[f"exact/win_rate_against_uniform/{agent}"] for agent in game.agents] == pytest.approx(
        [wins, wins], abs=1e-4
    )
    assert (exact["exact/value/agent_0"], exact["exact/nash_conv"]) == pytest.approx((0, 1.9), abs=0.005)


def test_the_mean_length_of_uniform_play():
    rules = state_table(lm.Soccer()).markov_game
    counting = replace(rules, reward=np.ones_like(rules.reward))
    assert total_reward(counting, np.full(rules.legal.shape, 0.2), 0, 3000) == pytest.approx(104.67, abs=0.01)


def test_a_half_turn_of_the_pitch_swaps_the_players():
    game = lm.Soccer()
    states = state_table(game).states
    states = {name: value[states["ball"][:, 0] < 4] for name, value in states.items()}

    def turned(state):
        return {"players": 19 - state["players"].flip(-1), "ball": state["ball"] ^ 1}

    for moves in torch.cartesian_prod(torch.arange(5), torch.arange(5)):
        opposite = torch.tensor([1, 0, 3, 2, 4])[moves.flip(0)]
        ours = game.step(states, moves, torch.tensor([0.25]))
        theirs = game.step(turned(states), opposite, torch.tensor([0.75]))
        assert_close((turned(ours.state), ours.reward.flip(-1)), (theirs.state, theirs.reward))
    assert_close(turned(game.reset(torch.tensor([0.25]))), game.reset(torch.tensor([0.75])))


def test_sampled_win_rates_sum_to_one_and_agree_with_the_exact_ones():
    game = lm.Soccer(horizon=20)
    rightwards = Fixed([0], lambda seen: torch.tensor([0.1, 0.1, 0, 0.7, 0.1]).expand(*seen.shape[:3], 5))
    policies = [rightwards, uniform(game)[1]]
    sampled = sampled_metrics(game, policies, [0], 6000)
    rates = [sampled[f"eval/{name}"].item() for name in ("win_rate/agent_0", "win_rate/agent_1", "draws")]
    assert sum(rates) == pytest.approx(1)
    assert min(rates) > 0
    assert rates[0] == pytest.approx(
        exact_metrics(game, policies, 1)["exact/win_rate_against_uniform/agent_0"].item(), abs=0.02
    )


def test_the_picture_shows_where_the_ball_is():
    game = lm.Soccer()
    pictures = [game.render({"players": torch.tensor([9, 10]), "ball": torch.tensor([ball])}) for ball in range(6)]
    assert len(np.unique(np.stack(pictures).reshape(6, -1)[:, ::7], axis=0)) == 6
