"""Exact values and best responses in a finite Markov game, in float64 with SciPy's sparse algebra."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import bicgstab, spsolve

Array = NDArray[Any]
PRECISION = 1e-11


@dataclass(frozen=True)
class MarkovGame:
    """X states, N agents with A actions each, and J = A^N joint actions, agent 0 being the slowest digit.

    Attributes:
        start: `[X]`, the start distribution.
        reward: `[X, J, N]`, expected rewards.
        transitions: sparse `[X·J, X]`. What a row lacks of 1 is the probability of termination.
        legal: `[X, N, A]`.
        horizon: the step at which the game's rules end it, or None to play for ever.
    """

    start: Array
    reward: Array
    transitions: sparse.csr_array
    legal: Array
    discount: float
    horizon: int | None


def value_and_best_response(game: MarkovGame, policy: Array, agent: int) -> tuple[float, float]:
    """The agent's value under `policy` `[X, N, A]`, and the most that it could get by deviating alone."""
    reward, transitions = _decision_problem(game, policy, agent)
    own, legal = policy[:, agent], game.legal[:, agent]

    def action_values(value: Array) -> Array:
        return np.asarray(reward + game.discount * (transitions @ value).reshape(reward.shape))

    def best_values(value: Array) -> Array:
        return np.where(legal, action_values(value), -np.inf)

    value = best = np.zeros(len(own))
    if game.horizon is not None:
        for _ in range(game.horizon):
            value, best = (own * action_values(value)).sum(1), best_values(best).max(1)
        return float(game.start @ value), float(game.start @ best)

    value = best = _evaluate(own, reward, transitions, game.discount, value)
    # Policy iteration (Howard 1960): each round improves, so it ends.
    while ((q := best_values(best)).max(1) - best).max() > 100 * PRECISION * _size(reward, best):
        best = _evaluate(np.eye(own.shape[1])[q.argmax(1)], reward, transitions, game.discount, best)
    return float(game.start @ value), float(game.start @ best)


def total_reward(game: MarkovGame, policy: Array, agent: int, steps: int) -> float:
    """The agent's expected reward over the first `steps` steps, without discount."""
    reward, transitions = _decision_problem(game, policy, agent)
    expected, chain = _follow(policy[:, agent], reward, transitions)
    value = np.zeros_like(expected)
    for _ in range(steps):
        value = expected + chain @ value
    return float(game.start @ value)


def _decision_problem(game: MarkovGame, policy: Array, agent: int) -> tuple[Array, sparse.csr_array]:
    """Average the others' actions out: rewards `[X, A]` and transitions `[X·A, X]`."""
    states, agents, actions = policy.shape
    digits = np.unravel_index(np.arange(actions**agents), (actions,) * agents)
    others = np.ones((states, actions**agents))
    for other in set(range(agents)) - {agent}:
        others *= policy[:, other, digits[other]]
    rows = np.arange(states)[:, None] * actions + digits[agent]
    average = sparse.csr_array(
        (others.ravel(), (rows.ravel(), np.arange(others.size))), (states * actions, others.size)
    )
    return (average @ game.reward[..., agent].ravel()).reshape(states, actions), average @ game.transitions


def _follow(policy: Array, reward: Array, transitions: sparse.csr_array) -> tuple[Array, sparse.csr_array]:
    """Average one's own actions out too: rewards `[X]` and transitions `[X, X]`."""
    states, actions = np.nonzero(policy)
    average = sparse.csr_array(
        (policy[states, actions], (states, states * policy.shape[1] + actions)), (len(policy), policy.size)
    )
    return (policy * reward).sum(1), average @ transitions


def _evaluate(policy: Array, reward: Array, transitions: sparse.csr_array, discount: float, guess: Array) -> Array:
    """Solve V = r + γPV."""
    expected, chain = _follow(policy, reward, transitions)
    system = sparse.eye_array(len(policy), format="csr") - discount * chain
    value, _ = bicgstab(system, expected, guess, rtol=0, atol=PRECISION * _size(reward, guess) / 10, maxiter=500)
    if not np.abs(system @ value - expected).max() <= PRECISION * _size(reward, value):
        # The iteration can break down on deterministic cycles, which are the cheap case for a direct solve.
        value = spsolve(system.tocsc(), expected)
    return np.asarray(value)


def _size(reward: Array, value: Array) -> float:
    return float(max(np.abs(reward).max(), np.abs(value).max(), np.finfo(float).tiny))
