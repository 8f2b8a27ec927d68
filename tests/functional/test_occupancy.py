import numpy as np
import pytest

import lightning_marl as lm
from lightning_marl.envs.table import state_table
from lightning_marl.functional.exact import total_reward, value_and_best_response
from lightning_marl.functional.occupancy import returns_and_values


def dilemma(first, second):
    """From each agent's chance of cooperating after CC, CD, DC, DD in its own view, and at the start."""
    cooperate = np.array([first, np.array(second)[[0, 2, 1, 3, 4]]], float).T
    return np.stack([cooperate, 1 - cooperate], -1)


def test_known_values_of_the_iterated_dilemma():
    tit_for_tat, suspicious = (1, 0, 1, 0, 1), (1, 0, 1, 0, 0)
    pairs = {
        (tit_for_tat, tit_for_tat): (-25, -25),
        (tit_for_tat, (0,) * 5): (-51, -48),
        ((0.5,) * 5, (0.5,) * 5): (-37.5, -37.5),
        ((0.9, 0.2, 0.7, 0.1, 0.8), (0.6, 0.3, 0.5, 0.4, 0.5)): (-38.966980, -38.783598),
        (tit_for_tat, suspicious): (-3 / (1 - 0.96**2), -3 * 0.96 / (1 - 0.96**2)),  # a cycle that never settles
    }
    game = state_table(lm.make_game("ipd")).markov_game
    returns, values = returns_and_values(game, np.array([dilemma(*pair) for pair in pairs]), 50)
    np.testing.assert_allclose(values, list(pairs.values()), atol=1e-6)
    np.testing.assert_allclose(returns[[0, 1, 2, 4]], [(-50, -50), (-101, -98), (-75, -75), (-75, -75)])


@pytest.mark.parametrize(
    ("name", "options"), [("coin", {"grid_size": 3, "horizon": 7}), ("ipd_lio", {}), ("escape_room", {"num_agents": 3})]
)
def test_going_forward_agrees_with_solving_backward(name, options):
    game = lm.make_game(name, **options)
    chain = state_table(game).markov_game
    policies = np.random.default_rng(0).dirichlet([0.5] * game.action_size, (2, len(chain.start), game.num_agents))
    returns, values = returns_and_values(chain, policies, game.horizon)
    for (k, agent), found in np.ndenumerate(returns):
        assert found == pytest.approx(total_reward(chain, policies[k], agent, game.horizon))
        assert values[k, agent] == pytest.approx(value_and_best_response(chain, policies[k], agent)[0], abs=1e-7)
