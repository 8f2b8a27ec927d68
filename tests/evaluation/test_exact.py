import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import lightning_marl as lm
from lightning_marl.envs.payoffs import GAMES
from lightning_marl.envs.table import state_table, why_no_table
from lightning_marl.evaluation.metrics import exact_metrics, sampled_metrics
from lightning_marl.functional.exact import MarkovGame, value_and_best_response
from tests.oracles import dense_values
from tests.toys import Corridor, Fixed

TIT_FOR_TAT, DEFECT, UNIFORM = (1, 0, 1, 0, 1), (0,) * 5, (0.5,) * 5


def memory_one(seat, first_move):
    table = torch.tensor([[p, 1 - p] for p in first_move], dtype=torch.float64)
    return Fixed([seat], lambda observation: observation @ table)


def exact(game, *policies):
    return {name[6:]: value.item() for name, value in exact_metrics(game.double(), policies, 1).items()}


@pytest.mark.parametrize(
    ("first", "second", "values"),
    [
        (TIT_FOR_TAT, TIT_FOR_TAT, (-25, -25)),
        (TIT_FOR_TAT, DEFECT, (-51, -48)),
        (UNIFORM, UNIFORM, (-37.5, -37.5)),
        ((0.9, 0.2, 0.7, 0.1, 0.8), (0.6, 0.3, 0.5, 0.4, 0.5), (-38.966980, -38.783598)),
    ],
)
def test_known_values_of_the_prisoners_dilemma(first, second, values):
    found = exact(lm.make_game("ipd"), memory_one(1, second), memory_one(0, first))
    assert (found["value/agent_0"], found["value/agent_1"]) == pytest.approx(values, abs=1e-6)
    assert found["policy/agent_1/after_cooperate_defect/cooperate"] == second[1]


@pytest.mark.parametrize(
    ("first", "second", "nash_conv"),
    [(TIT_FOR_TAT, TIT_FOR_TAT, 0), (DEFECT, DEFECT, 0), (UNIFORM, UNIFORM, 25), (TIT_FOR_TAT, DEFECT, 1 + 23)],
)
def test_nash_conv_by_hand(first, second, nash_conv):
    found = exact(lm.make_game("ipd"), memory_one(0, first), memory_one(1, second))
    assert found["nash_conv"] == pytest.approx(nash_conv, abs=1e-6)


def test_a_terminal_horizon_lets_the_best_response_defect_in_the_last_round():
    game = lm.make_game("ipd", horizon=5, terminal_horizon=True, discount=1)
    found = exact(game, memory_one(0, TIT_FOR_TAT), memory_one(1, TIT_FOR_TAT))
    assert (found["value/agent_0"], found["nash_conv"]) == pytest.approx((-5, 2))


@pytest.mark.parametrize("name", GAMES)
def test_listed_equilibria_cannot_be_exploited(name):
    for mixes in GAMES[name].equilibria:
        policy = Fixed([0, 1], lambda observation, mixes=mixes: observation * observation.new_tensor(mixes))
        found = exact(lm.MatrixGame(name), policy)
        assert (found["nash_conv"], found["equilibrium_distance"]) == pytest.approx((0, 0), abs=1e-9)


def test_uniform_play_in_coin():
    found = exact(lm.CoinGame(), Fixed([0, 1], lambda planes: planes.new_full((*planes.shape[:3], 5), 0.2)))
    assert found["nash_conv"] == pytest.approx(1.67, abs=0.005)
    assert found["value/agent_0"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("respawn", ["none", "alternate", "same"])
def test_exact_values_agree_with_play(respawn):
    game = lm.CoinGame(grid_size=2, horizon=60, respawn=respawn, discount=0.8)
    algorithm = lm.GDA(game, seed=100, num_envs=20_000, tabulate=False, hidden=[8])
    algorithm.actor.weights.data *= 6
    reward = algorithm.collector.collect()["next", "agents", "reward"][0, ..., 0]
    returns = (reward * 0.8 ** torch.arange(reward.shape[1])[:, None]).sum(1)
    values = exact_metrics(game, [algorithm.policy()], 1)
    for agent in range(2):
        error = returns[:, agent].std() / len(returns) ** 0.5
        assert abs(values[f"exact/value/agent_{agent}"] - returns[:, agent].mean()) < 4 * error


@given(st.integers(0, 99), st.integers(2, 3), st.booleans())
def test_the_best_response_is_the_best_of_all_deterministic_policies(seed, agents, cycles):
    random, states, joint = np.random.default_rng(seed), 4, 2**agents
    rows = (
        np.eye(states + 1)[random.integers(states, size=states * joint)]
        if cycles
        else random.dirichlet(np.ones(states + 1), states * joint)
    )
    legal = np.ones((states, agents, 2), bool)
    legal[0, 1, 0] = False
    reward = random.normal(size=(states, joint, agents))
    game = MarkovGame(random.dirichlet(np.ones(states)), reward, sparse.csr_array(rows[:, :-1]), legal, 0.99, None)
    policy = (
        np.eye(2)[random.integers(2, size=(states, agents))]
        if cycles
        else random.dirichlet(np.ones(2), (states, agents))
    )
    policy[0, 1] = 0, 1
    deviations = []
    for actions in itertools.product(range(2), repeat=states - 1):
        deviation = policy.copy()
        deviation[1:, 1] = np.eye(2)[list(actions)]
        deviations.append(dense_values(game, torch.tensor(deviation))[1].item())
    expected = dense_values(game, torch.tensor(policy))[1].item(), max(deviations)
    assert value_and_best_response(game, policy, 1) == pytest.approx(expected, abs=1e-6)


def test_evaluation_counts_each_episode_once_over_several_batches():
    game = Corridor(horizon=2**16)
    forward = Fixed([0, 1], lambda observation: observation * 0 + torch.tensor([0.0, 1]))
    found = sampled_metrics(game, [forward], [0], episodes=5)
    assert [found[f"eval/{name}"].item() for name in ("return/agent_0", "episode_length", "team_return")] == [6, 3, 0]


@pytest.mark.parametrize(
    ("game", "reason"),
    [
        (Corridor(), "not finite"),
        (lm.CoinGame(grid_size=5), "31,250 states"),
        (lm.CoinGame(num_agents=32, grid_size=64), "about 1e121 states"),
        (lm.CoinGame(num_agents=3, grid_size=3, respawn="alternate"), "transitions"),
    ],
)
def test_large_games_have_no_table(game, reason):
    assert reason in why_no_table(game)
    with pytest.raises(lm.ConfigError, match=reason):
        state_table(game)


def test_only_equal_shipped_games_share_a_table():
    class Own(lm.CoinGame): ...

    def table(kind=lm.CoinGame, **options):
        return state_table(kind(grid_size=2, **options))

    usual, team = table(), lm.CoinGame(grid_size=2)
    team.global_reward = True
    assert table() is usual
    others = [table(penalty=-3), table(wrap=True), table(view="own"), table(horizon=5), state_table(team)]
    assert usual not in [*others, state_table(lm.CoinGame(grid_size=2).double())]
    assert table(Own) is not table(Own)
