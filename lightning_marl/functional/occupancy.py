"""Exact returns of many joint policies at once, by following the distribution of states forward in time."""

import itertools

import numpy as np
from scipy import sparse

from lightning_marl.functional.exact import Array, MarkovGame, joint_policy

TOLERANCE = 1e-9  # of a value, in units of the largest reward
CHECK_EVERY = 10


def returns_and_values(
    game: MarkovGame, policies: Array, steps: int, burn_in: int = 0, starts: Array | None = None
) -> tuple[Array, Array]:
    """Each agent's undiscounted return over so many steps, and its discounted value, both `[batch, agent]`.

    Args:
        policies: `[batch, state, agent, action]`.
        burn_in: how many of the first steps the return leaves out.
        starts: `[batch]`, a state to begin in; −1 stands for the game's own start.
    """
    joint = joint_policy(policies)
    advance, gamma = _forward_chains(game, joint), game.discount
    now = np.tile(game.start, (len(joint), 1))
    if starts is not None:
        now = np.where(starts[:, None] < 0, now, starts[:, None] == np.arange(len(game.start)))
    now = now.ravel()
    visits, discounted = np.zeros_like(now), np.zeros_like(now)
    for t in range(game.horizon) if game.horizon else itertools.count():
        visits += now * (burn_in <= t < steps)
        discounted += gamma**t * now
        before, now = now, advance @ now
        if game.horizon is None and t + 1 >= steps and t % CHECK_EVERY == 0:
            # No later step changes the distribution more than this one, which bounds the error of holding it still.
            change = np.abs(now - before).reshape(len(joint), -1).sum(1).max()
            if not gamma ** (t + 1) * change / (1 - gamma) ** 2 > TOLERANCE:
                discounted += gamma ** (t + 1) / (1 - gamma) * now
                break
    reward = np.einsum("bxj,xjn->bxn", joint, game.reward)
    returns, values = (np.einsum("bx,bxn->bn", each.reshape(len(joint), -1), reward) for each in (visits, discounted))
    return returns, values


def _forward_chains(game: MarkovGame, joint: Array) -> sparse.csc_array:
    """One block-diagonal matrix that moves every policy's distribution on by a step."""
    batch, states, actions = joint.shape
    policy, state, action = np.nonzero(joint)
    entries = (policy * states + state, state * actions + action)
    chains = sparse.csr_array((joint[policy, state, action], entries), (batch * states, states * actions))
    chains = chains @ game.transitions
    offsets = np.repeat(np.arange(batch * states) // states * states, np.diff(chains.indptr))
    return sparse.csc_array((chains.data, chains.indices + offsets, chains.indptr), (batch * states,) * 2)
