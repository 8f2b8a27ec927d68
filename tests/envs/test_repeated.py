"""Repeated games from a payoff tensor, and their factored tables."""

import itertools

import numpy as np
import pytest
import torch

import lightning_marl as lm
from lightning_marl.envs import table as tables
from lightning_marl.envs.contract import check_table
from lightning_marl.envs.table import RepeatedTable, StateTable, is_factored, state_table
from lightning_marl.errors import OptionError
from lightning_marl.functional.exact import ListedProblem, ProductProblem, decision_problem, state_values
from tests.oracles import dense_values

SIZES = 2, 3, 2
PAYOFFS = torch.randn(3, *SIZES, generator=torch.Generator().manual_seed(0))


def observations(game, rounds):
    env = lm.pettingzoo_env(game)
    seen, _ = env.reset(seed=0)
    for moves in rounds:
        seen, rewards, *_ = env.step(dict(zip(game.agents, moves, strict=True)))
        assert list(rewards.values()) == PAYOFFS[:, *moves].tolist()
    return [own.nonzero()[0].tolist() for own in seen.values()]


def test_each_agent_sees_the_last_rounds_from_its_own_seat():
    rounds = (0, 0, 0), (1, 2, 0), (0, 1, 1)
    # There are 12 joint actions, and a 13th value for a round that has not been played.
    assert observations(lm.RepeatedGame(PAYOFFS, memory=2), rounds) == [[10 * 13 + 3], [9 * 13 + 6], [5 * 13 + 7]]
    assert observations(lm.RepeatedGame(PAYOFFS, memory=2, view="shared"), rounds[1:2]) == [[12 * 13 + 10]] * 3
    by_move = lm.RepeatedGame(PAYOFFS, memory=2, observation="moves")
    assert observations(by_move, rounds)[1] == [2, 3, 7, 10, 13, 15]
    assert observations(by_move, rounds[1:2])[1] == [11, 12, 16]


@pytest.mark.parametrize("options", [{}, {"view": "shared"}, {"observation": "moves"}, {"memory": 40}])
def test_tit_for_tat_answers_any_other_agents_last_move(options):
    game = lm.MatrixGame(payoffs=PAYOFFS[:, :, :2].tolist(), horizon=6, **{"memory": 2} | options)
    players = [lm.scripted(game, name, seat) for seat, name in enumerate(["uniform", "tit_for_tat", "uniform"])]
    action = lm.Collector(game, lambda: players, [0], 16).collect()["agents", "action"][0]
    assert not action[:, 0, 1].any()
    assert torch.equal(action[:, 1:, 1], action[:, :-1, 0] | action[:, :-1, 2])


def test_mixed_strategies_of_three_players_are_paid_their_expectation():
    env = lm.pettingzoo_env(lm.RepeatedGame(PAYOFFS, actions="mixed", memory=2))
    env.reset()
    _, rewards, *_ = env.step({"agent_0": [0.3], "agent_1": [0.5, 0.2], "agent_2": [1.0]})
    mixes = [0.3, 0.7], [0.5, 0.1, 0.4], [1.0, 0.0]
    assert list(rewards.values()) == pytest.approx(np.einsum("nabc,a,b,c->n", PAYOFFS, *mixes), abs=1e-6)


@pytest.mark.parametrize(("memory", "start"), [(1, "empty"), (2, "empty"), (2, "random")])
@pytest.mark.parametrize("deterministic", [False, True])
def test_factored_values_are_those_of_the_full_table(memory, start, deterministic, monkeypatch):
    monkeypatch.setattr("lightning_marl.functional.exact.MAX_LISTED_SHARE", 0.2)
    game = lm.RepeatedGame(PAYOFFS, memory=memory, start=start, discount=0.9)
    full, factored = StateTable(game).markov_game, RepeatedTable(game).solvable
    weights = np.random.default_rng(0).random(full.legal.shape) * full.legal
    policy = np.eye(3)[weights.argmax(-1)] if deterministic else weights / weights.sum(-1, keepdims=True)
    for agent, value in enumerate(dense_values(full, torch.tensor(policy))):
        assert type(decision_problem(factored, policy, agent)) is (ListedProblem if deterministic else ProductProblem)
        found = state_values(factored, policy, agent)
        np.testing.assert_allclose(found, state_values(full, policy, agent), atol=1e-6)
        assert factored.start @ found.value == pytest.approx(value.item())
    assert (factored.listed().transitions != full.transitions).nnz == 0


def test_a_factored_table_plays_as_the_game_does(monkeypatch):
    monkeypatch.setattr(tables, "MAX_USUAL_COST", 0)
    game = lm.RepeatedGame(PAYOFFS, memory=3)
    game.global_reward = True
    assert len(state_table(game).numbers) == 1 + 12 + 12**2 + 12**3
    assert isinstance(state_table(game), RepeatedTable)
    check_table(game)


def test_a_subclass_with_rules_of_its_own_is_not_factored():
    class Taxed(lm.RepeatedGame):
        def step(self, state, action, noise):
            outcome = super().step(state, action, noise)
            return lm.Outcome(outcome.state, outcome.reward - state["last_round"][..., :1], outcome.terminated)

    assert is_factored(lm.RepeatedGame(PAYOFFS, memory=4))
    assert not is_factored(Taxed(PAYOFFS, memory=4))


def test_exact_gradients_differentiate_the_games_values():
    model = lm.GDA(lm.RepeatedGame(PAYOFFS, memory=2), exact=True, policy="table", table_std=1).double()
    table = state_table(model.game)
    logits = model.actor(table.observations.transpose(0, 1)[None])[0].transpose(0, 1)
    expected = dense_values(table.markov_game, logits.masked_fill(~table.legal, -torch.inf).softmax(-1))
    found = model.exact_objectives(model.actor.weights[None])[0, 0]
    gradients = (torch.autograd.grad(each[1], model.actor.weights)[0] for each in (found, expected))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    ("options", "option"),
    [
        ({"payoffs": np.zeros((2, 2, 2, 2)).tolist()}, "payoffs"),
        ({"payoffs": [[[["a", 1]] * 2] * 2] * 3}, "payoffs"),
        ({"horizon": None, "terminal_horizon": True}, "terminal_horizon"),
        ({"horizon": 9, "memory": 6, "observation": "joint"}, "observation"),
        ({"horizon": 9, "actions": "mixed", "observation": "moves"}, "observation"),
    ],
)
def test_refusals(options, option):
    with pytest.raises(OptionError) as refusal:
        lm.make_game("matrix", **options)
    assert refusal.value.option == option


def test_states_are_described_by_their_moves():
    game = lm.RepeatedGame(PAYOFFS, start="random")
    columns = game.describe_states(state_table(game).states)
    assert list(zip(*(x.tolist() for x in columns.values()), strict=True)) == list(
        itertools.product(*map(range, SIZES))
    )
